"""Lists the files of a provider's package, as they go into a mirror or a release archive.

A Linux binary ends with a zip of its own unpacked form, which starts faster and brings its own C library.
"""

import marshal
import zipfile
from pathlib import Path

INSIDE, LAUNCHER, NOTICES = "_internal", "launcher.sh", "NOTICES.txt"
MODULES = "modules.bin"


class Package:
    """`program` is a built binary, the `_internal` folder of an installed one, or any other executable."""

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
        """Return each file's content by its relative path. Only the executable's name differs between providers."""
        inside = {f"{INSIDE}/{name}": content for name, content in sorted(self._inside.items())}
        return inside | {executable: self._executable}


def pack_modules(sources: dict[str, Path | None]) -> bytes:
    """Compile modules into the file that tfplugin/process/package_main.py imports from. None is an empty package.

    The file has the length of its index in 4 bytes, then the index, then each module's code. The index gives a
    module's offset in the code, its size, and whether it is a package. Both are in this Python's `marshal` format.
    """
    index, code = {}, bytearray()
    for name, source in sorted(sources.items()):
        is_package = source is None or source.name == "__init__.py"
        shown_as = name.replace(".", "/") + ("/__init__.py" if is_package else ".py")
        compiled = marshal.dumps(compile(source.read_bytes() if source else "", shown_as, "exec", dont_inherit=True))
        index[name] = (len(code), len(compiled), is_package)
        code += compiled
    header = marshal.dumps(index)
    return len(header).to_bytes(4) + header + code


def mode(content: bytes) -> int:
    return 0o755 if content.startswith((b"#!", b"\x7fELF", b"\xcf\xfa\xed\xfe")) else 0o644
