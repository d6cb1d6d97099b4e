"""Makes a part of the state fit a number of bytes, giving up as little of it as it can.

Sizes are those after compression, in base64. Each attempt stops as soon as it is known to be too
large, and there are only a few, so that a huge object can't hold the event loop for long.
"""

import base64
import zlib
from collections.abc import Iterable
from typing import Any, Final

from msgspec.structs import replace

from trimtab.state.digests import DigestCache
from trimtab.state.item_lists import KeyedList, replaced
from trimtab.state.outlines import Outline, outline_of
from trimtab.values.json import encode

MAX_UNPACKED: Final = 32 * 2**20

_CHUNK: Final = 32 * 1024
# The fewest bytes that a digest in a list takes after compression.
_PACKED_DIGEST: Final = 18
# The most that a value takes once all of it is one digest.
_PACKED_NOTHING: Final = 128

# Each outline by the digest of its list.
Outlines = dict[str, Outline]
# A list, and its counterpart in the common baseline.
_ListPair = tuple[KeyedList, KeyedList | None]


def pack(data: bytes, limit: int) -> tuple[str | None, int]:
    """The data, compressed and in base64, and its size. Past the limit, only an estimate."""
    if len(data) > MAX_UNPACKED:
        return None, max(len(data) * limit // MAX_UNPACKED, limit + 1)
    compressor, packed = zlib.compressobj(), b""
    for start in range(0, len(data), _CHUNK):
        packed += compressor.compress(data[start : start + _CHUNK])
        if (size := len(packed) * 4 // 3) > limit:
            return None, size * len(data) // min(len(data), start + _CHUNK)
    text = base64.b64encode(packed + compressor.flush()).decode()
    return text if len(text) <= limit else None, len(text)


def packed_size(value: Any, limit: int) -> int:
    return pack(encode(value), limit)[1]


def fit_baseline(
    value: Any, lists: Iterable[_ListPair], digests: DigestCache, limit: int
) -> tuple[Any, Outlines, int]:
    """An escaped baseline that is too large as it is, made to fit; its outlines; and their size.

    `lists` are those in it that item handlers work on, each with its counterpart in the common
    baseline. Large values go first, then the items' other values, and the items' keys last.
    """
    if found := _without_large_values(value, digests, limit):
        return found[0], {}, found[1]
    large = _outermost([it for it in lists if len(encode(it[0].items)) > limit // 8])
    outlines: Outlines = {}
    rest, left = value, limit
    for keyed, beside in sorted(large, key=lambda it: len(it[0].items)):
        outline = outline_of(keyed, beside)
        size = packed_size(outline, left)
        mark = digests.remember(keyed.items)
        stand_in: str | list[str] = mark
        if size + _PACKED_NOTHING <= left:
            outlines[mark], left = outline, left - size
        elif len(keyed.items) * _PACKED_DIGEST * 5 // 4 < left:
            # With no room for the keys, the items that stay as they are can still be recognised.
            stand_in = list(map(digests.remember, keyed.items))
        rest = replaced(rest, keyed.location, stand_in)
    rest, size = _shrunk(rest, digests, left)
    left -= size
    for mark, outline in outlines.items():
        items = digests.values[mark]
        if outline.shape.others and len(items) * _PACKED_DIGEST < left:
            marks = list(map(digests.remember, items))
            if (size := packed_size(marks, left)) <= left:
                outlines[mark], left = replace(outline, digests=marks), left - size
    return rest, outlines, limit - left


def _outermost(lists: list[_ListPair]) -> list[_ListPair]:
    """The lists without any that is inside another's item, and each only once."""
    kept: list[_ListPair] = []
    for pair in sorted(lists, key=lambda it: len(it[0].location)):
        if not any(pair[0].location[: len(it.location)] == it.location for it, _ in kept):
            kept.append(pair)
    return kept


def _without_large_values(value: Any, digests: DigestCache, limit: int) -> tuple[Any, int] | None:
    """The value with digests for as few long texts as will do, and its size. None if none will."""
    smallest = digests.shrink_texts(value, 0)
    if smallest is value or (least := packed_size(smallest, limit)) > limit:
        return None
    # Texts that do not compress at all would just fit.
    smaller = digests.shrink_texts(value, len(encode(smallest)) + (limit - least) * 2 // 3)
    size = packed_size(smaller, limit)
    return (smaller, size) if size <= limit else (smallest, least)


def _shrunk(value: Any, digests: DigestCache, limit: int) -> tuple[Any, int]:
    """The value with digests for its largest parts, until it fits or is one digest; its size."""
    smaller, size, target = value, packed_size(value, limit), len(encode(value))
    while size > limit and target > 0:
        target = min(target * 2 // 3, target * max(limit, 0) * 9 // (size * 10))
        smaller = digests.shrink(value, target)
        size = packed_size(smaller, limit)
    return smaller, size
