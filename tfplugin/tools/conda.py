"""Installs pinned programs from conda-forge: python -m tfplugin.tools.conda REQUIREMENTS PREFIX"""

import asyncio
import os
import sys
from pathlib import Path
from typing import Any

from rattler import VirtualPackage, install, solve


def pins(requirements: str) -> list[str]:
    return [line for line in Path(requirements).read_text().splitlines() if line and not line.startswith("#")]


async def create(specs: list[str], prefix: str | Path, **options: Any) -> None:
    records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
    await install(records, Path(prefix).absolute(), show_progress=False, **options)


if __name__ == "__main__":
    asyncio.run(create(pins(sys.argv[1]), sys.argv[2]))
    os._exit(0)  # rattler's threads can outlive the interpreter's shutdown
