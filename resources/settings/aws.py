"""The provider's arguments for AWS."""

from resources.settings.aws_roles import AssumeRole, WebIdentity
from resources.settings.clusters import ClusterDefaults
from tfplugin import Model, ProviderError, arg, between, block, both_or_neither, config_validator, each, matches

_URL = matches(r"\s*((?i:https?)://[^\s/?#@]+[^\s?#]*)?\s*", "an address such as https://example.com/prod")
_ACCOUNTS = each(matches(r"\s*\d{12}\s*", 'twelve digits in quotes, such as "012345678901"'))


class ParallelClusterSettings(Model):
    """Its block says where the ParallelCluster API is, and who calls it. An empty string counts as unset."""

    region: str | None = arg(
        "The AWS region of the ParallelCluster API, and of Batch and EMR objects and new machines that name none. "
        "Default: `AWS_REGION`, `AWS_DEFAULT_REGION`, the profile's, or on EC2 the instance's.",
        default=None,
    )
    profile: str | None = arg("A profile of the shared AWS configuration.", default=None)
    shared_config_files: list[str] | None = arg(
        "AWS config files; a later one wins. Default: `AWS_CONFIG_FILE`, else `~/.aws/config`.", default=None
    )
    shared_credentials_files: list[str] | None = arg(
        "AWS credentials files; a later one wins. Default: `AWS_SHARED_CREDENTIALS_FILE`, else `~/.aws/credentials`.",
        default=None,
    )
    access_key: str | None = arg("An access key id. Default: the standard AWS credential chain.", default=None)
    secret_key: str | None = arg("The secret of `access_key`.", default=None, sensitive=True)
    token: str | None = arg("The session token of temporary keys.", default=None, sensitive=True)
    aws_key: str | None = arg("`access_key`, as aws-tf/aws-parallelcluster spells it.", default=None)
    aws_secret: str | None = arg("The secret of `aws_key`.", default=None, sensitive=True)
    assume_role_with_web_identity: WebIdentity | None = block(
        "Sign in with an OIDC token, in the place of any other credentials. "
        "`AWS_ROLE_ARN` and `AWS_ROLE_SESSION_NAME` fill what it leaves out."
    )
    assume_role: list[AssumeRole] = block("A role for every AWS call. Each further block is assumed from the last.")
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
        "How often an AWS call is repeated after throttling or a passing failure. Default: for 30 seconds, and "
        "while throttled until the timeout. An operation that has changed something gets at least the default.",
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
        "Settings for each cluster that does not set them itself, such as a module's."
    )

    @config_validator
    def one_role(self) -> None:
        if self.use_user_role and self.role_arn:
            raise ProviderError("It cannot be set while use_user_role is true.", "Remove one of them.", at="role_arn")

    @config_validator
    def whole_key(self) -> None:
        both_or_neither(self, "aws_key", "aws_secret")
        both_or_neither(self, "access_key", "secret_key")

    @config_validator
    def one_key(self) -> None:
        if self.aws_key and self.access_key:
            raise ProviderError("It is another spelling of access_key.", "Remove one pair of keys.", at="aws_key")
        if self.token and not (self.aws_key or self.access_key):
            raise ProviderError("It has no keys.", "Set access_key and secret_key too, or remove it.", at="token")

    @config_validator
    def whole_chain(self) -> None:
        """As in hashicorp/aws, a single block without a role counts as none."""
        for index, step in enumerate(self.assume_role):
            if len(self.assume_role) > 1 and not (step.role_arn or "").strip():
                hint = "Give each block of a chain its role."
                raise ProviderError("It is missing.", hint, at=("assume_role", index, "role_arn"))

    @config_validator
    def one_list_of_accounts(self) -> None:
        if self.allowed_account_ids and self.forbidden_account_ids:
            summary = "It cannot be set together with allowed_account_ids."
            raise ProviderError(summary, "Remove one of them.", at="forbidden_account_ids")

    @config_validator
    def one_transport(self) -> None:
        for name in ("endpoint", "api_stack_name", "api_name", "use_user_role"):
            if self.pcluster_cli and getattr(self, name):
                raise ProviderError("With pcluster_cli no API is called.", f"Remove {name} or pcluster_cli.", at=name)


class DefaultTags(Model):
    tags: dict[str, str] | None = arg("The tags. An object's own tag of the same key wins.", default=None)


class IgnoreTags(Model):
    keys: set[str] | None = arg("Tag keys to ignore. Those in `TF_AWS_IGNORE_TAGS_KEYS` are added.", default=None)
    key_prefixes: set[str] | None = arg(
        "Beginnings of tag keys to ignore. Those in `TF_AWS_IGNORE_TAGS_KEY_PREFIXES` are added.", default=None
    )
