"""The installed package's main script. It adds an importer for the package's modules, then runs the entry point.

The package runs Python's own executable, which is faster than the shared library that PyInstaller loads. Its modules
are in the archive modules.bin: `pack_modules` of tfplugin/tools/package.py writes it, and describes its format.
No module imports this one.
"""

import marshal
import os
import sys
from importlib import machinery
from types import CodeType

_FOLDER = os.path.dirname(os.path.realpath(__file__))
_FILE = os.open(os.path.join(_FOLDER, "modules.bin"), os.O_RDONLY)
_CODE_START = 4 + int.from_bytes(os.read(_FILE, 4))
_INDEX: dict[str, tuple[int, int, bool]] = marshal.loads(os.read(_FILE, _CODE_START - 4))
"""For each module: the offset and the size of its code, and whether it is a package."""


def _code(name: str) -> CodeType:
    offset, size, _ = _INDEX[name]
    code: CodeType = marshal.loads(os.pread(_FILE, size, _CODE_START + offset))
    return code


class _ArchiveLoader(machinery.SourcelessFileLoader):
    """Takes a module's code from the archive. The base class finds the data files beside the module."""

    def get_code(self, fullname: str) -> CodeType:
        return _code(fullname)


class _ArchiveFinder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> machinery.ModuleSpec | None:
        if name not in _INDEX:
            return None
        stem, is_package = f"{_FOLDER}/{name.replace('.', '/')}", _INDEX[name][2]
        origin = f"{stem}/__init__.py" if is_package else f"{stem}.py"
        spec = machinery.ModuleSpec(name, _ArchiveLoader(name, origin), origin=origin)
        spec.has_location = True
        spec.submodule_search_locations = [stem] if is_package else None
        return spec


sys.meta_path.insert(sys.meta_path.index(machinery.FrozenImporter) + 1, _ArchiveFinder())
vars(sys).update(frozen=True, _MEIPASS=_FOLDER)  # as PyInstaller sets them, so both builds find their data files
exec(_code("__main__"), {"__name__": "__main__"})
