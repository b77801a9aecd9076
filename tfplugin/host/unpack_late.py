"""A script that the single file runs before its entry point. Nothing imports it.

The bootloader unpacks its files at every launch, and most launches use no SDK. So build.spec keeps an SDK's files
from it, and they join the others when the SDK is first imported, from the zip at the file's end.
"""

import sys


class _UnpackLate:
    """A finder that finds nothing. Python calls finders under its import lock, so one thread at a time."""

    def __init__(self) -> None:
        self.files: dict[str, list[str]] = __import__("_late").FILES
        self.unpacked: set[str] = set()

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if wanted := set(self.files.get(name, ())) - self.unpacked:
            import zipfile

            with zipfile.ZipFile(sys.executable) as archive:
                archive.extractall(vars(sys)["_MEIPASS"], wanted)
            self.unpacked |= wanted


sys.meta_path.insert(0, _UnpackLate())
