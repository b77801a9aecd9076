"""Runs ParallelCluster's dry runs, which check a configuration without building it."""

import os

from resources.clients.pcluster import Json, RefusedError
from resources.parallelcluster.remote import RemoteStack
from tfplugin import ProviderError, RetryableError, log

_TIMEOUT_HINT = (
    "API Gateway times out after about 30 seconds. Name the slow validators in suppress_validators, or set the "
    "provider's pcluster_cli, which has no such limit."
)
_CERTAIN = (
    *("invalid_configuration", "fleet_must_be_stopped", "login_nodes_must_be_stopped", "batch_capacity_in_use"),
    *("needs_new_cluster", "stack_rollback_failed", "no_head_node", "head_node_stopped"),
)
"""The codes of errors that the apply is certain to get too, unless something removes their cause first."""


class DryRunTimeoutError(ProviderError):
    """The dry run takes longer than the gateway allows, and would do so again."""

    code = "dry_run_timeout"


def dry_run(remote: RemoteStack, operation: str, request: Json) -> Json:
    try:
        return remote.ctx.retry(
            lambda: remote.submit(operation, request | {"dryrun": True}),
            when=lambda error: error.status != 504,
            seconds=5,
        )
    except RetryableError as error:
        if error.status == 504:
            at = f"{remote.kind}_configuration"
            raise DryRunTimeoutError(f"The dry run of {remote.title} timed out.", _TIMEOUT_HINT, at=at) from error
        raise


def dry_run_with_fallback(remote: RemoteStack, operation: str, request: Json) -> Json:
    """Dry-run, and on a timeout repeat without the slow validators.

    That still checks the schema and update policies.
    """
    try:
        return dry_run(remote, operation, request)
    except DryRunTimeoutError as timeout:
        if "ALL" in request["suppressValidators"]:
            raise
        remote.ctx.warn(
            f"ParallelCluster's validators did not check {remote.title}: they take too long.",
            timeout.detail,
            code="validators_skipped",
        )
        return dry_run(remote, operation, request | {"suppressValidators": ["ALL"]})


def with_unused_name(remote: RemoteStack, request: Json) -> Json:
    """Return the request with an unused name of the same length. A name in use is refused before any other check."""
    return request | {remote.key: f"x{os.urandom(30).hex()}"[: max(len(remote.name), 8)]}


def failed_validators(refusal: RefusedError) -> set[str]:
    return {str(each.get("type")) for each in refusal.response.get("configurationValidationErrors") or []}


def breaks_schema(refusal: RefusedError) -> bool:
    """Return whether the YAML violates the schema. That depends only on the text, so the apply cannot change it."""
    return any(each.endswith("SchemaValidator") for each in failed_validators(refusal))


def check_schema(remote: RemoteStack, operation: str, text: str) -> bool:
    """Refuse a misspelt key, with a create's dry run that needs only the text. Return whether the check could run."""
    request = {f"{remote.kind}Configuration": text, "suppressValidators": ["ALL"]}
    try:
        dry_run(remote, operation, with_unused_name(remote, request))
    except ProviderError as error:
        if isinstance(error, RefusedError) and breaks_schema(error):
            raise will_fail(remote, error) from error
        log.info("the configuration of %s was not checked: %s", remote.title, error.summary)
        return False
    return True


def will_fail(remote: RemoteStack, error: ProviderError) -> ProviderError:
    """Wrap an error of the plan. It points at no attribute, since the CLI would quote the source, with any secrets."""
    return ProviderError(f"The apply of {remote.title} will fail. {error.summary}", error.detail, code=error.code)


def warn_may_fail(remote: RemoteStack, error: ProviderError) -> None:
    """Report the error of a plan's check as a warning."""
    if error.code in _CERTAIN:
        outcome = "will fail unless this is fixed first"
        note = "The plan only warns, because another change in this apply may fix it. See plan_check."
    else:
        outcome, note = "may fail", "This comes from a check during the plan. See plan_check."
    detail = f"{error.detail}\n\n{note}".strip()
    remote.ctx.warn(f"The apply of {remote.title} {outcome}. {error.summary}", detail, code=error.code)
