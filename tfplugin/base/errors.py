"""The exceptions that handlers raise and the framework turns into diagnostics."""

from typing import NamedTuple


class Key(str):
    """A step into a map. A plain string in a path names an attribute."""


Path = tuple[str | int, ...]


def as_path(at: str | Path | None) -> Path:
    return (at,) if isinstance(at, str) else at or ()


def show_path(path: Path) -> str:
    """Write a path as a configuration would: `queues[0].tags["team"]`."""
    steps = (
        f'["{step}"]' if isinstance(step, Key) else f".{step}" if isinstance(step, str) else f"[{step}]"
        for step in path
    )
    return "".join(steps).removeprefix(".")


class Diagnostic(NamedTuple):
    summary: str
    detail: str = ""
    path: Path = ()
    error: bool = True


class Problem(Exception):
    """An expected failure. The summary gives the cause, the detail the cure."""

    def __init__(self, summary: str, detail: str = "", *, at: str | Path | None = None) -> None:
        super().__init__(summary)
        self.summary, self.detail, self.path = summary, detail, as_path(at)


class NotFound(Problem):
    """The service says that the object does not exist. That proves nothing while it is young, or elsewhere."""


class Gone(NotFound):
    """The service shows this very object as ended."""


class Namesake(NotFound):
    """Another object has the name of this one."""

    def __init__(self, import_id: str, *, certain: bool = True, importable: bool = True) -> None:
        cause = "it has been deleted and made again" if certain else "nothing shows that this configuration made it"
        cure = f' To manage it, import it with the id "{import_id}".' if importable else ""
        super().__init__(
            f"{import_id} is not the object in the state: {cause}.", f"It is left alone, and ours counts as gone.{cure}"
        )


class Elsewhere(Problem):
    """The credentials reach another place than the one that the object is in."""

    def __init__(self, name: str, kind: str, home: str, here: str) -> None:
        super().__init__(
            f"{name} is in the {kind} {home}, but the credentials are for {here}.",
            f"It was left alone, and may still exist: use the credentials and settings of its {kind}. If you know "
            f"that it is gone, as when the {kind} was made anew, remove it from the state (`terraform state rm`, "
            "`pulumi state delete`).",
        )


class CallError(Problem):
    """A call that failed. `status` is HTTP's, or 0 if no answer came; `code` and `message` are the service's."""

    def __init__(self, summary: str, detail: str = "", *, code: str = "", message: str = "", status: int = 0) -> None:
        super().__init__(summary, detail)
        self.code, self.message, self.status = code, message, status


class SignInFailed(CallError):
    """The source of credentials gave none, so nothing was sent."""


class Transient(CallError):
    """A failure that may pass. Unless it is Unsure, the call had no effect."""

    retry_after = 0.0
    """For how many seconds the service wants no further call."""


class Throttled(Transient):
    """The service wants fewer calls."""


class Unsure(Transient):
    """A server error, a lost answer, or a page in its place: the call may have taken effect."""


class Blind(Problem):
    """A wait could no longer look. That says nothing about what it was watching."""


class TimedOut(Problem):
    """A wait reached the operation's deadline."""


class Cancelled(BaseException):
    """The host asked to stop. Not an Exception, so that no broad handler swallows it."""


class UnknownValue(Exception):
    """Code read a value that is not known yet. Not an AttributeError, which getattr would hide."""
