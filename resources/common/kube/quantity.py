"""Parses, compares and formats Kubernetes quantities, such as `500m` and `4Gi`."""

import math
import re
from decimal import Decimal

from tfplugin import ProviderError

_FORM = r"([+-]?(?:\d{1,30}(?:\.\d{0,30})?|\.\d{1,30}))(?:([KMGTPE])i|([numkMGTPE])|[eE]([+-]?\d{1,2}))?"
_BINARY = "KMGTPE"
_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}


def parse(text: str) -> Decimal:
    """Return the value, rounded up to a billionth as the server does. This also works as a `validator`."""
    if not (found := re.fullmatch(_FORM, text.strip(), re.ASCII)):
        hint = "Use a form such as 2, 500m, 4G or 4Gi."
        raise ProviderError(f"{text[:80]!r} is not a Kubernetes quantity.", hint, code="invalid_quantity")
    digits, binary, decimal, exponent = found.groups()
    top, bottom = Decimal(f"{digits}e{int(exponent or _DECIMAL[decimal or '']) + 9}").as_integer_ratio()
    top *= 1024 ** (_BINARY.index(binary) + 1) if binary else 1
    return Decimal(f"{('-' if top < 0 else '')}{-(-abs(top) // bottom)}e-9")


def same(first: str, second: str) -> bool:
    return parse(first) == parse(second)


def is_binary(text: str) -> bool:
    return text.strip().endswith("i")


def show(value: Decimal | int, *, binary: bool = False) -> str:
    """Format a value as the server does: a whole number with the largest suffix that fits, such as Gi if `binary`."""
    if not value:
        return "0"
    if binary and value == int(value) and abs(int(value)) >= 1024:
        power = max(each for each in range(7) if int(value) % 1024**each == 0)
        return f"{int(value) // 1024**power}{f'{_BINARY[power - 1]}i' if power else ''}"
    billionths = math.ceil(Decimal(value).scaleb(9))
    suffix = max((each for each, power in _DECIMAL.items() if billionths % 10 ** (power + 9) == 0), key=_power)
    return f"{billionths // 10 ** (_power(suffix) + 9)}{suffix}"


def _power(suffix: str) -> int:
    return _DECIMAL[suffix]
