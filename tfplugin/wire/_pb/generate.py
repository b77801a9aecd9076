"""Compile proto/ into this folder. Runs as the wheel's build hook, and as a script."""

from pathlib import Path
from typing import Any

from grpc_tools import protoc
from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def generate(root: Path) -> None:
    source, target = root / "proto", root / "tfplugin" / "wire" / "_pb"
    files = sorted(path.name for path in source.glob("*.proto"))
    options = [f"-I{source}", f"--python_out={target}", f"--pyi_out={target}"]
    if protoc.main(["protoc", *options, *files]):
        raise SystemExit(f"protoc could not compile {source}")


class Hook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        generate(Path(self.root))


if __name__ == "__main__":
    generate(Path(__file__).parents[3])
