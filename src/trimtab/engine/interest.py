"""Which of a kind's handlers are for an object, as opposed to for a change to it."""

import contextlib
from collections.abc import Iterable

from trimtab.core.state import Reason
from trimtab.core.values import Json
from trimtab.engine import filters
from trimtab.engine.arguments import Call, snapshot
from trimtab.engine.tracked import Tracked
from trimtab.registry.handlers import Handler, Role


def has_wanted_metadata(tracked: Tracked, body: Json, essence: Json) -> bool:
    """Whether it has some handler's labels and annotations, whatever the other filters say."""
    roster = tracked.kind.roster
    if roster.is_unfiltered:
        return True
    source = snapshot(body)
    for handler in roster.claiming:
        call = Call(handler, tracked, source, Reason.CREATE, None, essence)
        with contextlib.suppress(filters.FilterError):
            if filters.selects_metadata(call, body):
                return True
    return False


def is_claimed(
    tracked: Tracked, handlers: Iterable[Handler], body: Json, essence: Json, *, is_known: bool
) -> bool:
    """Whether one of the handlers is for this object, even if it has nothing to do now."""
    source = snapshot(body)
    for handler in handlers:
        call = Call(handler, tracked, source, Reason.CREATE, None, essence)
        try:
            if filters.claims(call, body, is_known=is_known):
                return True
        except filters.FilterError:
            # It counts as a failed attempt of that handler, which the status has to show.
            if is_known:
                return True
    return False


def has_deletion_handler(tracked: Tracked, body: Json, essence: Json) -> bool:
    kind, source = tracked.kind, snapshot(body)
    for handler in kind.roster.finalizing:
        call = Call(handler, tracked, source, Reason.NOOP, essence, essence)
        try:
            if filters.selects_object(call, body):
                return True
        except filters.FilterError as error:
            filters.report(call, error)
            finalizer = kind.services.settings.persistence.finalizer
            if finalizer in body["metadata"].get("finalizers", ()):
                return True
    return False


def interested_roles(tracked: Tracked, body: Json, essence: Json) -> set[Role]:
    """Those of the change handlers for whose sake state is to be kept on a new object."""
    roles, source = set(), snapshot(body)
    for handler in (it for slot in tracked.kind.roster.slots for it in slot.handlers):
        call = Call(handler, tracked, source, Reason.CREATE, None, essence)
        try:
            if handler.role not in roles and filters.is_interested(call, body):
                roles.add(handler.role)
        except filters.FilterError as error:
            filters.report(call, error)
    return roles
