"""A table stores the records of one handler's unfinished items, in a few bytes each.

It repeats nothing that the list in the common baseline says. A row refers to its item there by
position, and holds an earlier value of the item as the fields in which that differs.
"""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Final

import msgspec
from msgspec.structs import replace

from trimtab.state.item_lists import KeyedList, Location
from trimtab.state.outlines import KnownItems, Shape, gaps, resolve_gaps, shape_of
from trimtab.state.records import Progress, Reason, Record, as_moment, item_record_key
from trimtab.values.json import MISSING, UNKNOWN, same
from trimtab.values.matching import identity_of
from trimtab.values.paths import Keys

_NO_MESSAGE: Final = "its error took too much room to be remembered"
# Stands for a value of which only the identity is known.
_FORGOTTEN: Final = 0


class Row(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True):
    # A reference as in an outline, or the bare key of an item that has no value anywhere.
    item: int | list[Any] | str
    # Its index, less that of the row before.
    step: int
    reason: Reason | None
    progress: Progress = Progress.WAITING
    attempts: Annotated[int, msgspec.Meta(ge=0, le=2**62)] = 0
    started: float | None = None
    retry_at: float | None = None
    seen: tuple[str, ...] = ()
    is_pending: bool = False
    message: str | None = ""
    is_refused: bool = False


class ItemTable(msgspec.Struct, frozen=True, omit_defaults=True):
    shape: Shape
    rows: list[Row]
    # For each row: its `old` and `tried` value and its begun ones, as `_difference` gives them.
    values: list[list[Any]]
    # Where in the common baseline the list is to whose items the rows refer.
    beside: Location = ()


def suited_to_a_table(
    records: Mapping[str, Record], found: KeyedList | None, rules: list[Keys]
) -> dict[str, Record]:
    """The records whose items are identified by the same fields as the table's."""
    fields, listed = _fields_of(records, found, rules), set(found.keys if found else ())

    def is_suited(record: Record) -> bool:
        key = _item_of(record)["key"]
        if key in listed:
            return True
        values = [it for it in _sides(record) if it is not None]
        return not values or any(identity_of(it, fields) == key for it in values)

    return {name: it for name, it in records.items() if is_suited(it)}


def tabulate(
    records: Mapping[str, Record], found: KeyedList | None, rules: list[Keys], known: KnownItems
) -> ItemTable:
    """Make a table of records that are `suited_to_a_table`."""
    sides = {name: _sides(record) for name, record in records.items()}
    present = [value for values in sides.values() for value in values if value is not None]
    fields = _fields_of(records, found, rules)
    shape, location = shape_of(fields, present), found.location if found else ()
    found = known.beside(location, shape)
    keys = [_item_of(record)["key"] for record in records.values()]
    rows, values, last_index = [], [], 0
    references = list(gaps(keys, found))
    for (name, record), key, gap, position in zip(
        records.items(), keys, references, resolve_gaps(references), strict=True
    ):
        reference: int | list[Any] | str
        if found is not None and gap is not None:
            reference, base = gap, found.items[position]
        elif named := [it for it in sides[name] if identity_of(it, fields) == key]:
            reference = shape.identity(named[0])
            base = shape.item(reference)
        else:
            reference, base = key, None
        index = _item_of(record)["index"]
        rows.append(_row(reference, index - last_index, record))
        values.append([_difference(value, base) for value in sides[name]])
        last_index = index
    return ItemTable(shape, rows, values, location)


def without_messages(table: ItemTable) -> ItemTable:
    """Drop the rows' messages, and round their times to whole seconds, which compress better."""
    rows = []
    for row in table.rows:
        if row.message:
            started, retry_at = (it and math.ceil(it) for it in (row.started, row.retry_at))
            row = replace(row, started=started, retry_at=retry_at, message=None)
        rows.append(row)
    return replace(table, rows=rows)


def without_values(table: ItemTable) -> ItemTable:
    values = [[it and _FORGOTTEN for it in row] for row in table.values]
    return replace(table, values=values)


def records_of(table: ItemTable, parent: str, known: KnownItems) -> dict[str, Record] | None:
    """None if too little is left of the baseline to say which items the rows are about."""
    shape, records, index = table.shape, {}, 0
    found = known.beside(table.beside, shape)
    references = resolve_gaps(it.item for it in table.rows)
    for row, reference, differences in zip(table.rows, references, table.values, strict=True):
        if isinstance(reference, int):
            if found is None:
                return None
            key, base = found.keys[reference], found.items[reference]
        elif isinstance(reference, list):
            base = shape.item(reference)
            if (identity := identity_of(base, shape.fields)) is None:
                raise ValueError("an item has no identity")
            key = identity
        else:
            key, base = reference, None
        old, tried, *begun = (_value(it, base, shape) for it in differences)
        index += row.step
        item = {"key": key, "index": index}
        item |= {side: it for side, it in (("old", old), ("tried", tried)) if it is not None}
        records[item_record_key(parent, key)] = Record(
            None,
            row.progress,
            row.reason,
            row.attempts,
            as_moment(row.started),
            as_moment(row.retry_at),
            _NO_MESSAGE if row.message is None else row.message,
            row.seen,
            parent,
            item,
            row.is_pending,
            tuple(begun),
            row.is_refused,
        )
    return records


def _item_of(record: Record) -> Mapping[str, Any]:
    assert record.item is not None
    return record.item


def _sides(record: Record) -> list[Any]:
    """Every value of its item that the record holds: `old`, `tried`, and the begun ones."""
    item = _item_of(record)
    return [item.get("old"), item.get("tried"), *record.begun]


def _fields_of(records: Mapping[str, Record], found: KeyedList | None, rules: list[Keys]) -> Keys:
    """The fields that identify items: the list's, or else the first that give a record its key."""
    if found is not None:
        return found.fields
    for record in records.values():
        values = [it for it in _sides(record) if it is not None]
        for fields in rules:
            if any(identity_of(it, fields) == _item_of(record)["key"] for it in values):
                return fields
    return ()


def _row(reference: int | list[Any] | str, step: int, it: Record) -> Row:
    return Row(
        reference,
        step,
        it.reason,
        it.progress,
        it.attempts,
        it.started,
        it.retry_at,
        it.seen,
        it.is_pending,
        it.message,
        it.is_refused,
    )


def _difference(value: Any, base: Any) -> list[Any] | None:
    """None for no value, `[]` for the base, `[value]`, or `[fields to set, names to remove]`."""
    if value is None:
        return None
    if value is base:
        return []
    if not (isinstance(value, dict) and isinstance(base, dict)):
        return [] if same(value, base) else [value]
    fields = {name: it for name, it in value.items() if not same(it, base.get(name, MISSING))}
    removed = [name for name in base if name not in value]
    return [fields, removed] if fields or removed else []


def _value(difference: Any, base: Any, shape: Shape) -> Any:
    match difference:
        case None:
            return None
        case []:
            return base
        case [value]:
            return value
        case [dict() as fields, list() as removed] if isinstance(base, dict):
            return {name: it for name, it in base.items() if name not in removed} | fields
        case int() if shape.fields and isinstance(base, dict):
            return shape.item(shape.identity(base))
    return UNKNOWN
