"""Checking an image's configuration in the plan, for what is certain to fail."""

from resources.common.documents import load_mapping
from resources.parallelcluster import api_stack, dry_runs, outline
from resources.parallelcluster.remote import Remote
from tfplugin import ProviderError

_UNUSED_ROLE = "arn:aws:iam::000000000000:role/dry-run"


def check_build(remote: Remote, text: str) -> None:
    """Only the schema is checked: the validators would look for the placeholder role."""
    if (document := _with_cleanup_role(text)) and not dry_runs.check_schema(remote, "build-image", document):
        return
    try:
        api_stack.check(remote.api, remote.title, api_stack.image_needs(text))
    except api_stack.Unable as unable:
        raise dry_runs.will_fail(remote, unable) from unable
    except ProviderError as problem:
        dry_runs.warn_may_fail(remote, problem)


def _with_cleanup_role(text: str) -> str | None:
    """Even a dry run creates an IAM role, unless the configuration names one. None if there is no place to name it."""
    document = load_mapping(text)
    build = document.setdefault("Build", {})
    if not isinstance(build, dict) or not isinstance(iam := build.setdefault("Iam", {}), dict):
        return None
    iam["CleanupLambdaRole"] = iam.get("CleanupLambdaRole") or _UNUSED_ROLE
    return outline.dump(document)
