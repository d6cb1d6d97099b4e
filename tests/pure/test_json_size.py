import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trimtab.values.json_size import exceeds_values

TEXT = st.text('\\",[{}]a\n')
VALUES = st.recursive(
    st.none() | st.integers() | TEXT,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXT, inner, max_size=4),
    max_leaves=8,
)


def count(value):
    if not isinstance(value, dict | list):
        return 1
    return 1 + (sum(map(count, value.values() if isinstance(value, dict) else value)) or 1)


@given(VALUES, st.sampled_from([None, 1]))
def test_values_are_counted_and_the_text_of_strings_is_not(value, indent):
    data = json.dumps(value, indent=indent).encode()
    assert not exceeds_values(data, count(value))
    assert exceeds_values(bytearray(data), count(value) - 1)


@pytest.mark.parametrize("piece", [",", '\\",', "[\\\\", "{"])
def test_a_long_string_is_one_value(piece):
    data = f'["{piece * 400_000}", 1, 2]'.encode()
    assert not exceeds_values(data, 4)
    assert exceeds_values(data, 3)
