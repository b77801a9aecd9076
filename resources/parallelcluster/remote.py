"""One cluster or image in ParallelCluster: reading it, waiting for it, and saying why it failed."""

import contextlib
import hashlib
import re
from collections.abc import Callable
from datetime import datetime
from typing import Any
from urllib.parse import parse_qs, urlsplit

from resources.clients.pcluster import Json, Pcluster, Refused, findings
from resources.common.documents import clean
from resources.parallelcluster.api_stack import IAM_ACTIONS, IAM_ADVICE
from resources.parallelcluster.discretion import Discretion
from tfplugin import Context, PollingError, ProviderError, log

STOP_NOTE = "# muster: this update stopped the compute fleet at {}\n"
"""Heads the YAML of such an update. It outlives a killed apply, whose state is lost."""

STALE_SECONDS = 120
"""For how long after a write a read may still show what was there before it."""


def checksum(text: str) -> str:
    return hashlib.sha256(clean(text).encode()).hexdigest()


def creation_time(found: Json) -> float:
    return datetime.fromisoformat(found.get("creationTime") or found["cloudformationStackCreationTime"]).timestamp()


class Remote:
    """One cluster or image, by name. `claim` sees each description, and raises unless it is the right one's."""

    kind: str
    key: str
    status_key: str
    still_bills: str
    """Said of a create that has failed, and was not rolled back."""

    def __init__(self, api: Pcluster, name: str) -> None:
        self.api, self.ctx, self.name = api, api.ctx, name
        self.title = f"{self.kind} {name}"
        self.named = {self.key: name}
        self.claim: Callable[[Json], None] = lambda found: None
        self.stopped_at: str | None = None
        """After `configuration`: the time in its STOP_NOTE."""
        self.unreadable: str | None = None
        """After `configuration`: why it could not be read."""
        self.discretion = Discretion(name)
        self._status: str | None = None
        """As `describe` last saw it."""

    def submit(self, operation: str, request: Json) -> Json:
        """Send a configuration, once. Neither the answer nor a failure repeats its secrets."""
        self.discretion.texts.append(request[f"{self.kind}Configuration"])
        try:
            return self.discretion.answer(self.api.once(operation, **request))
        except ProviderError as error:
            if isinstance(error, Refused):
                error = Refused(self.discretion.answer(error.answer))
            error.summary = self.discretion.text(error.summary)
            raise error from None

    def peek(self) -> Json:
        """Whatever has the name."""
        return self.api.call(f"describe-{self.kind}", **self.named)

    def describe(self) -> Json:
        self.claim(found := self.peek())
        self._status = found[self.status_key]
        return found

    def was_built_from(self, found: Json, text: str) -> bool:
        """True too if the stored configuration cannot be read."""
        return checksum(self.configuration(found) or text) == checksum(text)

    def settled(self, ctx: Context[Any], outdated: Callable[[Json], bool] = lambda found: False) -> Json:
        """Wait until no operation is in progress, whatever its name. `outdated` tells which reads to pass over."""

        def look() -> Json | None:
            if outdated(found := ctx.retry_not_found(self.peek)):
                return None
            self.claim(found)
            ctx.progress(f"The {self.title} is {(status := found[self.status_key])}.")
            return None if status.endswith("_IN_PROGRESS") else found

        return self.ctx.wait_until(self.title, look)

    def created(self, ctx: Context[Any], stack: str | None, since: float) -> Json:
        """Wait for a create's outcome. A stale read may show a deleted object that had the same name."""
        late = ctx.grace_period(STALE_SECONDS)

        def outdated(found: Json) -> bool:
            return found.get("cloudformationStackArn") != stack and creation_time(found) < since and not late()

        return self.settled(ctx, outdated) if stack else self.settled(ctx)

    def updated(self, ctx: Context[Any], before: Json) -> Json:
        """Wait for an update's outcome. A stale read shows the final status that the stack had `before` it."""
        late = ctx.grace_period(STALE_SECONDS)

        def outdated(found: Json) -> bool:
            nonlocal late
            if self.revision(found) != self.revision(before):
                late = ctx.grace_period(STALE_SECONDS)
                return False
            if late() and found[self.status_key].endswith("_COMPLETE"):
                raise PollingError(
                    f"ParallelCluster accepted the update of {self.title}, but still shows it as it was before.",
                    "The outcome is unknown. Check the stack in CloudFormation, then apply again.",
                )
            return not late()

        return self.settled(ctx, outdated)

    def revision(self, found: Json) -> tuple[object, ...]:
        """The parts of a description that an update changes."""
        link = urlsplit(str((found.get(f"{self.kind}Configuration") or {}).get("url")))
        return found[self.status_key], found.get("lastUpdatedTime"), parse_qs(link.query).get("versionId")

    def wait_deleted(self) -> None:
        """After a second try, a stale read still shows the failure of the first."""
        old_failure, late = self._status == "DELETE_FAILED", self.ctx.grace_period(STALE_SECONDS)

        def look() -> None:
            nonlocal old_failure
            if (found := self.describe())[self.status_key] != "DELETE_FAILED":
                old_failure = False
            elif not old_failure or late():
                raise self.failure("DELETE", found)

        self.ctx.wait_until_gone(self.title, look)

    def show_findings(self, answer: Json) -> None:
        """Notes of the level INFO need no action, so they go to the log."""
        messages = answer.get("validationMessages") or []
        if notes := [each for each in messages if each.get("level") == "INFO"]:
            log.info("ParallelCluster's notes on %s:\n%s", self.title, findings(notes))
        if others := [each for each in messages if each not in notes]:
            self.ctx.warn(f"ParallelCluster has remarks on {self.title}.", findings(others))

    def failure(self, verb: str, found: Json) -> ProviderError:
        causes = [f"{each.get('failureCode')}: {each.get('failureReason')}" for each in found.get("failures") or []]
        causes += filter(None, (found.get(f"{of}StatusReason") for of in ("imagebuilderImage", "cloudformationStack")))
        causes, events = ([self.discretion.text(it) for it in each] for each in (causes, self.failed_events(verb)))
        first = next(iter(events or causes), "ParallelCluster gives no reason.")
        lines = [f"- {cause}" for cause in causes] + (["Failed stack events:"] if events else [])
        detail = "\n".join(lines + [f"- {event}" for event in events])
        if any(action in detail for action in IAM_ACTIONS):
            detail += f"\n\n{IAM_ADVICE}"
        return ProviderError(f"The {self.title} is {found[self.status_key]}: {first}", detail)

    def failed_events(self, verb: str) -> list[str]:
        """Those of the latest operation, oldest first: the first is usually the cause."""
        failed = []
        with contextlib.suppress(ProviderError):  # the failure matters more than its illustration
            for event in self.api.pages(f"get-{self.kind}-stack-events", "events", **self.named):
                status, name = str(event.get("resourceStatus")), event.get("logicalResourceId")
                if status == f"{verb}_IN_PROGRESS" and name == event.get("stackName"):
                    break
                if status.endswith("_FAILED"):
                    failed.append(f"{name} {status}: {event.get('resourceStatusReason', '')}")
        return failed[::-1][:10]

    def stored_configuration(self, found: Json) -> str:
        text = self.api.stored_text(found.get(f"{self.kind}Configuration"))
        if note := re.match(STOP_NOTE.format(r"(\S+)"), text):
            self.stopped_at, text = note[1], text[note.end() :]
        return text

    def configuration(self, found: Json) -> str | None:
        """The same, or a warning if it cannot be read."""
        try:
            return self.stored_configuration(found)
        except ProviderError as error:
            self.unreadable = error.summary
            self.ctx.warn(
                f"Cannot read the stored configuration of {self.title}.",
                f"{error.summary} Until it can be read, a change made outside Terraform does not show.",
            )
            return None
