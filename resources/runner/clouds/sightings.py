"""What the surveys of the four clouds share: the forms of an id, reading a record, and the seal that binds one."""

import json
import re
from collections.abc import Mapping
from typing import Any

from resources.runner import identity
from resources.runner.clouds import Marks, Phase, Role, Sighting, tables

_DRIVERS = ("github", "gitlab", "bitbucket")


def may_be_id(name: str) -> bool:
    """Every machine of either provider has such a name, and so may anyone's."""
    return name.startswith(identity.PREFIXES) and bool(re.fullmatch(r"[a-z0-9-]{1,63}", name))


def has_check_digits(name: str) -> bool:
    """A generated id ends with a hash of the rest."""
    parts = re.fullmatch(r"cml-(.+)-([a-z0-9]{8})-[a-z0-9]{8}", name)
    return parts is not None and identity.new_id(parts[1], parts[2]) == name


def seal(name: str, record: str) -> dict[str, str]:
    """A tag that fits only this record on the machine of this full name. It shows a copy or an edit, not a forgery."""
    import hashlib

    return {tables.SEAL: hashlib.sha256(f"{name}\n{record}".encode(errors="replace")).hexdigest()[:32]}


def is_unbroken(name: str, record: str, tags: Mapping[str, str]) -> bool:
    """Earlier releases wrote no seal."""
    return tables.SEAL not in tags or tags[tables.SEAL] == seal(name, record)[tables.SEAL]


def arguments(record: str) -> dict[str, Any]:
    """Empty if the record is damaged. Every release has written `cloud`."""
    try:
        held = json.loads(record)
    except ValueError:
        return {}
    return held if isinstance(held, dict) and isinstance(held.get("cloud"), str) else {}


def moment(text: str | None) -> str | None:
    """RFC 3339 in UTC, or None for a tag that holds something else."""
    import datetime

    try:
        parsed = datetime.datetime.fromisoformat(text or "")
        utc = parsed.astimezone(datetime.UTC).replace(microsecond=0, tzinfo=None)
    except (ValueError, OverflowError):
        return None
    return f"{utc.isoformat()}Z" if parsed.tzinfo else None


def role_by_script(script: str) -> Role:
    """Of a machine of the Go provider, which gives every runner's CML this flag."""
    return "runner" if "--tf-resource" in script else "machine"


def of(
    machine_id: str,
    region: str,
    phase: Phase,
    marks: Marks,
    *,
    account: str,
    instance_type: str,
    launch_time: str | None,
    tags: Mapping[str, str],
    genuine: bool,
    go_role: Role = "unknown",
) -> Sighting:
    """`tags` are the user's and muster's. `genuine`: the machine has the shape that muster gives one of this id."""
    role, doubt, held = go_role, "", arguments(marks.record)
    if marks.record:
        is_runner = held.get("driver") in _DRIVERS and "repo" in held
        role = "runner" if is_runner else "machine" if held and not held.keys() & {"driver", "repo"} else "unknown"
        doubt = "its record is damaged" if role == "unknown" else "" if genuine else "its record was copied or edited"
    return Sighting(
        machine_id,
        region,
        "muster" if marks.record else "go",
        "unknown" if doubt else role,
        phase,
        instance_type,
        moment(launch_time),
        moment(tags.get(tables.EXPIRES)) if marks.record else None,
        {key: value for key, value in tags.items() if not key.startswith(tables.RESERVED)},
        marks,
        account,
        doubt,
    )
