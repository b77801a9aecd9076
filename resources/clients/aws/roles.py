"""Expands the provider's role arguments into a chain of STS requests."""

import os
import time
from typing import Any

from resources.clients.variables import clean
from resources.settings.aws import ParallelClusterSettings
from resources.settings.aws_roles import AssumeRole, RoleSession, WebIdentity
from tfplugin import ProviderError, seconds

API_SESSION = "pcluster-terraform-automation"
"""The session name of `role_arn` and `use_user_role`."""


class Role:
    """A role to assume. The request is signed with the keys of `parent`, or else with those of the standard chain."""

    operation, token_file = "assume_role", ""
    hint = "Check that the role exists, and that its trust policy admits the caller and these arguments."

    def __init__(self, parent: "Role | None", request: dict[str, Any]) -> None:
        self.parent, self.request = parent, {name: value for name, value in request.items() if value}

    @property
    def description(self) -> str:
        return f"Assuming the role {self.request['RoleArn']} (sts:{self.operation.title().replace('_', '')})"


ANONYMOUS = Role(None, {})
"""The identity whose requests are not signed."""


def expand_path(path: str) -> str:
    """Expand `~` and environment variables in a path."""
    return os.path.expanduser(os.path.expandvars(path.strip()))


def from_settings(settings: ParallelClusterSettings) -> Role | None:
    """Return the last role of the chain that the provider's blocks define, or None if they define none."""
    role = _expand_web_identity(block) if (block := settings.assume_role_with_web_identity) else None
    for each in settings.assume_role:
        if _text(each.role_arn):
            role = Role(role, _expand_session(each) | _expand_assume_role(each))
    return role


def chained(parent: Role | None, arn: str) -> Role:
    """Return the role of `role_arn` or `use_user_role`, which is assumed after `parent`."""
    return Role(parent, {"RoleArn": arn, "RoleSessionName": API_SESSION})


def _expand_web_identity(block: WebIdentity) -> Role:
    request = _expand_session(block) | {
        "RoleArn": _text(block.role_arn, "AWS_ROLE_ARN"),
        "RoleSessionName": _text(block.session_name, "AWS_ROLE_SESSION_NAME") or _new_name(),
        "WebIdentityToken": _text(block.web_identity_token),
    }
    role = Role(ANONYMOUS, request)
    role.operation = "assume_role_with_web_identity"
    role.hint = "Check that the token is current, and that the role's trust policy admits it."
    if not request["WebIdentityToken"]:
        role.token_file = _text(block.web_identity_token_file, "AWS_WEB_IDENTITY_TOKEN_FILE")
        if not role.token_file:
            hint = "Set its web_identity_token or web_identity_token_file, or AWS_WEB_IDENTITY_TOKEN_FILE."
            summary = "The provider's assume_role_with_web_identity has no token."
            raise ProviderError(summary, hint, code="no_web_identity_token")
    if not request["RoleArn"]:
        summary = "The provider's assume_role_with_web_identity has no role."
        raise ProviderError(summary, "Set its role_arn, or AWS_ROLE_ARN.", code="no_role_arn")
    return role


def _expand_session(block: RoleSession) -> dict[str, Any]:
    return {
        "RoleArn": _text(block.role_arn),
        "RoleSessionName": _text(block.session_name) or _new_name(),
        "DurationSeconds": int(seconds(_text(block.duration) or "0")),
        "Policy": _text(block.policy),
        "PolicyArns": [{"arn": arn.strip()} for arn in sorted(block.policy_arns or ())],
    }


def _expand_assume_role(block: AssumeRole) -> dict[str, Any]:
    return {
        "ExternalId": _text(block.external_id),
        "SourceIdentity": _text(block.source_identity),
        "Tags": [{"Key": key, "Value": value} for key, value in (block.tags or {}).items()],
        "TransitiveTagKeys": sorted(block.transitive_tag_keys or ()),
    }


def _new_name() -> str:
    return f"muster-{int(time.time())}"


def _text(given: str | None, variable: str = "") -> str:
    return clean(given) or os.environ.get(variable, "").strip()
