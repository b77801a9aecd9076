"""Detects stale reads: descriptions in which Batch still shows an object as it was before an update."""

from typing import Any

from resources.common.aws.mapping import Json
from tfplugin import Operation, ProviderError

STALE_SECONDS = 10
"""For how long Batch may show an object as it was before a change."""
UNSHOWN_SECONDS = 120
"""An update that Batch has accepted and still does not show after this long counts as failed."""
_NEVER_SHOWN = ("computeEnvironment", "jobQueue", "updateToLatestImageVersion", "desiredvCpus")
"""Request keys that cannot be compared: the object's name, an instruction, and a value that Batch changes itself."""


class SentUpdate:
    """An update that was sent. A final status such as VALID counts only from a description that shows it."""

    def __init__(self, ctx: Operation, title: str, request: Json, before: Json) -> None:
        self._ctx, self._title, self._before = ctx, title, before
        self._paths = _changed_paths(request, before)
        self._seen_updating = False
        self._grace = UNSHOWN_SECONDS if self._paths else STALE_SECONDS
        self._grace_over = ctx.grace_period(self._grace)

    def shows_in(self, found: Json) -> bool:
        """Return whether a description shows the update. Batch normalizes values, so any but the old one counts."""
        status = found.get("status")
        if status == "UPDATING":  # this can last long, and a stale description may still follow it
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
                code="update_not_applied",
            )
        return False


def _changed_paths(request: Json, before: Json, prefix: tuple[str, ...] = ()) -> list[tuple[str, ...]]:
    paths = []
    for key, value in request.items():
        path = (*prefix, key)
        if isinstance(value, dict) and value and key not in ("tags", "capacityTags"):
            paths += _changed_paths(value, before, path)
        elif key not in _NEVER_SHOWN and _normalized(value) != _normalized(_at(before, path)):
            paths.append(path)
    return paths


def _at(found: Any, path: tuple[str, ...]) -> Any:
    for key in path:
        found = (found or {}).get(key)
    return found


def _normalized(value: Any) -> Any:
    """Normalize a value, so that a name equals its ARN, a list's order is ignored, and empty equals absent."""
    if isinstance(value, dict):
        return (
            sorted((key, _normalized(item)) for key, item in value.items() if item and key != "batchImageStatus")
            or None
        )
    if isinstance(value, list):
        return sorted(map(_normalized, value), key=repr) or None
    return (value.rpartition("/")[2] if isinstance(value, str) else value) or None
