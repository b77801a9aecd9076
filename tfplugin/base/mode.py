"""Process-wide facts about how the provider is being run. The server sets them at its start, or `tfplugin.testing`."""

from collections.abc import Callable
from typing import NamedTuple


class CurrentPlan(NamedTuple):
    """A plan that the CLI may apply, or is applying."""

    file: str
    """The name of its file, without the folder. Empty if it is not saved."""
    process: str
    """Identifies the CLI's process."""
    is_saved: bool = False
    """Whether an earlier command made it."""


class Mode:
    pulumi = False
    """Whether Pulumi started this process."""
    plan_options: Callable[[], set[str]] = staticmethod(set)
    """Returns which of `destroy`, `replace`, `state` and `test` the CLI's command line has. The protocol has none."""
    current_plan: Callable[[], CurrentPlan | None] = staticmethod(lambda: None)
    """Returns the plan that the CLI's command line is about. None for one that nothing applies, and under --debug."""
    strict = False
    """For tests: fail if a handler changes a planned value, instead of ignoring the change."""
    time_scale = 1.0
    """For tests: a factor for the framework's own pauses and grace periods. Users' timeouts are not scaled."""
    folder: str | None = None
    """The private folder of the server's socket."""


def under_pulumi() -> bool:
    return Mode.pulumi


def in_destroy_command() -> bool:
    """Return whether the CLI runs `destroy`, or `plan` or `apply` with `-destroy`. Always False under --debug."""
    return "destroy" in Mode.plan_options()


def in_replace_command() -> bool:
    """Return whether the CLI runs with `-replace`, for this object or another. Always False under --debug."""
    return "replace" in Mode.plan_options()


def private_folder() -> str | None:
    """Return a `dir` for `tempfile` that only this user can enter, and that is removed when the process exits."""
    return Mode.folder


def remove_from_state_command() -> str:
    """Return the command that drops an object from the state, for a message."""
    return "pulumi state delete" if Mode.pulumi else "terraform state rm"


def replace_command() -> str:
    """Return the command that replaces one resource, in backticks, for a message."""
    return "`pulumi up --replace URN`" if Mode.pulumi else "`terraform apply -replace=ADDRESS`"


def cli_flag(name: str) -> str:
    """Return a flag that both CLIs have, such as `replace` or `target`, as the running one spells it."""
    return f"--{name}" if Mode.pulumi else f"-{name}"
