"""The provider's arguments for AWS."""

from resources.settings.aws_roles import AssumeRole, WebIdentity
from resources.settings.clusters import ClusterDefaults
from tfplugin import Model, ProviderError, arg, between, block, both_or_neither, config_validator, each, matches

_URL = matches(r"\s*((?i:https?)://[^\s/?#@]+[^\s?#]*)?\s*", "an address such as https://example.com/prod")
_ACCOUNTS = each(matches(r"\s*\d{12}\s*", 'twelve digits in quotes, such as "012345678901"'))


class ParallelClusterSettings(Model):
    """The provider block says where the ParallelCluster API is, and who calls it. An empty string counts as unset."""

    region: str | None = arg(
        "The AWS region of the ParallelCluster API, and the default for Batch and EMR objects and new machines. "
        "Default: `AWS_REGION`, `AWS_DEFAULT_REGION`, the profile's region, or on EC2 the instance's region.",
        default=None,
    )
    profile: str | None = arg("A profile of the shared AWS configuration.", default=None)
    shared_config_files: list[str] | None = arg(
        "AWS config files. A later file overrides an earlier one. Default: `AWS_CONFIG_FILE`, else `~/.aws/config`.",
        default=None,
    )
    shared_credentials_files: list[str] | None = arg(
        "AWS credentials files. A later file overrides an earlier one. "
        "Default: `AWS_SHARED_CREDENTIALS_FILE`, else `~/.aws/credentials`.",
        default=None,
    )
    access_key: str | None = arg("An access key id. Default: the standard AWS credential chain.", default=None)
    secret_key: str | None = arg("The secret of `access_key`.", default=None, sensitive=True)
    token: str | None = arg("The session token of temporary keys.", default=None, sensitive=True)
    aws_key: str | None = arg("Another name for `access_key`, as in aws-tf/aws-parallelcluster.", default=None)
    aws_secret: str | None = arg("The secret of `aws_key`.", default=None, sensitive=True)
    assume_role_with_web_identity: WebIdentity | None = block(
        "Sign in with an OIDC token instead of any other credentials. "
        "`role_arn` and `session_name` default to `AWS_ROLE_ARN` and `AWS_ROLE_SESSION_NAME`."
    )
    assume_role: list[AssumeRole] = block(
        "A role to assume for every AWS call. With several blocks, each role is assumed from the one before."
    )
    role_arn: str | None = arg(
        "A role to assume, after any `assume_role`, for every AWS call except finding the ParallelCluster API.",
        default=None,
    )
    allowed_account_ids: set[str] | None = arg(
        "Refuse the credentials of any other AWS account.", default=None, validator=_ACCOUNTS
    )
    forbidden_account_ids: set[str] | None = arg(
        "Refuse the credentials of these AWS accounts.", default=None, validator=_ACCOUNTS
    )
    max_retries: int | None = arg(
        "How many times to retry an AWS call after throttling or a temporary failure. By default a failure is retried "
        "for 30 seconds, and throttling until the timeout. Once an operation has changed something, it retries for "
        "at least that long.",
        default=None,
        validator=between(0),
    )
    use_user_role: bool | None = arg("Call the ParallelCluster API as the user role of its stack.", default=None)
    endpoint: str | None = arg(
        "The ParallelCluster API's address. Default: it is looked up by `api_stack_name` or `api_name`.",
        default=None,
        validator=_URL,
    )
    api_stack_name: str | None = arg("The CloudFormation stack that holds the ParallelCluster API.", default=None)
    api_name: str | None = arg(
        "The name of the ParallelCluster API in API Gateway. Default: `ParallelCluster`.", default=None
    )
    pcluster_cli: str | None = arg(
        "A `pcluster` executable, by path or by name on `PATH`, to run instead of calling an API.", default=None
    )
    cluster_defaults: ClusterDefaults | None = block(
        "Defaults for the clusters that do not set these arguments themselves, such as those inside a module."
    )

    @config_validator
    def validate_single_role(self) -> None:
        if self.use_user_role and self.role_arn:
            summary = "It cannot be set while use_user_role is true."
            raise ProviderError(summary, "Remove one of them.", code="conflicting_arguments", at="role_arn")

    @config_validator
    def validate_key_pairs(self) -> None:
        both_or_neither(self, "aws_key", "aws_secret")
        both_or_neither(self, "access_key", "secret_key")

    @config_validator
    def validate_single_key(self) -> None:
        if self.aws_key and self.access_key:
            summary = "It is another name for access_key, which is also set."
            raise ProviderError(summary, "Remove one pair of keys.", code="conflicting_arguments", at="aws_key")
        if self.token and not (self.aws_key or self.access_key):
            hint = "Set access_key and secret_key too, or remove it."
            raise ProviderError("A session token needs its keys.", hint, code="token_without_keys", at="token")

    @config_validator
    def validate_role_chain(self) -> None:
        """Require a role in each block of a chain. As in hashicorp/aws, a single block without one is ignored."""
        for index, step in enumerate(self.assume_role):
            if len(self.assume_role) > 1 and not (step.role_arn or "").strip():
                hint = "With several assume_role blocks, give each a role_arn."
                raise ProviderError("It is missing.", hint, code="no_role_arn", at=("assume_role", index, "role_arn"))

    @config_validator
    def validate_account_lists(self) -> None:
        if self.allowed_account_ids and self.forbidden_account_ids:
            summary = "It cannot be set together with allowed_account_ids."
            raise ProviderError(
                summary, "Remove one of them.", code="conflicting_arguments", at="forbidden_account_ids"
            )

    @config_validator
    def validate_single_transport(self) -> None:
        for name in ("endpoint", "api_stack_name", "api_name", "use_user_role"):
            if self.pcluster_cli and getattr(self, name):
                hint = f"Remove {name} or pcluster_cli."
                raise ProviderError("With pcluster_cli no API is called.", hint, code="conflicting_arguments", at=name)


class DefaultTags(Model):
    tags: dict[str, str] | None = arg("The tags. An object's own tag overrides one with the same key.", default=None)


class IgnoreTags(Model):
    keys: set[str] | None = arg("Tag keys to ignore. Those in `TF_AWS_IGNORE_TAGS_KEYS` are added.", default=None)
    key_prefixes: set[str] | None = arg(
        "Prefixes of tag keys to ignore. Those in `TF_AWS_IGNORE_TAGS_KEY_PREFIXES` are added.", default=None
    )
