"""Generates SSH keys, and derives the public half of a private key."""

from typing import Any

from resources.common.compute.text import trimmed
from tfplugin import ProviderError


def generate_private_key() -> str:
    """Return a new Ed25519 private key in OpenSSH format."""
    from cryptography.hazmat.primitives import serialization as formats
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    key = Ed25519PrivateKey.generate()
    return key.private_bytes(formats.Encoding.PEM, formats.PrivateFormat.OpenSSH, formats.NoEncryption()).decode()


def public_key(private: str, argument: str = "ssh_private") -> str:
    """Return the public key as one OpenSSH line. An error points at the attribute `argument`."""
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization as formats

    text = "\n".join(filter(None, map(str.strip, trimmed(private).splitlines()))).encode() + b"\n"
    load: Any = formats.load_ssh_private_key if b"BEGIN OPENSSH" in text else formats.load_pem_private_key
    try:
        key = load(text, None, unsafe_skip_rsa_key_validation=True).public_key()  # the key never signs here
        return str(key.public_bytes(formats.Encoding.OpenSSH, formats.PublicFormat.OpenSSH).decode())
    except (ValueError, TypeError, UnsupportedAlgorithm) as error:
        cause = "has a passphrase" if isinstance(error, TypeError) else "is not a private key in PEM or OpenSSH format"
        hint = "Give the text of an RSA or Ed25519 private key without a passphrase, or leave it out."
        raise ProviderError(f"{argument} {cause}.", hint, code="invalid_ssh_key", at=argument) from None
