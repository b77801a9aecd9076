"""A note from a plan to its apply, for a create that the host tells nothing.

The two run in different processes, and under create_before_destroy nothing of the old object reaches
the new one's create. The note is a file in the CLI's data folder, so it reaches only an apply that has that folder.
"""

import contextlib
import json
import os
from typing import Any

from tfplugin.base.logs import log


class Handover:
    """The notes on one subject, in the present workspace. Put no secret in one."""

    def __init__(self, subject: str) -> None:
        data, workspace = os.environ.get("TF_DATA_DIR") or ".terraform", os.environ.get("TF_WORKSPACE")
        with contextlib.suppress(OSError), open(os.path.join(data, "environment")) as file:
            workspace = workspace or file.read().strip()
        self._folder = os.path.join(data, "handover", workspace or "default", subject)

    def put(self, key: str, note: dict[str, Any]) -> None:
        try:
            os.makedirs(self._folder, 0o700, exist_ok=True)
            with open(os.path.join(self._folder, key), "w") as file:
                json.dump(note, file)
        except OSError as error:
            log.info("no note for the apply: %s", error)

    def remove(self, key: str) -> None:
        with contextlib.suppress(OSError):
            os.remove(os.path.join(self._folder, key))

    def notes(self) -> dict[str, dict[str, Any]]:
        found = {}
        for key in sorted(os.listdir(self._folder)) if os.path.isdir(self._folder) else ():
            with contextlib.suppress(OSError, ValueError), open(os.path.join(self._folder, key)) as file:
                found[key] = json.load(file)
        return found
