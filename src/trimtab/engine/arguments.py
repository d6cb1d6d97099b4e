"""Builds the arguments that a function names, and no others."""

import logging
import time
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, Final

import msgspec

from trimtab.client.blocking import BlockingClient
from trimtab.core.comparing import Change, DiffRules, compare
from trimtab.core.listkeys import NO_KEYS
from trimtab.core.paths import Each
from trimtab.core.state import Reason
from trimtab.core.values import MISSING, Json, clone_json, decode, encode
from trimtab.core.views import Body, Meta, Patch, Source, Spec, Status, View
from trimtab.engine.logs import diffs_logger
from trimtab.engine.services import Services
from trimtab.engine.status.reports import Reporter
from trimtab.engine.tracked import Tracked
from trimtab.engine.typed import build_obj
from trimtab.registry.callees import Callee
from trimtab.registry.handlers import Handler, Role


class Call(msgspec.Struct):
    """One call of a handler, or of its filters."""

    handler: Handler
    tracked: Tracked
    body: Source
    reason: Reason = Reason.NOOP
    # The two essences. `old` is None before the creation is handled.
    old: Any = None
    new: Any = None
    attempts: int = 0
    started: float = 0.0
    # Ready-made arguments, which win over the usual ones.
    given: Mapping[str, Any] = {}
    patch: Patch | None = None
    # Its `obj` is only as much as fits the model.
    is_salvaged: bool = False
    # Arguments that are as large as the object, kept for the calls of all items of a list.
    shared: Json | None = None
    _change: Change | None = None
    _is_copy: bool = False

    @property
    def change(self) -> Change:
        """Made from copies if a function is to get it, since that may edit what it gets."""
        if self._change is None:
            old, new = MISSING if self.old is None else self.old, self.new
            self._is_copy = not _SIDES.isdisjoint(self.handler.callee.arguments)
            self._change = self._compare(old, new, copy=self._is_copy)
        return self._change

    @property
    def rules(self) -> DiffRules:
        handler, settings = self.handler, self.tracked.kind.services.settings.diffs
        if handler.lists or handler.key or handler.role is Role.ITEM:
            return DiffRules(handler.lists != "whole", handler.key, settings.loose)
        return DiffRules(settings.lists == "items" or None, (), settings.loose)

    @property
    def needs_list_keys(self) -> bool:
        """Whether the way that items are matched can make a difference to it."""
        handler, path = self.handler, self.handler.path
        if self.old is None or self.old is self.new:
            return False
        if path and Each() in path.steps:
            return True
        when = handler.filters.when
        takes_diff = "diff" in handler.callee.arguments or (when and "diff" in when.arguments)
        into_list = path and (path.has_list_brackets or any(map(str.isdigit, path.anchor)))
        is_shown = takes_diff or diffs_logger.isEnabledFor(logging.DEBUG)
        return bool(is_shown and (self.rules.by_item or into_list))

    def _compare(self, old: Any, new: Any, *, copy: bool) -> Change:
        keys = self.tracked.kind.list_keys or NO_KEYS
        if copy:
            old, new = clone_json(old), clone_json(new)
        return compare(old, new, self.handler.path, self.rules, keys)

    def arguments(self, callee: Callee) -> Json:
        given = self.given
        if not _SIDES.isdisjoint(callee.arguments) and "diff" not in given:
            old, new, diff = self._take_change()
            given = {"old": _or_none(old), "new": _or_none(new), "diff": diff, **given}
        arguments = {
            name: given[name] if name in given else _BUILDERS[name](self)
            for name in callee.arguments
        }
        if indexes := self.tracked.kind.services.indexes:
            arguments |= callee.indexes_in(indexes)
        return arguments

    def _take_change(self) -> Change:
        change, self._change = self._change, None
        if change is not None and self._is_copy:
            return change
        return self._compare(MISSING if self.old is None else self.old, self.new, copy=True)

    def own_patch(self) -> Patch:
        if self.patch is None:
            self.patch = Patch(body=Body(self.body))
        return self.patch


def snapshot(body: Json) -> Source:
    """A copy for a handler to read and scribble on, made only if it looks."""
    copy: Json | None = None

    def source() -> Json:
        nonlocal copy
        if copy is None:
            copy = decode(encode(body))
        return copy

    return source


def client_for(callee: Callee, services: Services, namespace: str | None) -> object:
    client = services.client.in_namespace(namespace)
    return client if callee.is_async else BlockingClient(client, services.loop)


def _obj(call: Call) -> Any:
    if call.shared is None:
        return build_obj(call)
    if "obj" not in call.shared:
        call.shared["obj"] = build_obj(call)
    return call.shared["obj"]


def _or_none(value: Any) -> Any:
    return None if value is MISSING else value


_SIDES: Final = frozenset({"old", "new", "diff"})

_BUILDERS: Final[dict[str, Callable[[Call], Any]]] = {
    "body": lambda call: Body(call.body),
    "spec": lambda call: Spec(call.body, ("spec",)),
    "meta": lambda call: Meta(call.body, ("metadata",)),
    "status": lambda call: Status(call.body, ("status",)),
    "labels": lambda call: View(call.body, ("metadata", "labels")),
    "annotations": lambda call: View(call.body, ("metadata", "annotations")),
    "uid": lambda call: call.tracked.header.uid,
    "name": lambda call: call.tracked.header.name,
    "namespace": lambda call: call.tracked.header.namespace,
    "resource": lambda call: call.tracked.kind.resource,
    "logger": lambda call: call.tracked.logger,
    "memo": lambda call: call.tracked.memo,
    "patch": Call.own_patch,
    "param": lambda call: call.handler.param,
    "reason": lambda call: call.reason,
    "retry": lambda call: call.attempts,
    "started": lambda call: datetime.fromtimestamp(call.started or time.time(), UTC),
    "runtime": lambda call: timedelta(seconds=call.started and max(0, time.time() - call.started)),
    "obj": _obj,
    "report": lambda call: Reporter(call.tracked),
    "settings": lambda call: call.tracked.kind.services.settings,
    "client": lambda call: client_for(
        call.handler.callee, call.tracked.kind.services, call.tracked.header.namespace
    ),
}
