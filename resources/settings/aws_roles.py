"""The provider's blocks that assume an IAM role. Their arguments are those of hashicorp/aws."""

import json

from tfplugin import Model, ProviderError, arg, at_most_one, config_validator, each, length, matches, seconds

_ROLE = matches(r"\s*(arn:[\w-]+:iam::\d{12}:role/\S+)?\s*", "an ARN such as arn:aws:iam::123456789012:role/deploy")
_POLICY = matches(r"\s*arn:[\w-]+:iam::[\w-]+:policy/\S+\s*", "an ARN such as arn:aws:iam::aws:policy/ReadOnlyAccess")
_NAME = matches(r"\s*([\w+=,.@-]{2,64})?\s*", "2 to 64 letters, digits and characters of _+=,.@-")
_IDENTITY = matches(r"\s*([\w+=,.@-]{2,256})?\s*", "2 to 256 letters, digits and characters of _+=,.@-")
_EXTERNAL_ID = matches(r"\s*([\w+=,.@:/-]{2,1224})?\s*", "2 to 1224 letters, digits and characters of _+=,.@:/-")


def _duration(text: str) -> None:
    if text.strip() and not 900 <= seconds(text) <= 43200:
        raise ProviderError(f"{text!r} is out of range.", 'Use from "15m" to "12h".', code="out_of_range")


def _policy(text: str) -> None:
    try:
        is_object = isinstance(json.loads(text.removeprefix("\ufeff").strip() or "{}"), dict)
    except (ValueError, RecursionError):
        is_object = False
    if not is_object:
        hint = "Use jsonencode({ Version = ..., Statement = [...] })."
        raise ProviderError("It is not a JSON object.", hint, code="invalid_json")


class RoleSession(Model):
    role_arn: str | None = arg("The role's ARN.", default=None, validator=_ROLE)
    session_name: str | None = arg(
        "The session's name. Default: `muster-` and the time.", default=None, validator=_NAME
    )
    duration: str | None = arg(
        "How long each set of temporary keys is valid, from `15m` to `12h`. Default: `1h`. muster renews the keys.",
        default=None,
        validator=_duration,
    )
    policy: str | None = arg(
        "An IAM policy, as JSON, that restricts the session's permissions.", default=None, validator=_policy
    )
    policy_arns: set[str] | None = arg(
        "Managed policies that restrict the session's permissions.", default=None, validator=each(_POLICY)
    )


class AssumeRole(RoleSession):
    external_id: str | None = arg("The external id that the role requires.", default=None, validator=_EXTERNAL_ID)
    source_identity: str | None = arg(
        "The person or program behind the session, as CloudTrail records it.", default=None, validator=_IDENTITY
    )
    tags: dict[str, str] | None = arg("Session tags.", default=None, validator=length(0, 50))
    transitive_tag_keys: set[str] | None = arg("The keys of the session tags that later roles inherit.", default=None)


class WebIdentity(RoleSession):
    web_identity_token: str | None = arg("An OIDC token.", default=None, sensitive=True)
    web_identity_token_file: str | None = arg(
        "A file that holds the token, read at each renewal. Default: `AWS_WEB_IDENTITY_TOKEN_FILE`.", default=None
    )

    @config_validator
    def validate_single_token(self) -> None:
        at_most_one(self, "web_identity_token", "web_identity_token_file")
