"""Checks an image's configuration in the plan, for what is certain to fail."""

from resources.common.documents import load_mapping
from resources.parallelcluster import api_stack, config_sections, dry_runs
from resources.parallelcluster.remote import RemoteStack
from tfplugin import ProviderError

_UNUSED_ROLE = "arn:aws:iam::000000000000:role/dry-run"


def check_build(remote: RemoteStack, text: str) -> None:
    """Check the schema and the API stack.

    The validators are skipped, because they would fail on the placeholder role.
    """
    if (document := _with_cleanup_role(text)) and not dry_runs.check_schema(remote, "build-image", document):
        return
    try:
        api_stack.check(remote.api, remote.title, api_stack.image_needs(text))
    except api_stack.ApiStackError as error:
        raise dry_runs.will_fail(remote, error) from error
    except ProviderError as error:
        dry_runs.warn_may_fail(remote, error)


def _with_cleanup_role(text: str) -> str | None:
    """Return the YAML with a cleanup role, without which even a dry run creates one. None if the YAML is malformed."""
    document = load_mapping(text)
    build = document.setdefault("Build", {})
    if not isinstance(build, dict) or not isinstance(iam := build.setdefault("Iam", {}), dict):
        return None
    iam["CleanupLambdaRole"] = iam.get("CleanupLambdaRole") or _UNUSED_ROLE
    return config_sections.dump(document)
