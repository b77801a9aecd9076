"""The secrets that this process has seen, so that no log line or diagnostic repeats one."""

from tfplugin.base.values import Value

MIN_LENGTH = 6
"""Masking shorter text would garble messages and, by where it falls, give the text away."""

_secrets: set[str] = set()


def register_secret(secret: Value) -> None:
    """Mask this text, or each text in this list or map, from now on."""
    if isinstance(secret, dict | list | tuple):
        for item in secret.values() if isinstance(secret, dict) else secret:
            register_secret(item)
    elif isinstance(secret, str) and len(text := secret.strip()) >= MIN_LENGTH:
        _secrets.update((text, repr(text)[1:-1], repr(secret[:80])[1:-1]))  # as messages quote it, too


def mask(text: str) -> str:
    for secret in sorted(_secrets.copy(), key=len, reverse=True):
        text = text.replace(secret, "(sensitive)")
    return text
