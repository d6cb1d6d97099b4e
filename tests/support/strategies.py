"""Generated JSON. The alphabets are small, so that two values often share parts.

Each value is read from one string of bytes, since a draw from Hypothesis for every part would cost
ten times as much as the code under test. Zero is always the plainest choice, so examples shrink.
"""

import json

from hypothesis import strategies as st

SCALARS = [None, True, False, 0, 1, 2, 2.5, "", "a", "b", "1", "#digest:x"]
KEYS = ["a", "b", "name", "0", "1", "x/~.y"]
# At each depth, how many values in eight are lists or mappings.
_CONTAINERS = (7, 4, 3, 2, 0)


class _Choices:
    def __init__(self, data):
        self._bytes = iter(data)

    def below(self, limit):
        return next(self._bytes, 0) % limit

    def chance(self, cases, of):
        return self.below(of) >= of - cases

    def one_of(self, options):
        return options[self.below(len(options))]

    def shuffled(self, items):
        left = list(items)
        return [left.pop(self.below(len(left))) for _ in items]

    def value(self, depth=0):
        if not self.chance(_CONTAINERS[depth], of=8):
            return self.one_of(SCALARS)
        return self.one_of([self.plain_list, self.mapping, self.named_list])(depth)

    def plain_list(self, depth=0):
        return [self.value(depth + 1) for _ in range(self.below(6))]

    def mapping(self, depth=0):
        return {self.one_of(KEYS): self.value(depth + 1) for _ in range(self.below(4))}

    def named_list(self, depth=0):
        names = dict.fromkeys(self.one_of("pqrst") for _ in range(self.below(5)))
        return [
            {"name": it} | ({"a": self.value(depth + 1)} if self.chance(1, of=2) else {})
            for it in names
        ]

    def any_list(self):
        return self.one_of([self.plain_list, self.named_list])()

    def edited(self, value):
        if isinstance(value, list):
            kept = [self.edited(it) for it in value if not self.chance(1, of=5)]
            items = kept + [self.value(1) for _ in range(self.below(2))]
            return self.shuffled(items) if self.chance(2, of=3) else items
        if isinstance(value, dict):
            kept = {
                key: child if key == "name" else self.edited(child)
                for key, child in value.items()
                if not self.chance(1, of=8)
            }
            return kept | {self.one_of("ab"): self.value(1) for _ in range(self.below(2))}
        return self.value(1) if self.chance(1, of=4) else value


_choices = st.binary(min_size=128, max_size=128).map(_Choices)
values = _choices.map(_Choices.value)
mappings = _choices.map(_Choices.mapping)
_lists = _choices.map(_Choices.any_list)


def edited(value):
    """A relative of `value`: parts of it are kept, moved, dropped, added or edited."""
    return _choices.map(lambda choices: choices.edited(value))


def related(originals):
    """Pairs of one of these and a relative of it."""
    return st.builds(lambda it, choices: (it, choices.edited(it)), originals, _choices)


pairs = related(values) | st.tuples(values, values)
pairs_of_lists = related(_lists) | st.tuples(_lists, _lists)


def text(value):
    """For comparing strictly, since `1 == True` in Python."""
    return json.dumps(value, sort_keys=True)
