"""Unpacks an SDK's files only when the SDK is imported. The single-file binary runs this before its entry point.

PyInstaller's bootloader unpacks all of its files at every launch, and most launches use no SDK. So build.spec hides
the SDKs' files from it, and this takes them from the zip at the end of the binary. No module imports this one.
"""

import sys


class _UnpackLate:
    """An import hook that only unpacks, and leaves the finding to others. Python's import lock makes it thread-safe."""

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
