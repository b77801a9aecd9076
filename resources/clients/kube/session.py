"""The kubernetes client's credentials and connection pool. Importing this module loads the SDK."""

import base64
import datetime
import ssl
import tempfile
from typing import Any

import urllib3
from kubernetes.client.configuration import Configuration
from kubernetes.client.exceptions import ApiException
from kubernetes.client.rest import RESTClientObject
from kubernetes.config.config_exception import ConfigException
from kubernetes.config.kube_config import KubeConfigLoader

from resources import __version__
from resources.clients.kube import plugin as exec_plugin
from resources.clients.kube.config import Target
from tfplugin import Problem, SignInFailed, Transient, Unsure, hide

CONNECT_SECONDS, READ_SECONDS = 5, 30
_CURE = "Check the kubeconfig, or the provider's `kubernetes` block."


class Session:
    """One set of credentials. The owner makes a new one when these expire or are refused."""

    def __init__(self, target: Target) -> None:
        if "server" not in target.cluster:
            raise Problem("The Kubernetes cluster has no address.", _CURE)
        self._expiry: datetime.datetime | None = None
        config = Configuration(retries=False)
        try:
            # The client writes keys to files that only a normal exit removes, and a provider has none.
            with tempfile.TemporaryDirectory() as folder:
                document = _kubeconfig(target.cluster, self._user(target))
                loader: Any = KubeConfigLoader
                loader(document, temp_file_path=folder).load_and_set(config)
                tls = _tls(config)
        except (ConfigException, OSError, ValueError, TypeError, LookupError) as error:
            raise SignInFailed(f"Cannot load the Kubernetes credentials: {error}", _CURE) from error
        self.host: str = config.host
        self._headers = {"Accept": "application/json, */*", "User-Agent": f"muster/{__version__}"}
        if authorization := config.api_key.get("BearerToken", "").strip():
            hide(authorization.partition(" ")[2])
            self._headers["Authorization"] = authorization
        if "as" in target.user:
            self._headers["Impersonate-User"] = str(target.user["as"])
        config.ssl_ca_cert = config.cert_file = config.key_file = None
        config.connection_pool_maxsize = 64
        self._rest: Any = RESTClientObject(config)
        self._rest.pool_manager.connection_pool_kw["ssl_context"] = tls

    @property
    def expired(self) -> bool:
        soon = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=10)
        return self._expiry is not None and self._expiry <= soon

    def send(self, doing: str, method: str, target: str, body: object) -> tuple[int, bytes, str | None]:
        """The status, the body and the header Retry-After."""
        content = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers, silence = self._headers | {"Content-Type": content}, f"{doing} failed: no answer from {self.host}"
        try:
            answer = self._rest.request(
                method, self.host + target, headers, body, _request_timeout=(CONNECT_SECONDS, READ_SECONDS)
            )
            return answer.status, answer.read(), answer.response.headers.get("Retry-After")
        except ApiException as error:  # how the client reports a failure of TLS
            cause = str(error.reason).splitlines()[-1]
            if any(word in cause for word in ("CERTIFICATE", "WRONG_VERSION", "UNKNOWN_CA", "match")):
                raise Problem(f"No trusted connection to Kubernetes at {self.host}: {cause}", _CURE) from error
            raise Unsure(f"{silence}: {cause}") from error
        except urllib3.exceptions.ConnectTimeoutError as error:  # a refusal and an unknown name, too
            raise Transient(f"{silence}: {error.__cause__ or error}") from error
        except ValueError as error:
            raise Problem(f"Cannot call Kubernetes at {self.host}: {error}", _CURE) from error
        except urllib3.exceptions.HTTPError as error:
            raise Unsure(f"{silence}: {error}") from error

    def _user(self, target: Target) -> dict[str, Any]:
        """The user, with the result of its exec plugin. The client would go on anonymously if that failed."""
        user = dict(target.user)
        if (plugin := user.pop("exec", None)) is None or "token" in user:
            return user
        status = exec_plugin.credential(plugin, target.cluster)
        if expiry := status.get("expirationTimestamp"):
            self._expiry = datetime.datetime.fromisoformat(expiry).astimezone()
        for key, name in (("clientCertificateData", "client-certificate-data"), ("clientKeyData", "client-key-data")):
            if status.get(key):
                user[name] = base64.b64encode(status[key].encode()).decode()
        return user | ({"token": status["token"]} if status.get("token") else {})


def _kubeconfig(cluster: dict[str, Any], user: dict[str, Any]) -> dict[str, Any]:
    scheme, _, rest = str(cluster["server"]).rpartition("://")
    return {
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": cluster | {"server": f"{scheme.lower() or 'https'}://{rest}"}}],
        "users": [{"name": "it", "user": user}],
    }


def _tls(config: Any) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=config.ssl_ca_cert)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # older clusters' authorities lack extensions that it wants
    if not config.verify_ssl:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if config.cert_file:
        context.load_cert_chain(config.cert_file, config.key_file, password="")
    return context
