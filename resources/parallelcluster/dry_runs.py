"""Asking ParallelCluster about a configuration without building it."""

import os

from resources.clients.pcluster import Json, Refused
from resources.parallelcluster.remote import Remote
from tfplugin import ProviderError, RetryableError, log

_SLOW = (
    "API Gateway ends a call after about 30 seconds. Name the slow validators in suppress_validators, or set the "
    "provider's pcluster_cli, which has no such limit."
)


class CutOff(ProviderError):
    """The dry run takes longer than the gateway allows, and would do so again."""


def dry_run(remote: Remote, operation: str, request: Json) -> Json:
    try:
        return remote.ctx.retry(
            lambda: remote.submit(operation, request | {"dryrun": True}),
            when=lambda error: error.status != 504,
            seconds=5,
        )
    except RetryableError as error:
        if error.status == 504:
            at = f"{remote.kind}_configuration"
            raise CutOff(f"The dry run of {remote.title} was cut off.", _SLOW, at=at) from error
        raise


def dry_run_in_time(remote: Remote, operation: str, request: Json) -> Json:
    """The validators are what takes long. Without them, a dry run still checks the schema and the update policies."""
    try:
        return dry_run(remote, operation, request)
    except CutOff as cut:
        if "ALL" in request["suppressValidators"]:
            raise
        remote.ctx.warn(f"ParallelCluster's validators did not check {remote.title}: they take too long.", cut.detail)
        return dry_run(remote, operation, request | {"suppressValidators": ["ALL"]})


def renamed(remote: Remote, request: Json) -> Json:
    """Under a free name, since a taken one is refused before anything is checked. Validators mind its length."""
    return request | {remote.key: f"x{os.urandom(30).hex()}"[: max(len(remote.name), 8)]}


def failed_validators(refusal: Refused) -> set[str]:
    return {str(each.get("type")) for each in refusal.answer.get("configurationValidationErrors") or []}


def breaks_schema(refusal: Refused) -> bool:
    """Such a finding comes from the text alone, so nothing that the apply makes can change it."""
    return any(each.endswith("SchemaValidator") for each in failed_validators(refusal))


def check_schema(remote: Remote, operation: str, text: str) -> bool:
    """Fail for a misspelt key, by a create's dry run that needs only the text. False if it gave no verdict."""
    request = {f"{remote.kind}Configuration": text, "suppressValidators": ["ALL"]}
    try:
        dry_run(remote, operation, renamed(remote, request))
    except ProviderError as problem:
        if isinstance(problem, Refused) and breaks_schema(problem):
            raise will_fail(remote, problem) from problem
        log.info("the configuration of %s was not checked: %s", remote.title, problem.summary)
        return False
    return True


def will_fail(remote: Remote, problem: ProviderError) -> ProviderError:
    """It points at no argument, since the CLI would quote the configuration's source, secrets and all."""
    return ProviderError(f"The apply of {remote.title} will fail. {problem.summary}", problem.detail)


def warn_may_fail(remote: Remote, problem: ProviderError) -> None:
    detail = f"{problem.detail}\n\nThis comes from a check at plan; see plan_check.".strip()
    remote.ctx.warn(f"The apply of {remote.title} may fail. {problem.summary}", detail)
