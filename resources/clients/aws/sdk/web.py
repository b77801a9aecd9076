"""Sends, and optionally signs, HTTP requests for which botocore has no service model."""

from typing import Any

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import ReadOnlyCredentials
from botocore.httpsession import URLLib3Session
from botocore.utils import get_environ_proxies


class AwsHttp:
    """An HTTP client with the proxies and certificate authorities of the AWS clients."""

    def __init__(self, ca_bundle: str, connect_seconds: int, read_seconds: int) -> None:
        self._ca_bundle, self._timeout = ca_bundle, (connect_seconds, read_seconds)
        self._pools: dict[bool, URLLib3Session] = {}

    @staticmethod
    def request(method: str, url: str, json: bytes | None = None) -> AWSRequest:
        return AWSRequest(method, url, {"Content-Type": "application/json"} if json else {}, json)

    @staticmethod
    def sign(request: AWSRequest, keys: ReadOnlyCredentials, name: str, region: str) -> None:
        SigV4Auth(keys, name, region).add_auth(request)

    def send(self, request: AWSRequest) -> tuple[int, bytes, str | None]:
        """Return the response's status, body and Retry-After header."""
        proxies = get_environ_proxies(str(request.url))
        if (key := bool(proxies)) not in self._pools:
            options: dict[str, Any] = {"verify": self._ca_bundle, "timeout": self._timeout}
            options["proxies_config"] = {"proxy_ca_bundle": self._ca_bundle}  # avoids urllib3's strict X.509 checks
            self._pools[key] = URLLib3Session(proxies=proxies, max_pool_connections=32, **options)
        response = self._pools[key].send(request.prepare())
        return response.status_code, response.content, response.headers.get("Retry-After")
