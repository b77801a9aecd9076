"""One certificate for every fake that must speak https, since a process has one REQUESTS_CA_BUNDLE."""

import datetime
import ipaddress
import ssl

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.sandbox.loopback import HOST

NAME = "service.sandbox.test"
"""For a test that has an /etc/hosts of its own."""


class Certificate:
    def __init__(self, sandbox, age=datetime.timedelta(hours=1)):
        key = ec.generate_private_key(ec.SECP256R1())
        name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "muster sandbox")])
        start = datetime.datetime.now(datetime.UTC) - age
        hosts = x509.SubjectAlternativeName(
            [x509.IPAddress(ipaddress.ip_address(HOST)), *map(x509.DNSName, ("localhost", NAME))]
        )
        builder = x509.CertificateBuilder(name, name, key.public_key(), 1, start, start + datetime.timedelta(days=30))
        certificate = builder.add_extension(hosts, critical=False).sign(key, hashes.SHA256())
        self.path, key_path = sandbox.dir / "sandbox.crt", sandbox.dir / "sandbox.key"
        self.path.write_bytes(certificate.public_bytes(Encoding.PEM))
        key_path.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.load_cert_chain(self.path, key_path)
        self.env = {"REQUESTS_CA_BUNDLE": str(self.path)}
