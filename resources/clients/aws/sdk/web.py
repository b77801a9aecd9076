"""Requests that belong to no model of botocore's."""

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import ReadOnlyCredentials
from botocore.httpsession import URLLib3Session
from botocore.utils import get_environ_proxies


class Web:
    """With the proxies that AWS clients use."""

    def __init__(self, authorities: str, connect_seconds: int, read_seconds: int) -> None:
        self._options: dict[str, object] = {"verify": authorities, "timeout": (connect_seconds, read_seconds)}
        self._pools: dict[bool, URLLib3Session] = {}

    @staticmethod
    def request(method: str, url: str, json: bytes | None = None) -> AWSRequest:
        return AWSRequest(method, url, {"Content-Type": "application/json"} if json else {}, json)

    @staticmethod
    def sign(request: AWSRequest, keys: ReadOnlyCredentials, name: str, region: str) -> None:
        SigV4Auth(keys, name, region).add_auth(request)

    def send(self, request: AWSRequest) -> tuple[int, bytes, str | None]:
        """The status, the body and the header Retry-After."""
        proxies = get_environ_proxies(str(request.url))
        if (key := bool(proxies)) not in self._pools:
            self._pools[key] = URLLib3Session(proxies=proxies, max_pool_connections=32, **self._options)  # type: ignore[arg-type]
        response = self._pools[key].send(request.prepare())
        return response.status_code, response.content, response.headers.get("Retry-After")
