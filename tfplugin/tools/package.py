"""The files of a provider's package, as a mirror or a release archive holds them.

A Linux build ends with a zip of itself unpacked, which starts sooner and brings its own C library.
"""

import zipfile
from pathlib import Path

INSIDE, LAUNCHER, NOTICES = "_internal", "launcher.sh", "NOTICES.txt"


class Package:
    """`program` is a built file, the folder `_internal` of an unpacked one, or any other executable."""

    def __init__(self, program: Path) -> None:
        self._inside: dict[str, bytes] = {}
        if program.is_dir():
            paths = (path for path in program.rglob("*") if path.is_file())
            self._inside = {str(path.relative_to(program)): path.read_bytes() for path in paths}
        elif zipfile.is_zipfile(program):
            with zipfile.ZipFile(program) as archive:
                self._inside = {name: archive.read(name) for name in archive.namelist()}
        self._executable = self._inside.get(LAUNCHER) or program.read_bytes()

    def files(self, executable: str) -> dict[str, bytes]:
        """By relative path, in order. Only the name of the executable differs between providers."""
        inside = {f"{INSIDE}/{name}": content for name, content in sorted(self._inside.items())}
        return inside | {executable: self._executable}


def mode(content: bytes) -> int:
    return 0o755 if content.startswith((b"#!", b"\x7fELF", b"\xcf\xfa\xed\xfe")) else 0o644
