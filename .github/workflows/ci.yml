# This workflow is untested: see docs/tested.md.
name: ci

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 75
    strategy:
      fail-fast: false
      matrix:
        command: [.ci/run, make test-pulumi]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/setup-go@v5
        with:
          go-version-file: tests/tools/go-acceptance/go.mod
          cache-dependency-path: tests/**/go.sum
      - run: ${{ matrix.command }}

  # As root, since Ubuntu 24.04 gives other users no capabilities in a user namespace.
  test-node:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/setup-go@v5
        with:
          go-version-file: tests/tools/kuberay/go.mod
          cache: false
      - run: sudo apt-get update
      - run: sudo env "PATH=$PATH" make test-node

  # PyInstaller does not cross-compile.
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { platform: linux_amd64, runner: ubuntu-24.04 }
          - { platform: linux_arm64, runner: ubuntu-24.04-arm }
          - { platform: darwin_amd64, runner: macos-15-intel }
          - { platform: darwin_arm64, runner: macos-15 }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    steps:
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/checkout@v4
      - run: make build
      - run: TF_ACC=1 .venv/bin/pytest -q tests/binary/test_contents.py tests/binary/test_libraries.py
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: dist/terraform-provider-muster

  release:
    needs: [test, test-node, build]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v4
        with:
          path: builds
      - run: make .venv/installed
      - name: Package the four builds
        run: |
          builds=()
          for folder in builds/*; do
            builds+=("${folder#builds/}=$folder/terraform-provider-muster")
          done
          .venv/bin/python -m tfplugin.tools.release resources.catalog:PROVIDERS "${builds[@]}"
      - uses: actions/upload-artifact@v4
        with:
          name: release
          path: dist/release
          compression-level: 0
