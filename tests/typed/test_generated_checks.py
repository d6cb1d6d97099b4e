"""Generated patterns, bounds and defaults, each tried on the model and on the server."""

import json
import os
import re
import warnings
from typing import Annotated, Any, NamedTuple

import pydantic
import pydantic_core
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st
from pydantic import Field
from support.lab import manifest
from support.models import model, resource, schema_of_spec, text

from trimtab import InvalidError

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 150))


def joined(parts, most):
    return st.lists(parts, min_size=1, max_size=most).map("".join)


def words(text):
    return st.sampled_from(text.split())


CLASSES = r"\d \D \s \S \w \W \pL \p{Lu} \P{Nd} \p{Greek} \pl"
LITERALS = r"a b K k - . _ 1 é \. \- \_ \n \v \x41 \x{e9} \u00e9 \é } ] #"
members = words(f"{CLASSES} {LITERALS} a-z A-Z ^ && -- [:alpha:] [:^space:] [:a:] [ab] \\b")
atoms = words(rf"{CLASSES} {LITERALS} ^ $ \A \z \Z \b \B \< \> | {{ (?i) (?m) (?s) (?-u) (?x)")
sets = st.builds("[{}{}]".format, st.sampled_from(["", "^"]), joined(members, 3))
repeats = st.just("") | words("* + ? *? ++ {2} {0,2} {1,} {,2} {02} {2}{2} {600} ?*")
patterns = st.recursive(
    joined(st.builds("{}{}".format, atoms | sets, st.just("") | repeats), 3),
    lambda inner: (
        st.builds(
            "({}{}){}".format, st.just("") | words("?: ?i: ?P<n> ?<n> ?= ?U:"), inner, repeats
        )
        | joined(inner, 2)
    ),
    max_leaves=3,
)
LETTERS = [*"abAKk-._1]}#<^ \t\n\v\x1c", *"éÉλ٣\u00a0\u2028\u212a\u0130"]
TEXTS = ["", *LETTERS, *(a + b for a in "aA1 é" for b in "ab-1\né"), "aaaa", "a{,2}", "a{02}"]


def test_f57_f58_generated_patterns_install_and_the_server_agrees_with_the_model(cluster):
    fields = {}

    @settings(max_examples=EXAMPLES, phases=[Phase.generate])
    @given(patterns, st.booleans())
    def collect(pattern, is_anchored):
        pattern = f"^(?:{pattern})$" if is_anchored else pattern
        for prepare in (str, re.compile):  # A compiled one is matched by Python, not by Rust.
            try:
                with warnings.catch_warnings(action="ignore"):
                    adapter = pydantic.TypeAdapter(annotation := text(prepare(pattern)))
            except (pydantic_core.SchemaError, re.error):
                continue
            fields[f"f{len(fields)}"] = Trial(
                annotation, [it for it in TEXTS if takes(adapter, it)]
            )

    collect()
    checked = 0
    for value, schemas, refused in verdicts(cluster, fields, TEXTS):
        wrong = {name for name in refused if value in fields[name].valid}
        if value and value.isascii() and value.isprintable():
            has_check = {name for name, it in schemas.items() if it.keys() & {"pattern", "anyOf"}}
            wrong |= {name for name in has_check - refused if value not in fields[name].valid}
            checked += len(has_check) * (value == "a")
        assert {name: schemas[name] for name in wrong} == {}, repr(value)
    assert len(fields) > checked > len(fields) // 4


NUMBERS = [0, 1, -1, 2, 5, 0.5, -0.5, 1.5, -1.5, 1e-9, 2**31, 2**53 + 1, 2**63 - 1, -(2**63), 1e19]
SIZED = ["", "a", "é", "😀😀", "abc", [], [1], [1, 2], [1, 2, 3], {}, {"a": 1}, {"a": 1, "b": 2}]
numbers = st.sampled_from(NUMBERS)
bounded = st.tuples(
    st.sampled_from([int, float, int | float]),
    st.dictionaries(words("ge gt le lt multiple_of"), numbers, max_size=3),
) | st.tuples(
    st.sampled_from([str, bytes, list[int], set[int], tuple[int, ...], dict[str, int]]),
    st.dictionaries(words("min_length max_length"), st.integers(0, 3)),
)


def test_f57_f58_generated_bounds_and_defaults_install_and_refuse_nothing_valid(cluster):
    fields, values = {}, [*NUMBERS, *SIZED]

    @settings(max_examples=EXAMPLES, phases=[Phase.generate])
    @given(bounded, st.sampled_from([None, *values]))
    def collect(case, default):
        kind, bounds = case
        assume(bounds.get("multiple_of") != 0)
        try:
            adapter = pydantic.TypeAdapter(annotation := Annotated[kind, Field(**bounds)])
        except pydantic_core.SchemaError:  # Such as a fraction for a bound of an integer.
            return
        valid = [it for it in values if takes(adapter, it)]
        fields[f"f{len(fields)}"] = Trial(annotation, valid, default)

    collect()
    refusals = 0
    for value, schemas, refused in verdicts(cluster, fields, values):
        assert {it: schemas[it] for it in refused if value in fields[it].valid} == {}, value
        refusals += len(refused)
    assert refusals > len(fields) * len(values) // 2


class Trial(NamedTuple):
    annotation: Any
    # Those of the values that its model takes.
    valid: list
    default: Any = None


def verdicts(cluster, fields, values):
    """Each value, the schemas of the fields that it was tried in, and those that refused it."""
    # A CRD and an object have only so much room.
    for start in range(0, len(fields), 500):
        batch = {name: (it.annotation, it.default) for name, it in [*fields.items()][start:][:500]}
        made = resource(model(**batch))
        cluster.apply(made.crd())
        schemas = schema_of_spec(made)["properties"]
        for number, value in enumerate(values):
            try:
                cluster.client.create(
                    manifest(made.__name__, f"v{number}", dict.fromkeys(batch, value))
                )
                yield value, schemas, set()
            except InvalidError as error:
                yield value, schemas, {*re.findall(r"spec\.(f\d+)", str(error.causes))}


def takes(adapter, value):
    try:
        return adapter.validate_json(json.dumps(value), strict=True) is not None
    except pydantic.ValidationError:
        return False
