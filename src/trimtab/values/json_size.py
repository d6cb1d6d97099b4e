"""Bounds the number of values in a JSON text without decoding it.

A limit on bytes alone does not bound the cost of decoding: `[],` is three bytes of text, and
over twenty times that as a Python object.
"""

from typing import Final

_STEP: Final = 2**18


def exceeds_values(data: bytes | bytearray, limit: int) -> bool:
    """Whether UTF-8 JSON holds more than `limit` values. Keys are not counted.

    An empty list or mapping counts as two. The text need not be valid, and the time is linear.
    """
    if len(data) < limit or _marks(data) < limit:
        return False
    # Commas and brackets inside strings are text. Without the escapes, every quote opens or
    # closes a string, so the pieces between quotes are outside and inside by turns.
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    values, quotes = 1, 0
    for start in range(0, len(unescaped), _STEP):
        pieces = unescaped[start : start + _STEP].split(b'"')
        values += _marks(b"".join(pieces[quotes % 2 :: 2]))
        quotes += len(pieces) - 1
        # A value and its key have four quotes at most.
        if values > limit or quotes > 4 * limit:
            return True
    return False


def _marks(data: bytes | bytearray) -> int:
    """Every value but the outermost follows a comma or an opening bracket, keys aside."""
    return data.count(b",") + data.count(b"[") + data.count(b"{")
