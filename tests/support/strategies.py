"""Generated JSON. The alphabets are small, so that two values often share parts."""

import json

from hypothesis import strategies as st

scalars = st.sampled_from([None, True, False, 0, 1, 2, 2.5, "", "a", "b", "1", "#digest:x"])
keys = st.sampled_from(["a", "b", "name", "0", "1", "x/~.y"])


def _containers(children):
    named = st.fixed_dictionaries({"name": st.sampled_from("pqrst")}, optional={"a": children})
    return (
        st.lists(children, max_size=5)
        | st.dictionaries(keys, children, max_size=3)
        | st.lists(named, max_size=4, unique_by=lambda item: item["name"])
    )


values = st.recursive(scalars, _containers, max_leaves=12)
mappings = st.dictionaries(keys, values, max_size=3)


@st.composite
def edited(draw, value):
    """A relative of `value`: parts of it are kept, moved, dropped, added or edited."""
    if isinstance(value, list):
        kept = [draw(edited(item)) for item in value if draw(st.integers(0, 4))]
        return draw(st.permutations(kept + draw(st.lists(values, max_size=1))))
    if isinstance(value, dict):
        kept = {
            key: child if key == "name" else draw(edited(child))
            for key, child in value.items()
            if draw(st.integers(0, 7))
        }
        return kept | draw(st.dictionaries(st.sampled_from("ab"), values, max_size=1))
    return value if draw(st.integers(0, 3)) else draw(values)


related = values.flatmap(lambda value: st.tuples(st.just(value), edited(value)))
pairs = related | st.tuples(values, values)


def text(value):
    """For comparing strictly, since `1 == True` in Python."""
    return json.dumps(value, sort_keys=True)
