"""Packages built binaries as a registry's release files and as a static network mirror, for each provider name."""

import argparse
import base64
import hashlib
import json
import os
import re
import stat
import zipfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tfplugin.handlers.provider import Provider, resolve
from tfplugin.tools import mirror
from tfplugin.tools.package import Package, mode

MANIFEST = {"version": 1, "metadata": {"protocol_versions": ["6.0"]}}


def release(providers: Sequence[Provider], binaries: Mapping[str, Path], folder: Path) -> None:
    """Write the release. `binaries` has the build for each platform. Other versions in `folder` are kept."""
    packages = {platform: Package(binary) for platform, binary in sorted(binaries.items())}
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda provider: _release(provider, packages, folder), providers))


def _release(provider: Provider, packages: Mapping[str, Package], folder: Path) -> None:
    stem = f"terraform-provider-{provider.name}_{provider.version}"
    files = folder / "registry" / provider.name
    files.mkdir(parents=True, exist_ok=True)
    archives: dict[str, dict[str, Any]] = {}
    for platform, package in packages.items():
        path, contents = files / f"{stem}_{platform}.zip", package.files(mirror.executable_name(provider))
        _zip(contents, path)
        archives[platform] = {"url": path.name, "hashes": [_h1(contents), f"zh:{_sha256(path)}"]}
    zips = [archive["url"] for archive in archives.values()]
    _write_json(files / f"{stem}_manifest.json", MANIFEST)
    sums = (f"{_sha256(files / name)}  {name}\n" for name in [*zips, f"{stem}_manifest.json"])
    (files / f"{stem}_SHA256SUMS").write_text("".join(sums))

    for address in provider.full_addresses:
        target = folder / "mirror" / address
        target.mkdir(parents=True, exist_ok=True)
        for name in zips:
            (target / name).unlink(missing_ok=True)
            os.link(files / name, target / name)
        _write_json(target / f"{provider.version}.json", {"archives": archives})
        versions = sorted(path.stem for path in target.glob("[0-9]*.json"))
        _write_json(target / "index.json", {"versions": {version: {} for version in versions}})


def _zip(contents: Mapping[str, bytes], path: Path) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in contents.items():
            entry = zipfile.ZipInfo(name)  # dated 1980, so that one binary always gives one zip
            entry.external_attr = (stat.S_IFREG | mode(content)) << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)


def _h1(contents: Mapping[str, bytes]) -> str:
    """Return the checksum that lock files record: Go's directory hash of the unpacked zip."""
    listing = "".join(f"{hashlib.sha256(content).hexdigest()}  {name}\n" for name, content in sorted(contents.items()))
    return f"h1:{base64.b64encode(hashlib.sha256(listing.encode()).digest()).decode()}"


def _sha256(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _write_json(path: Path, document: object) -> None:
    path.write_text(json.dumps(document, indent=2) + "\n")


def _build(argument: str) -> tuple[str, Path]:
    platform, _, path = argument.partition("=")
    if not re.fullmatch(r"(linux|darwin)_(amd64|arm64)", platform):
        raise argparse.ArgumentTypeError(f"{platform!r} is not a platform; write, say, linux_arm64=FILE")
    if not Path(path).is_file():
        raise argparse.ArgumentTypeError(f"{path!r} is not a file; `make build` writes one")
    return platform, Path(path)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tfplugin.tools.release", description=__doc__)
    parser.add_argument("providers", metavar="MODULE:NAME", help="the list of providers that the binary serves")
    parser.add_argument("builds", nargs="*", type=_build, metavar="PLATFORM=FILE", help="default: this machine's")
    parser.add_argument("--dir", type=Path, default=Path("dist", "release"), help="default: dist/release")
    options = parser.parse_intermixed_args()
    try:
        providers = resolve(options.providers)
    except (ImportError, AttributeError, ValueError):
        parser.error(f"{options.providers!r} names no list of providers; give MODULE:NAME first")
    binaries = dict(options.builds) or {mirror.platform(): Path("dist", f"terraform-provider-{providers[0].name}")}
    release(providers, binaries, options.dir)
    print(f"Packaged {', '.join(sorted(binaries))}")
    print(f"Release files: {options.dir / 'registry'}\nNetwork mirror: {options.dir / 'mirror'}")


if __name__ == "__main__":
    main()
