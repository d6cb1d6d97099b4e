"""Valid input with a few faults in it, which gets further into a parser than noise does."""

import json
import os

from hypothesis import settings
from hypothesis import strategies as st
from support.strategies import values

fuzz = settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", 150)))

NUMBERS = [-1, 0, 1, 7, 0.5, 2**63, 10**30, 10**400, 1e18, -1e18, 1e308]
TEXTS = ["", "x", "..", "a/b", "é", "\0", "#digest:", "9999-12-31T23:59:59-23:00", "0001-01-01"]
ODD = st.sampled_from([None, True, False, [], {}, [[]], [None], {"": None}, *NUMBERS, *TEXTS])
# Each stands in for what `json.dumps` can't write.
_RAW = {'"@deep"': "[" * 20_000 + "]" * 20_000, '"@tall"': "[" * 600 + "]" * 600}
_RAW |= {'"@huge"': "1e999", '"@long"': "9" * 5000, '"@half"': r'"\ud800"'}
RAW = st.sampled_from([it.strip('"') for it in _RAW])
_SPLICES = [*(bytes([it]) for it in b"\"'\\[]{}.,:=!*- \n\t\0\xff"), b"", b"null", b"[" * 3000]


def attempt(errors, parse, *arguments, **keywords):
    """None if it is refused, which must come with a reason."""
    try:
        return parse(*arguments, **keywords)
    except errors as error:
        assert str(error)
        return None


def written(value):
    text = json.dumps(value, separators=(",", ":"))
    for name, raw in _RAW.items():
        text = text.replace(name, raw)
    return text


def _places(value, at=()):
    yield at
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from _places(value[key], (*at, key))


def _put(value, at, new):
    if not at:
        return None if new is ... else new
    copy = value.copy()
    if new is ... and len(at) == 1:
        del copy[at[0]]
    else:
        copy[at[0]] = _put(value[at[0]], at[1:], new)
    return copy


@st.composite
def mutated(draw, value, others=ODD | values):
    """Up to three of its parts are dropped or replaced."""
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.sampled_from(list(_places(value))[::-1]))
        value = _put(value, at, draw(st.just(...) | others))
    return value


@st.composite
def scratched(draw, data):
    """Up to three runs of its bytes are dropped or replaced."""
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(data)))
        end = start + draw(st.sampled_from([0, 1, 5, len(data)]))
        data = data[:start] + draw(st.sampled_from(_SPLICES)) + data[end:]
    return data


def damaged(value):
    """Bytes that were `value` as JSON, or never anything."""
    edited = mutated(value, ODD | RAW | values).map(lambda it: written(it).encode())
    kinds = [edited] * 6 + [scratched(written(value).encode())] * 2 + [st.binary(max_size=20)]
    return st.sampled_from(kinds).flatmap(lambda it: it)


def as_text(data):
    return data.decode(errors="replace")
