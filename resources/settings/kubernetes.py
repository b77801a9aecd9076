"""The provider's `kubernetes` block."""

import re

from tfplugin import Model, ProviderError, arg, at_most_one, block, both_or_neither, config_validator, matches

_HOST = matches(r"\s*(((?i:https?)://)?[^\s/?#@]+(/[^\s?#]*)?)?\s*", "an address such as https://example.com:6443")


def _pem(text: str) -> None:
    if text.strip() and "-----BEGIN " not in text:
        hint = "Use file(PATH) for a file, or base64decode(...) for encoded data."
        raise ProviderError("It is not PEM text.", hint, code="invalid_pem")


def _proxy(text: str) -> None:
    """Validate a proxy's URL. The error does not quote it, because it may hold a password."""
    if not re.fullmatch(r"(((?i:https?|socks5h?)://)?([^\s/?#]*@)?[^\s/?#@]+(/(?!/)[^\s@]*)?)?", text.strip()):
        raise ProviderError(
            "It is not a proxy's address.",
            "Write SCHEME://HOST:PORT, with http, https or socks5. Percent-encode any password in it.",
            code="invalid_address",
        )


class ExecPlugin(Model):
    command: str = arg("The program, by path or by name on `PATH`.")
    args: list[str] | None = arg("Its arguments.", default=None)
    env: dict[str, str] | None = arg("Variables to add to its environment.", default=None)
    api_version: str | None = arg(
        "The version of the credential that it prints. Default: `client.authentication.k8s.io/v1beta1`.", default=None
    )


class KubernetesSettings(Model):
    config_path: str | None = arg(
        "A kubeconfig file. Default: the files in `KUBECONFIG`, else the cluster of the `KUBE_*` variables, "
        "else `~/.kube/config`, else the pod's service account.",
        default=None,
    )
    config_paths: list[str] | None = arg("Several kubeconfig files, merged as those in `KUBECONFIG` are.", default=None)
    config_context: str | None = arg("A context of the kubeconfig. Default: its current one.", default=None)
    config_context_cluster: str | None = arg("A cluster of the kubeconfig. Default: the context's.", default=None)
    config_context_auth_info: str | None = arg("A user of the kubeconfig. Default: the context's.", default=None)
    host: str | None = arg(
        "The API server's address. With it, a kubeconfig is read only if one of the `config_` arguments is set.",
        default=None,
        validator=_HOST,
    )
    cluster_ca_certificate: str | None = arg(
        "The authority that signed the server's certificate, as PEM text.", default=None, validator=_pem
    )
    tls_server_name: str | None = arg("The name to expect in the server's certificate.", default=None)
    insecure: bool | None = arg("Do not verify the server's certificate.", default=None)
    proxy_url: str | None = arg(
        "An `http`, `https` or `socks5` proxy, with any password. Default: the kubeconfig's, else `HTTPS_PROXY`.",
        default=None,
        validator=_proxy,
    )
    token: str | None = arg("A bearer token.", default=None, sensitive=True)
    username: str | None = arg("A name for HTTP basic authentication.", default=None)
    password: str | None = arg("The password of `username`.", default=None, sensitive=True)
    client_certificate: str | None = arg("A client certificate, as PEM text.", default=None, validator=_pem)
    client_key: str | None = arg("The key of `client_certificate`.", default=None, sensitive=True, validator=_pem)
    exec: ExecPlugin | None = block("A program that prints credentials, such as `aws eks get-token`.", default=None)

    @config_validator
    def validate_client_certificate(self) -> None:
        both_or_neither(self, "client_certificate", "client_key")

    @config_validator
    def validate_single_credential(self) -> None:
        at_most_one(self, "token", "exec", "username")
        at_most_one(self, "token", "exec", "password")

    @config_validator
    def validate_config_paths(self) -> None:
        at_most_one(self, "config_path", "config_paths")

    @config_validator
    def validate_tls(self) -> None:
        if self.insecure and self.cluster_ca_certificate:
            summary = "It cannot be true while cluster_ca_certificate is set."
            raise ProviderError(summary, "Remove one.", code="conflicting_arguments", at="insecure")
