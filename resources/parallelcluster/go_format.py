"""Formats responses as the data sources of aws-tf/aws-parallelcluster do, because configurations rely on that."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from resources.clients.pcluster import Json

_EVENT_KEYS = (
    "clientRequestToken eventId logicalResourceId physicalResourceId resourceProperties resourceStatus "
    "resourceStatusReason resourceType stackId stackName"
)
_STREAM_TIMES = ("creationTime", "firstEventTimestamp", "lastEventTimestamp", "lastIngestionTime")


def go_time(text: str | None) -> str:
    if not text:
        return "0001-01-01 00:00:00 +0000 UTC"
    moment = datetime.fromisoformat(text)
    moment = moment.astimezone(UTC) if moment.tzinfo else moment
    return f"{moment:%Y-%m-%d %H:%M:%S}{f'.{moment:%f}'.rstrip('.0')} +0000 UTC"


def strings(found: Json, times: Iterable[str] = ()) -> dict[str, str]:
    """Return the string fields, with `times` formatted.

    Fields of other types, which a newer API may add, are dropped.
    """
    plain = {key: value for key, value in found.items() if isinstance(value, str)}
    return plain | {key: go_time(found.get(key)) for key in times}


def blanks(found: Json, keys: Iterable[str]) -> Json:
    """Return the object with "" for each of these keys that is absent."""
    return found | {key: found.get(key) or "" for key in keys}


def stack_event(found: Json) -> dict[str, str]:
    return strings(blanks(found, _EVENT_KEYS.split()), ["timestamp"])


def log_stream(found: Json) -> dict[str, str]:
    return {key: value for key, value in strings(found, _STREAM_TIMES).items() if key != "uploadSequenceToken"}


def descending(found: Iterable[Json], key: str) -> list[Any]:
    return sorted(found, key=lambda each: str(each.get(key)), reverse=True)
