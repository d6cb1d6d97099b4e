"""What an unquoted YAML scalar means to kubectl and to the API server.

They follow neither YAML 1.1 nor 1.2: `y` is true, `0o17` and `017` are octal, `08` is 8, and dates
and `1:30` are text. The tests compare these rules with the real kubectl.
"""

import math
import re
import struct
from decimal import Decimal
from typing import Final

Scalar = str | int | float | bool | None


def _spellings(value: Scalar, *words: str) -> dict[str, Scalar]:
    return {it: value for word in words for it in (word, word.title(), word.upper())}


_WORDS: Final = {
    **_spellings(True, "y", "yes", "true", "on"),
    **_spellings(False, "n", "no", "false", "off"),
    **_spellings(None, "", "~", "null"),
    **_spellings(math.inf, ".inf", "+.inf"),
    **_spellings(-math.inf, "-.inf"),
    **dict.fromkeys((".nan", ".NaN", ".NAN"), math.nan),
}
_INTEGER = re.compile(
    r"([-+]?)(?:0[xX]([0-9a-fA-F]+)|0[oO]?([0-7]+)|0[bB]([01]+)|([1-9][0-9]{0,19}|0))"
)
_SIGNED_BINARY = re.compile(r"0b([-+][01]{1,63})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]++|[0-9]++(\.[0-9]*+)?)([eE][-+]?[0-9]++)?")
_STRAY_UNDERSCORE = re.compile(r"(?<![0-9])_|_(?![0-9])")


def read_scalar(text: str) -> Scalar:
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "0123456789+-." or (text[0] == "." and _STRAY_UNDERSCORE.search(text)):
        return text
    digits = text.replace("_", "")
    if found := _INTEGER.fullmatch(digits):
        form = found.lastindex or 0
        number = int(found[1] + found[form], (16, 8, 2, 10)[form - 2])
        if -(2**63) <= number < 2 ** (63 if found[1] else 64):
            return number
    elif found := _SIGNED_BINARY.fullmatch(digits):
        return int(found[1], 2)
    return float(digits) if _FLOAT.fullmatch(digits) and math.isfinite(float(digits)) else text


def as_value(scalar: Scalar) -> Scalar:
    """kubectl goes by way of JSON, where `1.0` and `1e3` become integers."""
    is_whole = isinstance(scalar, float) and scalar.is_integer() and abs(scalar) < 2**63
    return int(Decimal(repr(scalar))) if is_whole else scalar


def as_key(scalar: str | float) -> str:
    """JSON's keys are text, so `on:` becomes `"true"`, and `010:` becomes `"8"`."""
    if isinstance(scalar, float):
        return _float_key(scalar)
    return str(scalar).lower() if isinstance(scalar, bool) else str(scalar)


def _float_key(number: float) -> str:
    """The fewest digits that give the same 32-bit float."""
    if math.isnan(number):
        return ".nan"
    if math.isinf(narrow := _narrowed(number)):
        return ".inf" if number > 0 else "-.inf"
    texts = (f"{narrow:.{digits}e}" for digits in range(9))
    shortest = next(it for it in texts if _narrowed(float(it)) == narrow)
    return f"{Decimal(shortest):f}" if -4 <= int(shortest.partition("e")[2]) < 6 else shortest


def _narrowed(number: float) -> float:
    try:
        return float(struct.unpack("<f", struct.pack("<f", number))[0])
    except OverflowError:
        return math.inf
