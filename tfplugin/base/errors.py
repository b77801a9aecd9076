"""The exceptions that handlers raise, and the diagnostics that the framework turns them into."""

from typing import NamedTuple

from tfplugin.base.mode import remove_from_state_command


class Key(str):
    """A map key in an attribute path. A plain string in a path is an attribute's name."""


Path = tuple[str | int, ...]


def as_path(at: str | Path | None) -> Path:
    return (at,) if isinstance(at, str) else at or ()


def show_path(path: Path) -> str:
    """Format a path as a configuration writes it: `queues[0].tags["team"]`."""
    steps = (
        f'["{step}"]' if isinstance(step, Key) else f".{step}" if isinstance(step, str) else f"[{step}]"
        for step in path
    )
    return "".join(steps).removeprefix(".")


class Diagnostic(NamedTuple):
    """An error or a warning for the CLI to show. Its `code` names the cause, and stays when the wording changes."""

    code: str
    summary: str
    detail: str = ""
    path: Path = ()
    error: bool = True


class ProviderError(Exception):
    """An expected failure, which the user sees as an error diagnostic.

    `summary` names the object and the cause, and `detail` says what to do. `at` is the attribute to point at.
    `code` names the cause in snake case. A subclass has a default code; a plain ProviderError must be given one.
    """

    code = "error"

    def __init__(self, summary: str, detail: str = "", *, code: str = "", at: str | Path | None = None) -> None:
        super().__init__(summary)
        self.summary, self.detail, self.path, self.code = summary, detail, as_path(at), code or self.code


class NotFoundError(ProviderError):
    """The service says that the object does not exist.

    Before it drops the object from the state, the framework rules out eventual consistency and a wrong account.
    """

    code = "not_found"


class GoneError(NotFoundError):
    """The service shows this exact object as deleted or terminated, so the framework needs no further proof."""


class IdentityMismatchError(NotFoundError):
    """The object that has this name is not the one in the state."""

    code = "identity_mismatch"

    def __init__(self, import_id: str, *, certain: bool = True, importable: bool = True) -> None:
        cause = "it was deleted and created again" if certain else "nothing shows that this configuration created it"
        hint = f' To manage the existing one, import it with the id "{import_id}".' if importable else ""
        super().__init__(
            f"{import_id} is not the object in the state: {cause}.",
            f"The existing object was not changed. The original is treated as deleted.{hint}",
        )


class ScopeMismatchError(ProviderError):
    """The credentials are for another account, subscription, project or cluster than the one that has the object."""

    code = "scope_mismatch"

    def __init__(self, name: str, kind: str, stored: str, current: str) -> None:
        super().__init__(
            f"{name} is in the {kind} {stored}, but the credentials are for {current}.",
            f"It was not changed, and may still exist. Use the credentials and settings of its {kind}. If you know "
            f"that it is gone, for example because the {kind} was recreated, remove it from the state with "
            f"`{remove_from_state_command()}`.",
        )


class ApiError(ProviderError):
    """An API call failed.

    `api_code` and `api_message` are the service's own. `status` is the HTTP status, or 0 if there was no response.
    """

    code = "api_error"

    def __init__(
        self,
        summary: str,
        detail: str = "",
        *,
        code: str = "",
        api_code: str = "",
        api_message: str = "",
        status: int = 0,
    ) -> None:
        super().__init__(summary, detail, code=code)
        self.api_code, self.api_message, self.status = api_code, api_message, status


class CredentialsError(ApiError):
    """No credentials could be obtained, so the request was not sent."""

    code = "credentials_error"


class RetryableError(ApiError):
    """A temporary failure. The call had no effect, unless the error is an OutcomeUnknownError."""

    code = "temporary_failure"
    retry_after = 0.0
    """Seconds for which the service has asked not to be called."""


class ThrottlingError(RetryableError):
    """The service rejected the call because of its rate limit."""

    code = "throttled"


class OutcomeUnknownError(RetryableError):
    """The call may have taken effect: the response was a server error, was lost, or came from a proxy."""

    code = "outcome_unknown"


class PollingError(ProviderError):
    """Status requests kept failing, so the object's state is unknown. Nothing is rolled back after this."""

    code = "polling_failed"


class OperationTimeoutError(ProviderError):
    """A wait or a call reached its deadline."""

    code = "timeout"


class Cancelled(BaseException):
    """The CLI asked the provider to stop, as it does on Ctrl-C. Not an Exception, so `except Exception` lets it by."""


class UnknownValueError(Exception):
    """Code read a value that is not known until the apply. Not an AttributeError, which `getattr` would hide."""


def as_provider_error(error: BaseException) -> ProviderError:
    """Return a ProviderError as it is, and Cancelled as the error that users see for Ctrl-C."""
    if isinstance(error, ProviderError):
        return error
    return ProviderError("Interrupted.", "".join(error.args), code="interrupted")
