"""Keeps the secrets that this process has seen, and masks them in log lines and diagnostics."""

from tfplugin.base.values import Value

MIN_LENGTH = 6
"""Masking a shorter string would garble messages, and the masked spots would reveal it."""

_secrets: set[str] = set()


def register_secret(secret: Value) -> None:
    """Mask this string, or each string in this list or map, from now on."""
    if isinstance(secret, dict | list | tuple):
        for item in secret.values() if isinstance(secret, dict) else secret:
            register_secret(item)
    elif isinstance(secret, str) and len(text := secret.strip()) >= MIN_LENGTH:
        _secrets.update((text, repr(text)[1:-1], repr(secret[:80])[1:-1]))  # also in the forms that messages quote


def mask(text: str) -> str:
    for secret in sorted(_secrets.copy(), key=len, reverse=True):
        text = text.replace(secret, "(sensitive)")
    return text
