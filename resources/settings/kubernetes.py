"""The provider's `kubernetes` block."""

from tfplugin import Model, Problem, arg, at_most_one, block, matches, rule

_HOST = matches(r"\s*(((?i:https?)://)?[^\s/?#@]+(/[^\s?#]*)?)?\s*", "an address such as https://example.com:6443")


def _pem(text: str) -> None:
    if text.strip() and "-----BEGIN " not in text:
        raise Problem("It is not PEM text.", "Use file(PATH) for a file, or base64decode(...) for encoded data.")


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
