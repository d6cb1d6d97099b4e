"""Reads from a pass's ledger how far its handlers have got, for the standard status."""

from collections.abc import Iterator, Mapping

from trimtab.core.state import Progress, Reason, Record
from trimtab.core.status import Setback, Trouble
from trimtab.engine.ledger import Ledger
from trimtab.engine.roster import Roster
from trimtab.registry.handlers import Role


def unfinished(ledger: Ledger, roster: Roster, *, deleting: bool) -> dict[str, Record]:
    """During a deletion, only the deletion handlers count."""
    records = {
        key: record
        for key, record in ledger.live_records().items()
        if record.progress is not Progress.DONE
    }
    if not deleting:
        return records
    keys = [slot.key for slot in roster.slots if Role.DELETE in slot.roles]
    for key in keys:
        keys += ledger.children(key).keys() - keys
    return {
        key: records[key] for key in keys if key in records and records[key].reason is Reason.DELETE
    }


def troubles(records: Mapping[str, Record], ledger: Ledger) -> Iterator[Trouble]:
    """A parent that only waits for its sub-handlers leaves the word to them."""
    waiting = {it.parent for it in records.values() if it.progress is Progress.RETRYING}
    for key, record in records.items():
        if record.progress is Progress.FAILED and not ledger.is_edited_since(record):
            yield Trouble(Setback.FAILED, key, record.message)
        elif record.progress is Progress.RETRYING and key not in waiting:
            setback = Setback.PENDING if record.is_pending else Setback.RETRYING
            yield Trouble(setback, key, record.message)
