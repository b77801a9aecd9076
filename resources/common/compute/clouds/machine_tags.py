"""Names the tags that muster reserves on a machine, and stores a record and its checksum in them."""

from collections.abc import Mapping

RESERVED = "muster-"
"""The prefix of muster's own tags. No key of the user's `metadata` may start with it."""
EXPIRES, RECORD, CHECKSUM = f"{RESERVED}expires", f"{RESERVED}record", f"{RESERVED}seal"
_TAG_LENGTH, _TAG_LIMIT = 250, 50


def record_tags(record: str) -> dict[str, str]:
    """Split a record into up to 8 tags, for clouds whose tags hold 256 characters."""
    starts = range(0, len(record), _TAG_LENGTH)
    return {f"{RECORD}-{index}": record[start : start + _TAG_LENGTH] for index, start in enumerate(starts)}


def record_from(tags: Mapping[str, str]) -> str:
    """Join the record that `record_tags` has split."""
    return "".join(tags[key] for key in sorted(tags) if key.startswith(f"{RECORD}-"))


def truncate(tags: Mapping[str, str]) -> dict[str, str]:
    """Return as many of the first tags as AWS and Azure allow."""
    return dict(list(tags.items())[:_TAG_LIMIT])


def checksum_tag(name: str, record: str) -> dict[str, str]:
    """Return a tag that ties the record to the machine's full name. It reveals a copy or an edit, but not a forgery."""
    import hashlib

    return {CHECKSUM: hashlib.sha256(f"{name}\n{record}".encode(errors="replace")).hexdigest()[:32]}


def checksum_matches(name: str, record: str, tags: Mapping[str, str]) -> bool:
    """Return whether the checksum is right or absent. Earlier releases wrote none."""
    return CHECKSUM not in tags or tags[CHECKSUM] == checksum_tag(name, record)[CHECKSUM]
