"""Trimtab's own format: the state as JSON in the annotation `<name>.trimtab/state`.

Every later release must read what this one writes. `docs/state.md` describes the format.

Format 2 only adds keys to format 1, and a reader of format 1 may ignore them. So `v`, which says
what a reader must know, stays 1, and `format` says that the further keys are there.
"""

import base64
import zlib
from collections.abc import Collection, Iterator
from typing import Annotated, Any, ClassVar, Final

import msgspec
from msgspec.structs import replace

from trimtab.state.digests import MARK, Restorer, Vault
from trimtab.state.essence import MARKER, Scope
from trimtab.state.fitting import MAX_UNPACKED, fit_baseline, pack, packed_size
from trimtab.state.item_lists import KeyedList
from trimtab.state.item_tables import (
    ItemTable,
    records_of,
    suited_to_a_table,
    tabulate,
    without_messages,
    without_values,
)
from trimtab.state.outlines import KnownItems, Outline, Shape, rebuild
from trimtab.state.records import (
    DamagedStateError,
    NewerStateError,
    Progress,
    Reason,
    Record,
    State,
    Subject,
    as_moment,
)
from trimtab.values.json import MAX_DEPTH, UNKNOWN, Json, encode

VERSION: Final = 2
_READABLE_BY: Final = 1

_COMPRESS_ABOVE: Final = 8 * 1024
# Any more go into tables straight away.
_MOST_ITEM_RECORDS: Final = 500
_LEFT_FREE: Final = 2048
_LEAST_VALUE: Final = 64
_ENVELOPE_SIZE: Final = len('{"v":1,"zlib":""}')
_DAMAGE: Final = (msgspec.MsgspecError, zlib.error, ValueError, LookupError, RecursionError)

_Count = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
_Field = Annotated[tuple[str, ...], msgspec.Meta(min_length=1, max_length=MAX_DEPTH)]


class _Handler(msgspec.Struct, omit_defaults=True, rename="camel"):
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


class _Items(msgspec.Struct, omit_defaults=True):
    """One handler's items. In `handlers` it has a stand-in, whose baseline is unknown.

    Whoever can't read the table goes by the stand-in, and so calls the handler for every item.
    """

    # The handler's own record.
    handler: _Handler | None = None
    table: ItemTable | None = None
    # Of the whole table, if only a part of it or none is stored. This process still has it.
    digest: str | None = None


class _Document(msgspec.Struct, omit_defaults=True, rename="camel"):
    v: int
    uid: str
    revision: _Count
    api_version: str
    # The first is the common baseline.
    values: list[Any]
    whole: bool = True
    fields: tuple[_Field, ...] = ()
    handlers: dict[str, _Handler] = {}
    succeeded: dict[str, _Count] = {}
    format: int = _READABLE_BY
    # The handlers that are not behind themselves, and whose items a pass has begun to work on.
    begun: list[str] = []
    items: dict[str, _Items] = {}
    outlines: dict[str, Outline] = {}


class _Envelope(msgspec.Struct, omit_defaults=True):
    v: int
    zlib: str | None = None


_decode_envelope = msgspec.json.Decoder(_Envelope).decode
_decode_document = msgspec.json.Decoder(_Document).decode


class AnnotationFormat(msgspec.Struct, frozen=True):
    has_revisions: ClassVar[bool] = True

    builder: ClassVar[None] = None

    prefix: str

    def _key(self, subject: Subject) -> str:
        # A Deployment's controller keeps copying its annotations over its ReplicaSets' own.
        inherits = subject.body.get("kind") == "ReplicaSet"
        return f"{self.prefix}/replicaset-state" if inherits else f"{self.prefix}/state"

    def read(self, subject: Subject) -> State | None:
        text = subject.annotations.get(self._key(subject))
        return None if text is None else load(text, subject)

    def write(self, state: State, subject: Subject, limit: int) -> Json:
        key = self._key(subject)
        patch: dict[str, str | None] = {key: "", f"{self.prefix}/{MARKER}": "yes"}
        patch[key] = dump(state, subject, limit, subject.room(patch))
        return {"metadata": {"annotations": patch}}

    def erase(self, subject: Subject) -> Json:
        keys = (self._key(subject), f"{self.prefix}/{MARKER}")
        present = {key: None for key in keys if key in subject.annotations}
        return {"metadata": {"annotations": present}} if present else {}


def dump(state: State, subject: Subject, limit: int, room: int | None = None) -> str:
    """The state as text of `limit` bytes at most, unless it can't be made so small.

    Half of `room` stays free, for kubectl's copy of the object and for other operators. But while
    an item handler is unfinished, what fits at rest must still fit, beside its progress.
    """
    at_rest = limit if room is None else min(limit, room // 2)
    items = sum(it.item is not None for it in state.records.values()) if state.records else 0
    if items <= _MOST_ITEM_RECORDS:
        document = _to_document(state, subject)
        document.values = _escaped(document.values, subject)
        if text := _pack(document, at_rest):
            return text
    has_progress = bool(subject.lists and state.records) and room is not None
    most = min(limit, max(at_rest, (room or 0) - _LEFT_FREE)) if has_progress else at_rest
    # The parts are measured one by one, and together they may compress a little worse.
    for share in (0.99, 0.8):
        document = _fitted(state, subject, at_rest, int(most * share))
        if text := _pack(document, most):
            return text
    document.succeeded = {}
    for handler in document.handlers.values():
        handler.message = ""
    return _pack(document, MAX_UNPACKED) or encode(document).decode()


def _escaped(values: list[Any], subject: Subject) -> list[Any]:
    values = subject.vault.escape(values)
    return list(map(subject.vault.seal_secret, values)) if subject.hide_values else values


def _pack(document: _Document, limit: int) -> str | None:
    """None if it does not fit."""
    plain = encode(document)
    if len(plain) <= min(limit, _COMPRESS_ABOVE):
        return plain.decode()
    packed, size = pack(plain, limit - _ENVELOPE_SIZE)
    if packed is not None and size + _ENVELOPE_SIZE < len(plain):
        return encode(_Envelope(_READABLE_BY, packed)).decode()
    return plain.decode() if len(plain) <= limit else None


def _fitted(state: State, subject: Subject, at_rest: int, limit: int) -> _Document:
    """With the items' records in tables, and with digests for whatever there is no room for."""
    vault, known = subject.vault, KnownItems(state.baseline)
    found = {key: it.find(state.baseline) for key, it in subject.lists.items()}
    records, tabled = dict(state.records), {}
    for key, declared in subject.lists.items():
        own = {name: it for name, it in records.items() if it.item and it.parent == key}
        if own := suited_to_a_table(own, found[key], declared.rules):
            tabled[key] = own
            records = {name: it for name, it in records.items() if name not in own}
    document = _to_document(replace(state, records=records), subject, standing_in_for=tabled)
    plain, document.values = document.values, []
    left = limit - packed_size(document, limit)

    def lists_in(index: int) -> Iterator[tuple[KeyedList, KeyedList | None]]:
        """Each with the items that its outline may refer to."""
        for key, declared in subject.lists.items():
            if index == 0 and (common := found[key]):
                yield common, None
            elif index and (keyed := declared.find(plain[index])):
                common = found[key]
                location = common.location if common and common.fields == keyed.fields else ()
                yield keyed, known.beside(location, Shape(keyed.fields, ()))

    def fit_value(index: int, budget: int) -> int:
        [value] = _escaped([plain[index]], subject)
        if (size := packed_size(value, budget)) > budget:
            value, outlines, size = fit_baseline(value, lists_in(index), vault, budget)
            document.outlines |= {k: v for k, v in outlines.items() if k not in document.outlines}
        document.values.append(value)
        return size

    equal_share = left // (len(plain) + len(tabled))
    left -= fit_value(0, min(at_rest, left) if limit > at_rest else equal_share)
    # Items' progress matters more than other handlers' baselines, which get what remains.
    for number, (key, own) in enumerate(tabled.items()):
        table = tabulate(own, found[key], subject.lists[key].rules, known)
        table = replace(table, values=vault.escape(table.values))
        share = left * 9 // 10 // (len(tabled) - number)
        most = left - _LEAST_VALUE * len(plain)
        left -= _fit_table(document.items[key], table, vault, min(share, most), most)
        _note_items(document.items[key], known)
    for index in range(1, len(plain)):
        left -= fit_value(index, left // (len(plain) - index))
    if document.outlines:
        document.format = VERSION
    return document


def _note_items(items: _Items, known: KnownItems) -> None:
    if items.table is not None:
        known.add(items.table.shape.fields, (row.item for row in items.table.rows))


def _fit_table(items: _Items, table: ItemTable, vault: Vault, share: int, most: int) -> int:
    """Put there what fits its share, or else its keys if they fit at all. Returns the size."""
    smaller = table
    for reduce, limit in ((None, share), (without_messages, share), (without_values, most)):
        smaller = reduce(smaller) if reduce else smaller
        if (size := packed_size(smaller, limit)) <= limit:
            items.table, items.digest = smaller, reduce and vault.keep(table)
            return size
    items.digest = vault.keep(table)
    return len(items.digest)


def _to_document(
    state: State, subject: Subject, standing_in_for: Collection[str] = ()
) -> _Document:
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
        handlers[key] = _Handler(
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
    header = (_READABLE_BY, uid, state.revision, state.api_version)
    document = _Document(
        *header, values, scope.whole, scope.fields, handlers, dict(state.succeeded)
    )
    document.begun = begun
    for key in standing_in_for:
        document.items[key] = _Items(handlers.get(key))
        handlers[key] = _Handler(Progress.WAITING, place(UNKNOWN))
    if is_extended:
        document.format = VERSION
    return document


def _only_begun(baseline: Any) -> Record:
    return Record(baseline, begun=(baseline,))


def load(text: str, subject: Subject) -> State | None:
    """None if the state is another object's: a copy of an object is a new object."""
    try:
        data = _unpack(text)
        document = _decode_document(data)
        if document.uid != subject.body["metadata"]["uid"]:
            return None
        if MARK.encode() not in data:
            return _from_document(document, document.values, {})
        # A digest may stand for all that is remembered, which is not all of the essence.
        remembered = Scope(document.whole, document.fields).project(subject.essence)
        restorer = Restorer(subject.vault, [subject.essence, remembered])
        return _from_document(document, *_restored(document, restorer, subject.vault))
    except _DAMAGE as error:
        raise DamagedStateError(f"it can't be parsed ({type(error).__name__})") from error


def _restored(
    document: _Document, restorer: Restorer, vault: Vault
) -> tuple[list[Any], dict[str, Record]]:
    """The values, and the records in the tables. Each part may refer to those before it."""

    def rebuild_lists(known: KnownItems | None) -> None:
        """Where a list's digest leads to nothing, its outline gives what is known of it."""
        for mark, outline in document.outlines.items():
            if (outline.beside is None) == (known is None) and restorer.look_up(mark) is UNKNOWN:
                beside = known.beside(outline.beside or (), outline.shape) if known else None
                vault.values[mark] = rebuild(outline, beside, restorer.look_up)

    rebuild_lists(None)
    common = restorer.restore(document.values[0])
    known, records = KnownItems(common), {}
    for key, items in document.items.items():
        whole = vault.values.get(items.digest or "")
        if (table := whole if isinstance(whole, ItemTable) else items.table) is None:
            continue
        table = replace(table, values=restorer.restore(table.values))
        if (own := records_of(table, key, known)) is not None:
            records.update(own)
            # The stand-in is not needed.
            del document.handlers[key]
            document.handlers |= {key: items.handler} if items.handler else {}
        _note_items(items, known)
    rebuild_lists(known)
    return [common, *map(restorer.restore, document.values[1:])], records


def _unpack(text: str) -> bytes:
    envelope = _decode_envelope(text)
    if envelope.v > _READABLE_BY:
        raise NewerStateError(
            f"Its state has format {envelope.v}, which this release of Trimtab can't read. "
            "Upgrade Trimtab, or remove the annotation to start afresh."
        )
    if envelope.zlib is None:
        return text.encode()
    return zlib.decompressobj().decompress(base64.b64decode(envelope.zlib), MAX_UNPACKED)


def _check_ancestry(handler: _Handler, handlers: dict[str, _Handler]) -> None:
    for _ in range(MAX_DEPTH):
        if handler.parent is None or handler.parent not in handlers:
            return
        handler = handlers[handler.parent]
    raise ValueError("a handler is its own ancestor")


def _from_document(document: _Document, values: list[Any], items: dict[str, Record]) -> State:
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
