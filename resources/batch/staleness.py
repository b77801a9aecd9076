"""Telling whether Batch describes an object as it was before an update."""

from typing import Any

from resources.common.aws.mapping import Json
from tfplugin import Operation, ProviderError

STALE_SECONDS = 10
"""For how long Batch may show an object as it was before a change."""
UNSHOWN_SECONDS = 120
"""After how long an update that Batch accepted, and does not show, has failed."""
_NEVER_SHOWN = ("computeEnvironment", "jobQueue", "updateToLatestImageVersion", "desiredvCpus")
"""The object's address, an instruction, and a value that Batch changes by itself."""


class Update:
    """An update that was sent. A final status such as VALID counts only from a description that shows it."""

    def __init__(self, ctx: Operation, title: str, request: Json, before: Json) -> None:
        self._ctx, self._title, self._before = ctx, title, before
        self._paths = _changed_paths(request, before)
        self._seen_updating = False
        self._grace = UNSHOWN_SECONDS if self._paths else STALE_SECONDS
        self._grace_over = ctx.grace_period(self._grace)

    def shows_in(self, found: Json) -> bool:
        """Batch respells what it is sent, so a changed value counts as shown once it is no longer the old one."""
        status = found.get("status")
        if status == "UPDATING":  # that may last for long, and a stale description may yet follow it
            self._seen_updating, self._grace_over = True, self._ctx.grace_period(self._grace)
        if status != self._before.get("status"):
            return True
        if not self._paths:
            return self._seen_updating or self._grace_over()
        if any(_at(found, path) != _at(self._before, path) for path in self._paths):
            return True
        if self._grace_over():
            names = ", ".join(".".join(path) for path in self._paths)
            raise ProviderError(
                f"Batch accepted the update of {self._title}, but still shows the earlier value of {names}.",
                f"It is {status}: {found.get('statusReason') or 'no reason given'}. Plan again to see what is left.",
            )
        return False


def _changed_paths(request: Json, before: Json, prefix: tuple[str, ...] = ()) -> list[tuple[str, ...]]:
    paths = []
    for key, value in request.items():
        path = (*prefix, key)
        if isinstance(value, dict) and value and key not in ("tags", "capacityTags"):
            paths += _changed_paths(value, before, path)
        elif key not in _NEVER_SHOWN and _essence(value) != _essence(_at(before, path)):
            paths.append(path)
    return paths


def _at(found: Any, path: tuple[str, ...]) -> Any:
    for key in path:
        found = (found or {}).get(key)
    return found


def _essence(value: Any) -> Any:
    """Equal for a name and its ARN, for lists in another order, and for empty and absent values."""
    if isinstance(value, dict):
        return (
            sorted((key, _essence(item)) for key, item in value.items() if item and key != "batchImageStatus") or None
        )
    if isinstance(value, list):
        return sorted(map(_essence, value), key=repr) or None
    return (value.rpartition("/")[2] if isinstance(value, str) else value) or None
