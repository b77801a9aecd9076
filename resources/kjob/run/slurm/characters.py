"""Finds look-alike characters that break a directive, such as the no-break spaces and dashes of a web page."""

import re
import unicodedata

from tfplugin import ProviderError

_INVISIBLE = "\u034f\u2800\u3164\ufe0e\ufe0f"
_NON_ASCII = re.compile(r"[^\x00-\x7f]")
_QUOTED_OR_COMMENT = re.compile(r"""\\.|"[^"]*"|'[^']*'|#.*""")


def find_lookalikes(lines: list[str]) -> dict[int, ProviderError]:
    """Return an error for each line whose look-alike character breaks a directive, or hides a later one."""
    found: dict[int, ProviderError] = {}
    hiding: dict[int, ProviderError] = {}
    for number, line in enumerate(lines, 1):
        plain_line = _NON_ASCII.sub(lambda each: _to_plain(each[0]), line).lstrip()
        if plain_line[:1] not in ("", "#"):
            break
        before, mark, after = line.partition("#")
        if plain_line.upper().startswith("#SBATCH"):
            found |= hiding | _first_lookalike(before + _QUOTED_OR_COMMENT.sub("", after if mark else ""), number)
            hiding = {}
        else:
            hiding = hiding or _first_lookalike(before, number)
    return found


def _first_lookalike(text: str, number: int) -> dict[int, ProviderError]:
    for each in _NON_ASCII.findall(text):
        if (plain := _to_plain(each)) != each:
            name = f"{unicodedata.name(each, 'a control character').lower()} (U+{ord(each):04X})"
            fix = {"": "Delete it", " ": "Replace it with a plain space"}.get(plain, f"Replace it with a plain {plain}")
            cause = f"Line {number}: the character {name} stops sbatch from reading a directive correctly."
            hint = f"{fix}. Text copied from a web page often has such characters."
            return {number: ProviderError(cause, hint, code="lookalike_character", at="script")}
    return {}


def _to_plain(character: str) -> str:
    """Return the ASCII character that this one resembles, "" if it is invisible, or else the character itself."""
    category = unicodedata.category(character)
    if category == "Cf" or character in _INVISIBLE:
        return ""
    if character.isspace():
        return " "
    if category == "Pd" or character == "\u2212":
        return "-"
    if category in ("Pi", "Pf") or character in "\u201a\u201e\u2032\u2033":
        return "'" if re.search("SINGLE|^PRIME", unicodedata.name(character, "")) else '"'
    plain = unicodedata.normalize("NFKC", character)
    return plain if plain in ("#", "=", ":", ",", '"', "'") else character
