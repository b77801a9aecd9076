"""A script that the binary runs before its entry point. Nothing imports it.

For each module PyInstaller goes through every finder and folder, and opens its archive anew. A launch imports some
250 modules, so this goes straight to the archive, which it holds open.
"""

import marshal
import os
import sys
import zlib

TYPE_CHECKING = False  # `typing` and what it needs are to be found directly too
if TYPE_CHECKING:
    from typing import Any

_MODULE, _PACKAGE = 0, 1
_HEADER = 2
_frozen, _machinery = sys.modules["pyimod02_importers"], sys.modules["_frozen_importlib"]
_archive = _frozen.pyz_archive
_file = os.open(_archive._filename, os.O_RDONLY)


class _Loader(_frozen.PyiFrozenLoader):  # type: ignore[name-defined, misc]
    def get_code(self, name: str) -> "Any":
        _, start, size = _archive.toc[name]
        # Without zlib's header, there is no checksum to add up.
        bare = os.pread(_file, size - _HEADER, _archive._start_offset + start + _HEADER)
        return marshal.loads(zlib.decompress(bare, -zlib.MAX_WBITS, size))


class _FindDirectly:
    def find_spec(self, name: str, path: object = None, target: object = None) -> "Any":
        kind = _archive.toc.get(name, (None,))[0]
        if kind not in (_MODULE, _PACKAGE):
            return None
        loader = _Loader(name, _archive, name, kind == _PACKAGE)
        spec = _machinery.ModuleSpec(name, loader, origin=loader.path)
        spec.has_location = True
        spec.submodule_search_locations = [os.path.dirname(loader.path)] if kind == _PACKAGE else None
        return spec


sys.meta_path.insert(sys.meta_path.index(_machinery.FrozenImporter) + 1, _FindDirectly())
