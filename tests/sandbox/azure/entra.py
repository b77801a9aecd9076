"""Whatever gives out tokens for Azure: Entra, GitHub's and Azure DevOps' OIDC, and the caller's managed identity."""

import datetime
import functools
import secrets
import urllib.parse

import jwt
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, pkcs12

from tests.sandbox.fakecloud import CALLER
from tests.sandbox.web import reply

TENANT, CLIENT, OTHER_CLIENT, CONNECTION = (f"{digit * 8}-0000-0000-0000-000000000000" for digit in "2345")
SECRET, OTHER_SECRET, JOB_TOKEN = "sandbox+client&secret~", "sandbox-other-secret", "sandbox-job-token"
AUDIENCE = "api://AzureADTokenExchange"


class Entra:
    """`grants` lists the client and the kind of proof of each token. An ID token is good for one exchange."""

    def __init__(self, cloud):
        self._cloud, self.grants, self._id_tokens = cloud, [], {}

    def id_token(self, audience=AUDIENCE):
        token = f"sandbox-id-token-{secrets.token_hex(8)}"
        self._id_tokens[token] = audience
        return token

    def pkcs12(self, password):
        return pkcs12.serialize_key_and_certificates(b"", *_keys(), None, BestAvailableEncryption(password.encode()))

    def way(self, request):
        """What answers the request, if it is one for a token."""
        if request.path.startswith(f"/{TENANT}/"):
            return self._entra
        ways = {"/github": self._github, "/devops": self._devops, "/metadata/identity/oauth2/token": self._identity}
        return ways.get(request.path)

    def _entra(self, request):
        base = f"{self._cloud.login}/{TENANT}"
        if request.path.endswith("/v2.0/.well-known/openid-configuration"):
            endpoints = {f"{name}_endpoint": f"{base}/oauth2/v2.0/{name}" for name in ("authorization", "token")}
            return reply(200, endpoints | {"issuer": f"{base}/v2.0"})
        form = dict(urllib.parse.parse_qsl(request.body.decode()))
        assert request.path.endswith("/oauth2/v2.0/token")
        assert (form["grant_type"], form["scope"]) == ("client_credentials", f"{self._cloud.url}/.default")
        client, assertion = form["client_id"], form.get("client_assertion")
        if assertion is None:
            if form["client_secret"] != {CLIENT: SECRET, OTHER_CLIENT: OTHER_SECRET}.get(client):
                return _refusal("AADSTS7000215: Invalid client secret.")
            return self._grant(client, "secret")
        assert form["client_assertion_type"] == "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
        if assertion.count(".") == 2:
            jwt.decode(assertion, _keys()[0].public_key(), ["RS256", "PS256"], audience=f"{base}/oauth2/v2.0/token")
            return self._grant(client, "certificate")
        if self._id_tokens.pop(assertion, None) != AUDIENCE:
            return _refusal(f"AADSTS700213: No matching federated identity record found for {assertion}.")
        return self._grant(client, "federation")

    def _github(self, request):
        assert request.method == "GET" and request.query["api-version"] == ["2.0"]
        if request.headers["Authorization"] != f"Bearer {JOB_TOKEN}":
            return reply(401, {"message": "Bad credentials"})
        [audience] = request.query.get("audience", ["the repository's owner"])
        return reply(200, {"value": self.id_token(audience)})

    def _devops(self, request):
        assert request.method == "POST" and request.headers["Authorization"] == f"Bearer {JOB_TOKEN}"
        assert request.query == {"api-version": ["7.1"], "serviceConnectionId": [CONNECTION]}
        return reply(200, {"oidcToken": self.id_token()})

    def _identity(self, request):
        assert request.headers["Metadata"] == "true" and request.query["resource"] == [self._cloud.url]
        if request.query.get("client_id", [CLIENT]) != [CLIENT]:
            return reply(400, {"error": "invalid_request", "error_description": "Identity not found"})
        return self._grant(request.query.get("client_id", ["system"])[0], "managed")

    def _grant(self, client, proof):
        def answer():
            self.grants.append((client, proof))
            return reply(200, self._cloud.issue(CALLER))

        return self._cloud.perform("token", answer)


def _refusal(message):
    return reply(401, {"error": "invalid_client", "error_description": message})


@functools.cache
def _keys():
    key, now = rsa.generate_private_key(65537, 2048), datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "client")])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + datetime.timedelta(days=1))
    return key, builder.sign(key, hashes.SHA256())
