"""Kopf's lifecycles: each picks the due handlers to run next, and is then asked about the rest."""

import random
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

_H = TypeVar("_H")

Lifecycle = Callable[..., Sequence[Any]]


def all_at_once(handlers: Sequence[_H], **_: Any) -> Sequence[_H]:
    return handlers


def one_by_one(handlers: Sequence[_H], **_: Any) -> Sequence[_H]:
    return handlers[:1]


def shuffled(handlers: Sequence[_H], **_: Any) -> Sequence[_H]:
    return sorted(handlers, key=lambda _: random.random())


def randomized(handlers: Sequence[_H], **_: Any) -> Sequence[_H]:
    return shuffled(handlers)[:1]


def asap(handlers: Sequence[Any], *, state: Any, **_: Any) -> Sequence[Any]:
    """The one that has been tried least."""
    return [min(handlers, key=lambda it: state[it.id].retries)] if handlers else []


_default: Lifecycle | None = None


def get_default_lifecycle() -> Lifecycle:
    """The function that picks which due handlers run next: the one that was set, or `asap`."""
    return _default or asap


def set_default_lifecycle(lifecycle: Lifecycle | None) -> None:
    """Set the function that picks which due handlers run next. None restores the default."""
    global _default
    _default = lifecycle


def chosen() -> Lifecycle | None:
    return _default
