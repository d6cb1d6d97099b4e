"""Combines the functions that filters take."""

from collections.abc import Callable, Iterable
from typing import Any

from trimtab.handlers.declaring.callees import (
    BACKGROUND,
    EVENT,
    ITEM,
    Callee,
    inspect_filter,
    names_of,
)

Test = Callable[..., object]


def not_(fn: Test) -> Test:
    """A filter's function, as for `when=`, that is true if `fn` is not."""
    return none_([fn])


def all_(fns: Iterable[Test]) -> Test:
    """A filter's function, as for `when=`, that is true if every one of `fns` is."""
    return _combine(fns, all)


def any_(fns: Iterable[Test]) -> Test:
    """A filter's function, as for `when=`, that is true if one of `fns` is."""
    return _combine(fns, any)


def none_(fns: Iterable[Test]) -> Test:
    """A filter's function, as for `when=`, that is true if none of `fns` is."""
    return _combine(fns, lambda verdicts: not any(verdicts))


def _combine(fns: Iterable[Test], fold: Callable[[Iterable[object]], bool]) -> Test:
    functions = list(fns)
    # Whether a value comes first depends on the option that the result is given to.
    callees: dict[int, list[Callee]] = {}

    def combined(*value: Any, **arguments: Any) -> bool:
        if len(value) not in callees:
            offered = ITEM | EVENT | BACKGROUND
            callees[len(value)] = [
                inspect_filter(fn, offered, "when", len(value)) for fn in functions
            ]
        return fold(
            it.function(
                *value, **{k: v for k, v in arguments.items() if it.is_open or k in it.named}
            )
            for it in callees[len(value)]
        )

    combined.named_by_parts = frozenset(name for fn in functions for name in names_of(fn))  # type: ignore[attr-defined]
    return combined
