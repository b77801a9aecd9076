"""The binary's own Python and OpenSSL trust what Go and the clouds' CLIs do."""

import datetime
import ipaddress
import ssl

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.sandbox import web
from tests.sandbox.loopback import HOST

CALLS = """
import os
os.environ.update({env!r})
from resources.clients import trust
from resources.clients.aws import sdk
from resources.clients.http import Http
from resources.clients.kube.addresses import parse_address
from resources.clients.kube.transport import Transport
from resources.clients.tokens import TokenSession
url = {url!r}
for call in (
    lambda: Http(None).call("Calling", "GET", url).status,
    lambda: TokenSession().get(url).status_code,
    lambda: sdk.AwsHttp(trust.ca_bundle(), 10, 10).send(sdk.AwsHttp.request("GET", url))[0],
    lambda: Transport(parse_address(url, "It"), None, dict(), dict(), "").send("Calling", "GET", "/", []).status,
):
    try:
        print(call())
    except Exception as error:
        print("untrusted" if "verify failed" in str(error).lower() else repr(error))
import ssl, urllib3.util
assert urllib3.util.create_urllib3_context().verify_flags & ssl.VERIFY_X509_STRICT, "urllib3's default has changed"
"""


@pytest.fixture
def server(public_dir):
    """Its authority is like many a company's: no key usage, no key identifiers, and constraints not marked critical."""
    own, signer = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    start = datetime.datetime.now(datetime.UTC) - datetime.timedelta(hours=1)

    def issued(name, key, extension):
        names = (x509.Name.from_rfc4514_string(f"CN={each}") for each in ("authority", name))
        builder = x509.CertificateBuilder(*names, key.public_key(), 1, start, start + datetime.timedelta(days=1))
        return builder.add_extension(extension, critical=False).sign(signer, hashes.SHA256()).public_bytes(Encoding.PEM)

    (public_dir / "authorities").mkdir()
    authority = issued("authority", signer, x509.BasicConstraints(True, None))
    (public_dir / "authorities" / "private.pem").write_bytes(b"\xef\xbb\xbf" + authority.replace(b"\n", b"\r\n"))
    leaf = issued("server", own, x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(HOST))]))
    (public_dir / "pair").write_bytes(leaf + own.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(public_dir / "pair")
    with web.Server(lambda _: web.reply(200, {}), context) as started:
        yield started


@pytest.mark.parametrize(
    ("env", "outcome"),
    [
        ({"SSL_CERT_FILE": "authorities/private.pem"}, "200"),
        ({"SSL_CERT_DIR": "/absent:authorities"}, "200"),
        ({}, "untrusted"),
    ],
    ids=["file", "folder", "neither"],
)
def test_every_client_trusts_a_private_authority_only_once_it_is_named(run_inside, server, env, outcome):
    result = run_inside(CALLS.format(env=env, url=server.url))
    assert result.stdout.splitlines() == [outcome] * 4 and not result.returncode, result.stderr
