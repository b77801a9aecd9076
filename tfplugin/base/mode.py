"""How this process runs. Set at the start, by the launch or by `tfplugin.testing`."""

from collections.abc import Callable


class Mode:
    pulumi = False
    """The host is Pulumi's bridge."""
    plan_options: Callable[[], set[str]] = staticmethod(set)
    """Which of `destroy`, `replace`, `state` and `test` the host's command line has. The protocol tells of none."""
    strict = False
    """A handler's slip that a release passes over is an error."""
    patience = 1.0
    """Scales the framework's own pauses and periods of grace. It leaves users' timeouts alone."""
    folder: str | None = None
    """That of the socket."""


def under_pulumi() -> bool:
    return Mode.pulumi


def in_destroy_command() -> bool:
    """Whether the host is known to run `destroy`, or `plan` or `apply` with `-destroy`. Never under --debug."""
    return "destroy" in Mode.plan_options()


def in_replace_command() -> bool:
    """Whether the host is known to run with `-replace`, for this object or another. Never under --debug."""
    return "replace" in Mode.plan_options()


def private_folder() -> str | None:
    """The `dir` for `tempfile`'s functions: only this user can enter it, and it goes when the process ends."""
    return Mode.folder


def remove_from_state_command() -> str:
    """Return the command that drops an object from the state, for a message."""
    return "pulumi state delete" if Mode.pulumi else "terraform state rm"
