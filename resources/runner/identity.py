"""A new machine's id and SSH key."""

import os
import re
from typing import Any

from resources.runner.model import trimmed
from tfplugin import ProviderError

LONGEST_ID = "cml-q7w0e5r9t2y8u1i6o3p4asdfghjklzxcvbnm8k2d5v0h7x"
"""For measuring user data in a plan. It compresses no better than a real id."""
PREFIXES = ("cml-", "iterative-")
"""Of every id that this provider or the Go provider has made."""


def new_id(name: str | None, salt: str | None = None) -> str:
    """In the Go provider's format, whose last part lets `leo` tell an id from a name."""
    import hashlib

    def digits(data: bytes) -> str:
        number, text = int.from_bytes(hashlib.sha256(data).digest()), ""
        while number:
            number, digit = divmod(number, 36)
            text = "0123456789abcdefghijklmnopqrstuvwxyz"[digit] + text
        return text[:8]

    word = re.sub(r"[^a-z0-9]+", "-", trimmed(name).lower())[:28].strip("-") or digits(os.urandom(16))
    salt = salt or digits(os.urandom(16))
    return f"cml-{word}-{salt}-{digits((word + salt).encode())}"


def is_generated(machine_id: str) -> bool:
    """Such an id is never given twice."""
    return bool(re.fullmatch(r"cml-.+-[a-z0-9]{8}-[a-z0-9]{8}", machine_id))


def check_id(chosen: str) -> None:
    if not re.fullmatch(r"cml-[a-z0-9-]{0,45}[a-z0-9]", chosen):
        raise ProviderError(
            f"The id {chosen[:80]!r} is not `cml-` and up to 46 lower-case letters, digits and dashes.",
            "Correct it, or leave it out and set `name`.",
            at="id",
        )


def new_key() -> str:
    from cryptography.hazmat.primitives import serialization as formats
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    key = Ed25519PrivateKey.generate()
    return key.private_bytes(formats.Encoding.PEM, formats.PrivateFormat.OpenSSH, formats.NoEncryption()).decode()


def public_key(private: str, argument: str = "ssh_private") -> str:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization as formats

    text = "\n".join(filter(None, map(str.strip, trimmed(private).splitlines()))).encode() + b"\n"
    load: Any = formats.load_ssh_private_key if b"BEGIN OPENSSH" in text else formats.load_pem_private_key
    try:
        key = load(text, None, unsafe_skip_rsa_key_validation=True).public_key()  # it never signs here
        return str(key.public_bytes(formats.Encoding.OpenSSH, formats.PublicFormat.OpenSSH).decode())
    except (ValueError, TypeError, UnsupportedAlgorithm) as error:
        cause = "has a passphrase" if isinstance(error, TypeError) else "is not a private key in PEM or OpenSSH format"
        hint = "Give the text of an RSA or Ed25519 private key without a passphrase, or leave it out."
        raise ProviderError(f"{argument} {cause}.", hint, at=argument) from None
