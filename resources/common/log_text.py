"""Turns what a program wrote for a terminal into plain text, for an attribute or a message."""

import re

_ESCAPE = r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])"
_CONTROL = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]"


def clean_log(text: str) -> str:
    """Remove colours and control characters. Of a line that was redrawn, as by a progress bar, keep the last form."""
    lines = re.sub(f"{_ESCAPE}|{_CONTROL}", "", text).split("\n")
    return "\n".join(map(_last_form, lines))


def _last_form(line: str) -> str:
    forms = line.split("\r")
    return next((each for each in reversed(forms) if each.strip()), forms[0])
