"""The API's answers in the spelling of the Go provider's data sources, which configurations rely on."""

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
    """A map of strings. Whatever else a newer API adds is left out."""
    plain = {key: value for key, value in found.items() if isinstance(value, str)}
    return plain | {key: go_time(found.get(key)) for key in times}


def blanks(found: Json, keys: Iterable[str]) -> Json:
    """With "" for each of these keys that is absent."""
    return found | {key: found.get(key) or "" for key in keys}


def stack_event(found: Json) -> dict[str, str]:
    return strings(blanks(found, _EVENT_KEYS.split()), ["timestamp"])


def log_stream(found: Json) -> dict[str, str]:
    return {key: value for key, value in strings(found, _STREAM_TIMES).items() if key != "uploadSequenceToken"}


def descending(found: Iterable[Json], key: str) -> list[Any]:
    return sorted(found, key=lambda each: str(each.get(key)), reverse=True)
