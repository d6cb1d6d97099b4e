"""The JSON document that the state annotation holds, and how a `State` maps to it.

Format 2 only adds keys to format 1, and a reader of format 1 may ignore them. So `v`, which says
what a reader must know, stays 1, and `format` says that the further keys are there.
"""

from collections.abc import Collection
from typing import Annotated, Any, Final

import msgspec

from trimtab.state.essence import Scope
from trimtab.state.item_tables import ItemTable
from trimtab.state.outlines import Outline
from trimtab.state.records import Progress, Reason, Record, State, Subject, as_moment
from trimtab.values.json import MAX_DEPTH, UNKNOWN, encode

VERSION: Final = 2
READABLE_BY: Final = 1


_Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
_Field = Annotated[tuple[str, ...], msgspec.Meta(min_length=1, max_length=MAX_DEPTH)]


class StoredHandler(msgspec.Struct, omit_defaults=True, rename="camel"):
    progress: Progress
    # `baseline`, `old` and `tried` are places in the document's values.
    baseline: int | None = None
    reason: Reason | None = None
    attempts: _Count = 0
    started: float | None = None
    retry_at: float | None = None
    message: str = ""
    seen: tuple[str, ...] = ()
    parent: str | None = None
    key: str | None = None
    index: int = 0
    old: int | None = None
    tried: int | None = None
    pending: bool = False
    begun: tuple[int | None, ...] = ()
    refused: bool = False


class Items(msgspec.Struct, omit_defaults=True):
    """One handler's items. In `handlers` it has a stand-in, whose baseline is unknown.

    Whoever can't read the table goes by the stand-in, and so calls the handler for every item.
    """

    # The handler's own record.
    handler: StoredHandler | None = None
    table: ItemTable | None = None
    # The digest of the whole table, if less than that is stored. This process still has it all.
    digest: str | None = None


class Document(msgspec.Struct, omit_defaults=True, rename="camel"):
    v: int
    uid: str
    revision: _Count
    api_version: str
    # The values to which handlers refer by index. The first is the common baseline.
    values: list[Any]
    whole: bool = True
    fields: tuple[_Field, ...] = ()
    handlers: dict[str, StoredHandler] = {}
    succeeded: dict[str, _Count] = {}
    format: int = READABLE_BY
    # The handlers that are not behind themselves, and whose items a pass has begun to work on.
    begun: list[str] = []
    items: dict[str, Items] = {}
    outlines: dict[str, Outline] = {}


def to_document(state: State, subject: Subject, standing_in_for: Collection[str] = ()) -> Document:
    """`standing_in_for` names the handlers whose items go into tables, as `Items` explains."""
    values = [state.baseline]
    places = {encode(state.baseline): 0} if state.records else {}
    # Thousands of records may share one large baseline, which is then encoded only once.
    places_by_id = {id(state.baseline): 0}

    def place(value: Any) -> int:
        if id(value) not in places_by_id:
            index = places_by_id[id(value)] = places.setdefault(encode(value), len(values))
            if index == len(values):
                values.append(value)
        return places_by_id[id(value)]

    handlers, begun, is_extended = {}, [], bool(standing_in_for)
    for key, it in state.records.items():
        item = it.item or {}
        is_extended = is_extended or bool(it.begun)
        if it.begun and it.baseline is state.baseline and it == _only_begun(state.baseline):
            begun.append(key)
            continue
        handlers[key] = StoredHandler(
            it.progress,
            None if it.baseline is None else place(it.baseline),
            reason=it.reason,
            attempts=it.attempts,
            started=it.started,
            retry_at=it.retry_at,
            message=it.message,
            seen=it.seen,
            parent=it.parent,
            key=item.get("key"),
            index=item.get("index", 0),
            old=place(item["old"]) if "old" in item else None,
            tried=place(item["tried"]) if "tried" in item else None,
            pending=it.is_pending,
            begun=tuple(None if value is None else place(value) for value in it.begun),
            refused=it.is_refused,
        )
    scope, uid = state.scope, subject.body["metadata"]["uid"]
    document = Document(READABLE_BY, uid, state.revision, state.api_version, values)
    document.whole, document.fields = scope.whole, scope.fields
    document.handlers, document.succeeded, document.begun = handlers, dict(state.succeeded), begun
    for key in standing_in_for:
        document.items[key] = Items(handlers.get(key))
        handlers[key] = StoredHandler(Progress.WAITING, place(UNKNOWN))
    if is_extended:
        document.format = VERSION
    return document


def _only_begun(baseline: Any) -> Record:
    return Record(baseline, begun=(baseline,))


def _check_ancestry(handler: StoredHandler, handlers: dict[str, StoredHandler]) -> None:
    for _ in range(MAX_DEPTH):
        if handler.parent is None or handler.parent not in handlers:
            return
        handler = handlers[handler.parent]
    raise ValueError("a handler is its own ancestor")


def from_document(document: Document, values: list[Any], items: dict[str, Record]) -> State:
    def baseline(index: int) -> Any:
        if not isinstance(values[index], dict) and values[index] is not UNKNOWN:
            raise ValueError("a baseline is not a mapping")
        return values[index]

    records = {key: _only_begun(baseline(0)) for key in document.begun}
    for key, it in document.handlers.items():
        if it.parent is not None:
            _check_ancestry(it, document.handlers)
        sides = {"old": it.old, "tried": it.tried}
        item = {side: values[index] for side, index in sides.items() if index is not None}
        read_begun = baseline if it.key is None else values.__getitem__
        records[key] = Record(
            None if it.baseline is None else baseline(it.baseline),
            it.progress,
            reason=it.reason,
            attempts=it.attempts,
            started=as_moment(it.started),
            retry_at=as_moment(it.retry_at),
            message=it.message,
            seen=it.seen,
            parent=it.parent,
            item=None if it.key is None else item | {"key": it.key, "index": it.index},
            is_pending=it.pending,
            begun=tuple(None if index is None else read_begun(index) for index in it.begun),
            is_refused=it.refused,
        )
    records |= items
    scope = Scope(document.whole, document.fields)
    return State(
        baseline(0), scope, document.api_version, records, document.succeeded, document.revision
    )
