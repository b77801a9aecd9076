"""The provider blocks."""

from tfplugin import Model, Problem, arg, at_most_one, block, matches, rule

_URL = matches(r"\s*((?i:https?)://[^\s/?#@]+[^\s?#]*)?\s*", "an address such as https://example.com/prod")
_HOST = matches(r"\s*(((?i:https?)://)?[^\s/?#@]+(/[^\s?#]*)?)?\s*", "an address such as https://example.com:6443")


def _pem(text: str) -> None:
    if text.strip() and "-----BEGIN " not in text:
        raise Problem("It is not PEM text.", "Use file(PATH) for a file, or base64decode(...) for encoded data.")


class NoSettings(Model):
    """Takes no arguments: each cloud's credentials come from the environment."""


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


class ExecPlugin(Model):
    command: str = arg("The program, by path or by name on `PATH`.")
    args: list[str] | None = arg("Its arguments.", default=None)
    env: dict[str, str] | None = arg("Variables to add to its environment.", default=None)
    api_version: str | None = arg(
        "The version of the credential that it prints. Default: `client.authentication.k8s.io/v1beta1`.", default=None
    )


class KubernetesSettings(Model):
    config_path: str | None = arg(
        "A kubeconfig file. Default: the files in `KUBECONFIG`, else `~/.kube/config`, else the pod's service account.",
        default=None,
    )
    config_context: str | None = arg("A context of the kubeconfig. Default: its current one.", default=None)
    host: str | None = arg(
        "The API server's address. With it, a kubeconfig is read only if `config_path` or `config_context` is set.",
        default=None,
        check=_HOST,
    )
    cluster_ca_certificate: str | None = arg(
        "The authority that signed the server's certificate, as PEM text.", default=None, check=_pem
    )
    tls_server_name: str | None = arg("The name to expect in the server's certificate.", default=None)
    insecure: bool | None = arg("Do not verify the server's certificate.", default=None)
    proxy_url: str | None = arg("An HTTP proxy. Default: the kubeconfig's, else `HTTPS_PROXY`.", default=None)
    token: str | None = arg("A bearer token.", default=None, sensitive=True)
    client_certificate: str | None = arg("A client certificate, as PEM text.", default=None, check=_pem)
    client_key: str | None = arg("The key of `client_certificate`.", default=None, sensitive=True, check=_pem)
    exec: ExecPlugin | None = block("A program that prints credentials, such as `aws eks get-token`.", default=None)

    @rule
    def whole_certificate(self) -> None:
        if bool(self.client_certificate) != bool(self.client_key):
            missing = "client_key" if self.client_certificate else "client_certificate"
            raise Problem("It is missing.", "Set both client_certificate and client_key, or neither.", at=missing)

    @rule
    def one_source_of_tokens(self) -> None:
        at_most_one(self, "token", "exec")

    @rule
    def one_trust(self) -> None:
        if self.insecure and self.cluster_ca_certificate:
            raise Problem("It cannot be true while cluster_ca_certificate is set.", "Remove one.", at="insecure")


class DefaultTags(Model):
    tags: dict[str, str] | None = arg("An object's own tag of the same key wins.", default=None)


class Settings(ParallelClusterSettings):
    """Every argument is optional, and an empty string counts as unset.

    An empty block works from the standard AWS environment (`AWS_ENDPOINT_URL` included) and the
    usual kubeconfig. Nothing is contacted until a resource needs it.
    """

    default_tags: DefaultTags | None = block("Tags for every Batch and EMR object.")
    kubernetes: KubernetesSettings | None = block("How to reach the Kubernetes cluster.")
