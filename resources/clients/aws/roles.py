"""The roles that the provider's arguments name, as requests to STS."""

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
    """It is assumed with the keys of `parent`, or with no parent those of the standard chain."""

    operation, token_file = "assume_role", ""
    hint = "Check that the role exists, and that its trust policy admits the caller and these arguments."

    def __init__(self, parent: "Role | None", request: dict[str, Any]) -> None:
        self.parent, self.request = parent, {name: value for name, value in request.items() if value}

    @property
    def description(self) -> str:
        return f"Assuming the role {self.request['RoleArn']} (sts:{self.operation.title().replace('_', '')})"


ANONYMOUS = Role(None, {})
"""Signs nothing."""


def expand(path: str) -> str:
    return os.path.expanduser(os.path.expandvars(path.strip()))


def configured(settings: ParallelClusterSettings) -> Role | None:
    """The last of the chain that the blocks make."""
    role = _web_identity(block) if (block := settings.assume_role_with_web_identity) else None
    for each in settings.assume_role:
        if _text(each.role_arn):
            role = Role(role, _session(each) | _trust(each))
    return role


def on_top(parent: Role | None, arn: str) -> Role:
    return Role(parent, {"RoleArn": arn, "RoleSessionName": API_SESSION})


def _web_identity(block: WebIdentity) -> Role:
    request = _session(block) | {
        "RoleArn": _text(block.role_arn, "AWS_ROLE_ARN"),
        "RoleSessionName": _text(block.session_name, "AWS_ROLE_SESSION_NAME") or _new_name(),
        "WebIdentityToken": _text(block.web_identity_token),
    }
    role = Role(ANONYMOUS, request)
    role.operation, role.hint = (
        "assume_role_with_web_identity",
        "Check that the token is current, and the trust policy.",
    )
    if not request["WebIdentityToken"]:
        role.token_file = _text(block.web_identity_token_file, "AWS_WEB_IDENTITY_TOKEN_FILE")
        if not role.token_file:
            hint = "Set its web_identity_token or web_identity_token_file, or AWS_WEB_IDENTITY_TOKEN_FILE."
            raise ProviderError("The provider's assume_role_with_web_identity has no token.", hint)
    if not request["RoleArn"]:
        raise ProviderError(
            "The provider's assume_role_with_web_identity has no role.", "Set its role_arn, or AWS_ROLE_ARN."
        )
    return role


def _session(block: RoleSession) -> dict[str, Any]:
    return {
        "RoleArn": _text(block.role_arn),
        "RoleSessionName": _text(block.session_name) or _new_name(),
        "DurationSeconds": int(seconds(_text(block.duration) or "0")),
        "Policy": _text(block.policy),
        "PolicyArns": [{"arn": arn.strip()} for arn in sorted(block.policy_arns or ())],
    }


def _trust(block: AssumeRole) -> dict[str, Any]:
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
