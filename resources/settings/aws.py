"""The provider's arguments for AWS."""

from tfplugin import Model, Problem, arg, matches, rule

_URL = matches(r"\s*((?i:https?)://[^\s/?#@]+[^\s?#]*)?\s*", "an address such as https://example.com/prod")


class ParallelClusterSettings(Model):
    """Where the ParallelCluster API is, and who calls it. An empty string counts as unset."""

    region: str | None = arg(
        "The AWS region of the ParallelCluster API, and of Batch and EMR objects that name none. "
        "Default: `AWS_REGION`, `AWS_DEFAULT_REGION` or the profile's.",
        default=None,
    )
    profile: str | None = arg("A profile of the shared AWS configuration.", default=None)
    aws_key: str | None = arg("An access key id. Default: the standard AWS credential chain.", default=None)
    aws_secret: str | None = arg("The secret of `aws_key`.", default=None, sensitive=True)
    role_arn: str | None = arg(
        "A role to assume for every AWS call except finding the ParallelCluster API.", default=None
    )
    use_user_role: bool | None = arg("Call the ParallelCluster API as the user role of its stack.", default=None)
    endpoint: str | None = arg("The ParallelCluster API's address. Default: look it up.", default=None, check=_URL)
    api_stack_name: str | None = arg("The CloudFormation stack that holds the ParallelCluster API.", default=None)
    api_name: str | None = arg(
        "The name of the ParallelCluster API in API Gateway. Default: `ParallelCluster`.", default=None
    )
    pcluster_cli: str | None = arg(
        "A `pcluster` executable, by path or by name on `PATH`, to run instead of calling an API.", default=None
    )

    @rule
    def one_role(self) -> None:
        if self.use_user_role and self.role_arn:
            raise Problem("It cannot be set while use_user_role is true.", "Remove one of them.", at="role_arn")

    @rule
    def whole_key(self) -> None:
        if bool(self.aws_key) != bool(self.aws_secret):
            missing = "aws_secret" if self.aws_key else "aws_key"
            raise Problem("It is missing.", "Set both aws_key and aws_secret, or neither.", at=missing)

    @rule
    def one_transport(self) -> None:
        for name in ("endpoint", "api_stack_name", "api_name", "use_user_role"):
            if self.pcluster_cli and getattr(self, name):
                raise Problem("With pcluster_cli no API is called.", f"Remove {name} or pcluster_cli.", at=name)


class DefaultTags(Model):
    tags: dict[str, str] | None = arg("An object's own tag of the same key wins.", default=None)
