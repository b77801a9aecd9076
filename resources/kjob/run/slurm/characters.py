"""Characters that web pages and word processors put in place of plain ones, and that spoil a directive."""

import re
import unicodedata

from tfplugin import ProviderError

_INVISIBLE = "\u034f\u2800\u3164\ufe0e\ufe0f"
_SUSPECT = re.compile(r"[^\x00-\x7f]")
_QUOTED_OR_COMMENT = re.compile(r"""\\.|"[^"]*"|'[^']*'|#.*""")


def problems(lines: list[str]) -> dict[int, ProviderError]:
    """By line: each directive that has such a character, and each line that has one and so hides a later directive."""
    found: dict[int, ProviderError] = {}
    hiding: dict[int, ProviderError] = {}
    for number, line in enumerate(lines, 1):
        meant = _SUSPECT.sub(lambda each: _meant(each[0]), line).lstrip()
        if meant[:1] not in ("", "#"):
            break
        before, mark, after = line.partition("#")
        if meant.upper().startswith("#SBATCH"):
            found |= hiding | _first(before + _QUOTED_OR_COMMENT.sub("", after if mark else ""), number)
            hiding = {}
        else:
            hiding = hiding or _first(before, number)
    return found


def _first(text: str, number: int) -> dict[int, ProviderError]:
    for each in _SUSPECT.findall(text):
        if (plain := _meant(each)) != each:
            name = f"{unicodedata.name(each, 'a control character').lower()} (U+{ord(each):04X})"
            fix = {"": "Delete it", " ": "Replace it by a plain space"}.get(plain, f"Replace it by a plain {plain}")
            cause = f"Line {number}: the character {name} keeps a directive from being read as it looks."
            return {number: ProviderError(cause, f"{fix}. Text copied from a web page often has these.", at="script")}
    return {}


def _meant(character: str) -> str:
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
