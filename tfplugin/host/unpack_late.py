"""A script that the binary runs before its entry point. Nothing imports it.

The bootloader unpacks its files at every launch, and most launches use no SDK. So build.spec keeps an
SDK's files from it, in a module `_late_GROUP`, and they join the others when the SDK is first imported.
"""

import os
import sys


class _UnpackLate:
    """A finder that finds nothing. Python calls finders under its import lock, so one thread at a time."""

    def __init__(self) -> None:
        self.groups: dict[str, str] = __import__("_late").GROUPS
        self.unpacked: set[str] = set()

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        group = self.groups.get(name)
        if group is None or group in self.unpacked:
            return
        for relative, content in __import__(f"_late_{group}").FILES.items():
            destination = os.path.join(vars(sys)["_MEIPASS"], relative)
            os.makedirs(os.path.dirname(destination), exist_ok=True)
            with open(destination, "wb") as file:
                file.write(content)
        del sys.modules[f"_late_{group}"]
        self.unpacked.add(group)


sys.meta_path.insert(0, _UnpackLate())
