"""Which of a kind's handlers are for an object, as opposed to for a change to it."""

import functools
from collections.abc import Iterable, Iterator

from trimtab.controller.objects import ControlledObject
from trimtab.handlers.calling import filters
from trimtab.handlers.calling.context import CallContext, SharedArguments, snapshot
from trimtab.handlers.calling.filters import FilterError, first_selected
from trimtab.handlers.registry import Handler, Role
from trimtab.state.records import Reason


class Selection:
    """Asks the handlers' filters about one version of an object."""

    __slots__ = ("_obj", "_shared", "body", "essence")

    def __init__(self, shared: SharedArguments, obj: ControlledObject) -> None:
        self._shared = shared
        self._obj = obj
        self.body = obj.body()
        self.essence = obj.kind.essence_of(self.body)

    @property
    def generation(self) -> int:
        return int(self.body["metadata"].get("generation", 0))

    def has_wanted_metadata(self) -> bool:
        """Whether it has some handler's labels and annotations, whatever the other filters say."""
        handlers = self._obj.kind.handlers
        if handlers.is_unfiltered:
            return True
        calls = self._creations(handlers.claiming)
        return bool(first_selected(calls, self.body, filters.selects_metadata, lambda *_: False))

    def is_claimed(self, handlers: Iterable[Handler], *, is_known: bool) -> bool:
        """Whether one of the handlers is for this object, even if it has nothing to do now.

        For an object that is known, a filter that raises counts as a failed attempt of its
        handler, which the status has to show.
        """
        claims = functools.partial(filters.claims, is_known=is_known)
        calls = self._creations(handlers)
        return bool(first_selected(calls, self.body, claims, lambda *_: is_known))

    def has_deletion_handler(self) -> bool:
        """Whether one needs the finalizer. If its filter raises, the finalizer stays as it is."""
        kind, source, essence = self._obj.kind, snapshot(self.body), self.essence

        def has_finalizer(call: CallContext, error: FilterError) -> bool:
            filters.skip(call, error)
            return kind.settings.persistence.finalizer in (
                self.body["metadata"].get("finalizers") or ()
            )

        calls = (
            CallContext(self._shared, it, self._obj, source, Reason.NOOP, essence, essence)
            for it in kind.handlers.finalizing
        )
        return bool(first_selected(calls, self.body, if_error=has_finalizer))

    def interested_roles(self) -> set[Role]:
        """The roles of the change handlers for whose sake state is to be kept on a new object."""
        handlers, roles = self._obj.kind.handlers, set[Role]()
        is_interested = functools.partial(
            filters.is_interested, has_creation_handlers=handlers.has_creation_handlers
        )
        changes = (it for group in handlers.changes for it in group.handlers)
        calls = self._creations(it for it in changes if it.role not in roles)
        while (call := first_selected(calls, self.body, is_interested)) is not None:
            roles.add(call.handler.role)
        return roles

    def _creations(self, handlers: Iterable[Handler]) -> Iterator[CallContext]:
        source = snapshot(self.body)
        for it in handlers:
            yield CallContext(
                self._shared, it, self._obj, source, Reason.CREATE, None, self.essence
            )
