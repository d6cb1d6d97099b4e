"""Asks a lifecycle function of the user's which handlers to call next, as Kopf does."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from trimtab.controller.changes.calls import ChangeCalls
from trimtab.controller.changes.progress import retries_of
from trimtab.handlers.declaring.callees import inspect_lifecycle
from trimtab.handlers.registry import Handler
from trimtab.state.records import Reason

Lifecycle = Callable[..., Any]


class _HandlerState(msgspec.Struct, frozen=True):
    """What a lifecycle function finds in its `state` argument, under a handler's id."""

    retries: int
    finished: bool = False


def pick(
    handlers: Mapping[str, Handler], lifecycle: Lifecycle, calls: ChangeCalls, reason: Reason
) -> list[str]:
    """The keys of the handlers that the function picks, in its order and without repeats."""
    callee, ledger = inspect_lifecycle(lifecycle), calls.ledger
    state = {
        it.id: _HandlerState(retries_of(ledger.records.get(key)).attempts)
        for key, it in handlers.items()
    }
    if set(callee.arguments) <= {"state"} and not calls.shared.indexes:
        arguments: dict[str, Any] = dict.fromkeys(callee.arguments, state)
    else:
        call = calls.prepare(next(iter(handlers.values())), reason, ledger.previous, None)
        arguments = replace(call, given={"state": state}).arguments(callee)
    picked = callee.function(list(handlers.values()), **arguments)
    return list({key: None for it in picked for key, each in handlers.items() if each is it})


def in_order(
    handlers: Mapping[str, Handler], lifecycle: Lifecycle, calls: ChangeCalls, reason: Reason
) -> Iterator[str]:
    """For sub-handlers: the keys of those that are not due, and then of those that it picks."""
    left = {key: it for key, it in handlers.items() if calls.is_due(calls.ledger.records.get(key))}
    yield from [key for key in handlers if key not in left]
    while left and (keys := pick(left, lifecycle, calls, reason)):
        for key in keys:
            del left[key]
            yield key
