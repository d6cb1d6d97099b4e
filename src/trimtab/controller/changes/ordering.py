"""The order of change handlers: as declared, unless a lifecycle function picks them."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from trimtab.controller.changes.calls import ChangeCalls
from trimtab.controller.changes.planning import is_due, retries_of
from trimtab.handlers.declaring.callees import Callee, inspect_lifecycle
from trimtab.handlers.registry import Handler
from trimtab.state.records import Reason


class _HandlerState(msgspec.Struct, frozen=True):
    retries: int
    finished: bool = False


def in_order(
    handlers: Mapping[str, Handler],
    lifecycle: Callable[..., Any],
    calls: ChangeCalls,
    reason: Reason,
) -> Iterator[str]:
    """The keys of those that are not due, and then of those that it picks, until it picks none."""
    records, now = calls.ledger.records, calls.shared.clock.now()
    left = {key: it for key, it in handlers.items() if is_due(records.get(key), calls.ledger, now)}
    yield from [key for key in handlers if key not in left]
    callee = inspect_lifecycle(lifecycle)
    while left:
        state = {
            it.id: _HandlerState(retries_of(records.get(key)).attempts) for key, it in left.items()
        }
        picked = list(
            callee.function(list(left.values()), **_arguments(callee, left, calls, reason, state))
        )
        keys = [key for it in picked for key, handler in left.items() if handler is it]
        if not keys:
            return
        for key in keys:
            if left.pop(key, None) is not None:
                yield key


def _arguments(
    callee: Callee, left: Mapping[str, Handler], calls: ChangeCalls, reason: Reason, state: object
) -> dict[str, Any]:
    if set(callee.arguments) <= {"state"} and not calls.shared.indexes:
        return dict.fromkeys(callee.arguments, state)
    call = calls.prepare(next(iter(left.values())), reason, calls.ledger.previous, None)
    return replace(call, given={"state": state}).arguments(callee)
