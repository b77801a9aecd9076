"""Reads one cluster or image from ParallelCluster, waits for it, and explains its failures."""

import contextlib
import hashlib
import re
from collections.abc import Callable
from datetime import datetime
from typing import Any
from urllib.parse import parse_qs, urlsplit

from resources.clients.pcluster import Json, Pcluster, RefusedError, format_findings
from resources.common.documents import clean
from resources.parallelcluster.api_stack import IAM_ACTIONS, IAM_HINT
from resources.parallelcluster.redaction import Redactor
from tfplugin import Context, PollingError, ProviderError, log

STOP_NOTE = "# muster: this update stopped the compute fleet at {}\n"
"""The first line of the YAML of an update that stops the fleet. It outlives a killed apply, whose state is lost."""

STALE_SECONDS = 120
"""For how long after a write a read may still show what was there before it."""


def checksum(text: str) -> str:
    return hashlib.sha256(clean(text).encode()).hexdigest()


def creation_time(found: Json) -> float:
    return datetime.fromisoformat(found.get("creationTime") or found["cloudformationStackCreationTime"]).timestamp()


class RemoteStack:
    """One cluster or image, by name. `verify` gets each description, and raises an error if it is another object's."""

    kind: str
    key: str
    status_key: str
    billing_note: str
    """What to tell the user after a create that failed and was not rolled back."""

    def __init__(self, api: Pcluster, name: str) -> None:
        self.api, self.ctx, self.name = api, api.ctx, name
        self.title = f"{self.kind} {name}"
        self.name_parameter = {self.key: name}
        self.verify: Callable[[Json], None] = lambda found: None
        self.stopped_at: str | None = None
        """The time in the stored configuration's STOP_NOTE. `configuration` sets it."""
        self.unreadable: str | None = None
        """Why the stored configuration could not be read. `configuration` sets it."""
        self.redactor = Redactor(name)
        self._status: str | None = None
        """The status that `describe` last returned."""

    def submit(self, operation: str, request: Json) -> Json:
        """Send a request that has a configuration, without retries.

        Redact its secrets from the response or the error.
        """
        self.redactor.configurations.append(request[f"{self.kind}Configuration"])
        try:
            return self.redactor.redact_response(self.api.once(operation, **request))
        except ProviderError as error:
            if isinstance(error, RefusedError):
                error = RefusedError(self.redactor.redact_response(error.response))
            error.summary = self.redactor.redact(error.summary)
            raise error from None

    def describe_unverified(self) -> Json:
        """Describe the object that has this name, without verifying that it is the one in the state."""
        return self.api.call(f"describe-{self.kind}", **self.name_parameter)

    def describe(self) -> Json:
        """Describe the object, and verify that it is the one in the state."""
        self.verify(found := self.describe_unverified())
        self._status = found[self.status_key]
        return found

    def was_built_from(self, found: Json, text: str) -> bool:
        """Return whether the object's stored configuration is this text, or cannot be read."""
        return checksum(self.configuration(found) or text) == checksum(text)

    def wait_stable(self, ctx: Context[Any], outdated: Callable[[Json], bool] = lambda found: False) -> Json:
        """Wait until no operation is in progress, and return the description. Reads that are `outdated` are ignored."""

        def poll() -> Json | None:
            if outdated(found := ctx.retry_not_found(self.describe_unverified)):
                return None
            self.verify(found)
            ctx.progress(f"The {self.title} is {(status := found[self.status_key])}.")
            return None if status.endswith("_IN_PROGRESS") else found

        return self.ctx.wait_until(self.title, poll)

    def wait_created(self, ctx: Context[Any], stack: str | None, since: float) -> Json:
        """Wait for a create's outcome. A stale read may show a deleted object that had the same name."""
        stale_period_over = ctx.grace_period(STALE_SECONDS)

        def outdated(found: Json) -> bool:
            return (
                found.get("cloudformationStackArn") != stack
                and creation_time(found) < since
                and not stale_period_over()
            )

        return self.wait_stable(ctx, outdated) if stack else self.wait_stable(ctx)

    def wait_updated(self, ctx: Context[Any], before: Json) -> Json:
        """Wait for an update's outcome. A stale read shows the final status that the stack had `before` it."""
        stale_period_over = ctx.grace_period(STALE_SECONDS)

        def outdated(found: Json) -> bool:
            nonlocal stale_period_over
            if self.revision(found) != self.revision(before):
                stale_period_over = ctx.grace_period(STALE_SECONDS)
                return False
            if stale_period_over() and found[self.status_key].endswith("_COMPLETE"):
                raise PollingError(
                    f"ParallelCluster accepted the update of {self.title}, but still shows it as it was before.",
                    "The outcome is unknown. Check the stack in CloudFormation, then apply again.",
                    code="update_not_visible",
                )
            return not stale_period_over()

        return self.wait_stable(ctx, outdated)

    def revision(self, found: Json) -> tuple[object, ...]:
        """Return the parts of a description that an update changes."""
        link = urlsplit(str((found.get(f"{self.kind}Configuration") or {}).get("url")))
        return found[self.status_key], found.get("lastUpdatedTime"), parse_qs(link.query).get("versionId")

    def wait_deleted(self) -> None:
        """Wait until the object is gone.

        After a second delete, a stale read may still show the failure of the first.
        """
        old_failure, stale_period_over = self._status == "DELETE_FAILED", self.ctx.grace_period(STALE_SECONDS)

        def poll() -> None:
            nonlocal old_failure
            if (found := self.describe())[self.status_key] != "DELETE_FAILED":
                old_failure = False
            elif not old_failure or stale_period_over():
                raise self.failure("DELETE", found)

        self.ctx.wait_until_gone(self.title, poll)

    def show_findings(self, response: Json) -> None:
        """Warn of the validators' findings. Those of the level INFO need no action, so they go to the log."""
        messages = response.get("validationMessages") or []
        if notes := [each for each in messages if each.get("level") == "INFO"]:
            log.info("ParallelCluster's notes on %s:\n%s", self.title, format_findings(notes))
        if others := [each for each in messages if each not in notes]:
            self.ctx.warn(
                f"ParallelCluster's validators have warnings for {self.title}.",
                format_findings(others),
                code="validation_warnings",
            )

    def failure(self, verb: str, found: Json) -> ProviderError:
        """Return the error for a failed CREATE, UPDATE or DELETE, with its causes and failed stack events."""
        causes = [f"{each.get('failureCode')}: {each.get('failureReason')}" for each in found.get("failures") or []]
        causes += filter(None, (found.get(f"{of}StatusReason") for of in ("imagebuilderImage", "cloudformationStack")))
        causes, events = ([self.redactor.redact(it) for it in each] for each in (causes, self.failed_events(verb)))
        first = next(iter(events or causes), "ParallelCluster gives no reason.")
        lines = [f"- {cause}" for cause in causes] + (["Failed stack events:"] if events else [])
        detail = "\n".join(lines + [f"- {event}" for event in events])
        if any(action in detail for action in IAM_ACTIONS):
            detail += f"\n\n{IAM_HINT}"
        return ProviderError(f"The {self.title} is {found[self.status_key]}: {first}", detail, code="stack_failed")

    def failed_events(self, verb: str) -> list[str]:
        """Return the failed stack events of the latest operation, oldest first: the first is usually the cause."""
        failed = []
        with contextlib.suppress(ProviderError):  # report the failure even without its events
            for event in self.api.pages(f"get-{self.kind}-stack-events", "events", **self.name_parameter):
                status, name = str(event.get("resourceStatus")), event.get("logicalResourceId")
                if status == f"{verb}_IN_PROGRESS" and name == event.get("stackName"):
                    break
                if status.endswith("_FAILED"):
                    failed.append(f"{name} {status}: {event.get('resourceStatusReason', '')}")
        return failed[::-1][:10]

    def stored_configuration(self, found: Json) -> str:
        text = self.api.download_configuration(found.get(f"{self.kind}Configuration"))
        if note := re.match(STOP_NOTE.format(r"(\S+)"), text):
            self.stopped_at, text = note[1], text[note.end() :]
        return text

    def configuration(self, found: Json) -> str | None:
        """Return the stored configuration. If it cannot be read, warn and return None."""
        try:
            return self.stored_configuration(found)
        except ProviderError as error:
            self.unreadable = error.summary
            self.ctx.warn(
                f"Cannot read the stored configuration of {self.title}.",
                f"{error.summary} Until it can be read, plans cannot detect drift.",
                code="configuration_unreadable",
            )
            return None
