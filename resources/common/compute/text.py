"""Normalises the text of a machine's arguments."""


def trimmed(text: str | None) -> str:
    """Return the text without surrounding white space or a byte-order mark, or "" for None."""
    return (text or "").strip().removeprefix("\ufeff").strip()
