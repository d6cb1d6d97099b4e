import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trimtab.errors import DeclarationError
from trimtab.values.json import MISSING
from trimtab.values.paths import parse_path

DOCUMENT = {
    "a": [{"name": "x y", "port": 80, "on": True, "b": [1, 2]}, {"name": "z", "port": 80}],
    "m": {"0": "key", "x.y/z": "dotted"},
}


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("a.1.name", ["z"]),
        ("a[1].name", ["z"]),
        (("a", 1, "name"), ["z"]),
        ("a.2.name", [MISSING]),
        ("m.0", ["key"]),
        ("m[0]", ["key"]),
        ('a["0"]', [MISSING]),
        ('m["x.y/z"]', ["dotted"]),
        ("m['x.y/z']", ["dotted"]),
        (("m", "x.y/z"), ["dotted"]),
        ('a[name="x y"].port', [80]),
        ("a[port=80,name=z].name", ["z"]),
        ("a[on=true].name", ["x y"]),
        ("a[].name", ["x y", "z"]),
        ("a[].b[]", [1, 2]),
        ("m[]", [MISSING]),
    ],
)
def test_a_path_finds_its_values(path, expected):
    assert parse_path(path).values(DOCUMENT) == expected


@pytest.mark.parametrize(
    ("path", "column"),
    [
        ("", 0),
        ("a..b", 2),
        ("a.", 2),
        ("a[", 2),
        ("a[0", 3),
        ("a]", 1),
        ("a[]b", 3),
        ("a[-1]", 2),
        ("a[*]", 2),
        ("a[name]", 2),
        ("a[name=]", 7),
        ('a["x]', 2),
        ("a[n=1,]", 6),
        ("[]", 0),
        ("a.[0]", 2),
    ],
)
def test_a_malformed_path_points_at_the_character(path, column):
    with pytest.raises(DeclarationError) as caught:
        parse_path(path)
    assert f"at character {column + 1}" in str(caught.value)
    assert str(caught.value).endswith(f"\n    {path}\n    {' ' * column}^")


@given(st.lists(st.text(), min_size=1, max_size=3))
def test_any_key_can_be_quoted(keys):
    assert parse_path("".join(f"[{json.dumps(key)}]" for key in keys)).anchor == tuple(keys)


@given(st.text("a0.[]=,\"'\\ ", max_size=12))
def test_any_text_is_a_path_or_a_clear_error(text):
    try:
        assert parse_path(text).values(DOCUMENT)
    except DeclarationError as error:
        assert "at character" in str(error)
