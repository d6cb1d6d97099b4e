"""One object as the engine holds it: the store's entry, and what is known only in memory."""

import asyncio
import copy
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from trimtab.client.tenure import Tenure
from trimtab.client.wire import Header, parse_body
from trimtab.core.state import State
from trimtab.core.text import redact
from trimtab.core.values import Json
from trimtab.core.views import Memo
from trimtab.engine.logs import ObjectLogger
from trimtab.engine.services import Kind
from trimtab.runtime.queue import Priority
from trimtab.runtime.store import Entry

if TYPE_CHECKING:
    from trimtab.engine.children.reconciler_state import ReconcilerState
    from trimtab.engine.outbox import Outbox
    from trimtab.engine.runners import Runner
    from trimtab.engine.status.keeper import StatusKeeper


_FORMER_VALUES = 32


class Tracked(Entry):
    """There are many of these and most are idle, so whatever is rare is None until needed."""

    __slots__ = (
        "_memo",
        "alarm",
        "changed_at",
        "decoded",
        "deleting",
        "digested",
        "fingerprint",
        "former_values",
        "has_unowned_children",
        "is_on_duty",
        "kind",
        "last_raw",
        "outbox",
        "reconciling",
        "rejection",
        "released",
        "resuming",
        "revision",
        "runners",
        "status_keeper",
        "tenure",
        "took_finalizer",
        "unsaved",
        "was_listed",
        "was_passed_over",
    )

    def __init__(self, kind: Kind, header: Header, raw: bytes) -> None:
        super().__init__(header, raw)
        self.kind = kind
        self.deleting = header.deletion_timestamp is not None
        # Whether this process may handle it now.
        self.is_on_duty = False
        # With an election, the one under which it is handled, or last was.
        self.tenure: Tenure | None = None
        self._memo: Memo | None = None
        # It was there before the operator started, and has had no pass yet.
        self.was_listed = False
        # The keys of the resume handlers that have yet to succeed.
        self.resuming: set[str] | None = None
        # What to go by if the object turns out to have no state: the version that last had ours
        # or, before that, the one first seen. Mostly these are the very bytes in the store.
        self.last_raw = raw if kind.roster.keeps_state else None
        self.revision = 0
        self.was_passed_over = False
        # State that the server refused, and how often. Passes go on from it.
        self.unsaved: tuple[State, int] | None = None
        # What a Secret held lately: a running handler may still have it, and let it slip.
        self.former_values: list[str] | None = None
        # The last version decoded, kept only while a pass runs.
        self.decoded: tuple[bytes, Json] | tuple[()] | None = None
        self.digested: dict[str, Any] | None = None
        # What a pass could not write. It goes first in the next one.
        self.outbox: Outbox | None = None
        self.alarm: asyncio.TimerHandle | None = None
        self.runners: dict[str, Runner] | None = None
        # For idle timers: the essence's digest, and when it last changed.
        self.fingerprint = ""
        self.changed_at = 0.0
        self.reconciling: dict[str, ReconcilerState] | None = None
        # Whether it has children that only our finalizer takes along. None until that is known.
        self.has_unowned_children: bool | None = None
        self.status_keeper: StatusKeeper | None = None
        # Why its model rejects it.
        self.rejection: str | None = None
        self.took_finalizer = False
        # The reply to removing the last finalizer still shows it, so this says that it is off.
        self.released = False

    @property
    def memo(self) -> Memo:
        if self._memo is None:
            self._memo = copy.copy(self.kind.services.memo)
        return self._memo

    @property
    def logger(self) -> ObjectLogger:
        return ObjectLogger(self)

    def drop_outbox(self) -> None:
        if self.outbox is not None:
            self.outbox.close()
            self.outbox = None

    def claim_task(self) -> None:
        """Each task that works on the object begins with this."""
        if self.tenure is not None:
            self.tenure.enter()

    def wake(self, priority: Priority = Priority.FRESH) -> None:
        """Ask for a pass."""

    def review(self) -> None:
        """Ask for a pass, unless the one that is running turns out to cover the new version."""

    def body(self) -> Json:
        """The newest body. It may be shared, so it is never edited or given to a handler."""
        raw, decoded = self.raw, self.decoded
        if decoded and decoded[0] is raw:
            return decoded[1]
        body = parse_body(raw, self.kind.resource)
        if decoded is not None:
            self.decoded = (raw, body)
        return body

    def live_body(self) -> Callable[[], Json]:
        """A source for views that follow the object while a timer or daemon runs."""
        raw: bytes | None = None
        body: Json = {}

        def newest() -> Json:
            nonlocal raw, body
            if raw is not (latest := self.raw):
                body, raw = parse_body(latest, self.kind.resource), latest
            return body

        return newest

    def reference(self) -> Json:
        resource, header = self.kind.resource, self.header
        return {
            "apiVersion": resource.api_version,
            "kind": resource.kind,
            "name": header.name,
            "uid": header.uid,
            "namespace": header.namespace,
        }

    def redact(self, text: str) -> str:
        """Hide this object's values, present and remembered, if it is a Secret."""
        if not self.kind.resource.is_secret:
            return text
        values = [value for value in (self.digested or {}).values() if isinstance(value, str)]
        for raw in filter(None, {self.raw, self.last_raw}):
            values += self._secret_values(raw)
        return redact(text, [*values, *(self.former_values or ())])

    def hold(self, header: Header, raw: bytes) -> None:
        if self.kind.resource.is_secret:
            dropped = set(self._secret_values(self.raw)).difference(self._secret_values(raw))
            if dropped:
                self.former_values = [*(self.former_values or ())[-_FORMER_VALUES:], *dropped]
        self.header, self.raw = header, raw
        self.deleting = header.deletion_timestamp is not None

    def _secret_values(self, raw: bytes) -> list[str]:
        return list((parse_body(raw, self.kind.resource).get("data") or {}).values())

    def post_warning(self, reason: str, message: str) -> None:
        services = self.kind.services
        posting = services.settings.posting
        is_wanted = posting.failures and posting.level <= logging.WARNING
        if is_wanted and not posting.loggers and not self.gone:
            services.poster.post(self.reference(), "Warning", reason, self.redact(message))

    def __str__(self) -> str:
        name = "/".join(filter(None, (self.header.namespace, self.header.name)))
        return f"{self.kind.resource.kind} {name}"
