"""Remembers work that had failed or was unfinished when its handler stopped selecting the object.

A filter that stops matching finishes nothing, so such work keeps the object from being ready. That
ends when the handler selects the object again, or when another of its sort begins to, as when an
edit moves an object from one reconciler to another.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from trimtab.core.status import Setback, Trouble
from trimtab.engine.roster import Slot
from trimtab.registry.callees import Callee
from trimtab.registry.handlers import Handler

_WHEN = ("when", "")


class AbandonedWork:
    __slots__ = ("_is_spec_edited", "_selected", "_stored", "troubles")

    def __init__(self, stored: Collection[str], *, is_spec_edited: bool) -> None:
        """Given the handlers that the stored status lists, and whether it is for an older spec."""
        self._stored, self._is_spec_edited = stored, is_spec_edited
        # By each handler's key, whether it selected the object when that was last asked.
        self._selected: dict[str, bool] = {}
        self.troubles: dict[str, Trouble] = {}

    def review(
        self, slots: Sequence[Slot], selected: Collection[str], unfinished: Mapping[str, Trouble]
    ) -> list[Slot]:
        """Note which handlers of one sort select the object. Returns those that just left work."""
        chosen = [it for it in slots if it.key in selected]
        left = []
        for slot in slots:
            is_stored = slot.key in self._stored and slot.key not in self._selected
            is_leaving = is_stored or (
                self._selected.get(slot.key, True) and slot.key in unfinished
            )
            if not (is_leaving or slot.key in self.troubles):
                continue
            if slot.key in selected or any(self._takes_over(it, slot) for it in chosen):
                self.troubles.pop(slot.key, None)
            elif is_leaving:
                # The status has the message of only the gravest trouble.
                forgotten = Trouble(Setback.RETRYING, slot.key, "it had not finished")
                self.troubles[slot.key] = unfinished.get(slot.key, forgotten)
                left.append(slot)
        self._selected |= {it.key: it.key in selected for it in slots}
        return left

    def _takes_over(self, slot: Slot, leaving: Slot) -> bool:
        # A creation handler that is selected later does not run, and so stands in for nobody.
        if not (slot.roles & leaving.roles) or (slot.reasons and not slot.follows_edits):
            return False
        if slot.key in self._selected:
            return not self._selected[slot.key]
        # Whom the object matched before a restart is unknown, so go by how they are declared.
        ours, theirs = _object_tests(slot.handlers[0]), _object_tests(leaving.handlers[0])
        differing = {it for it in ours.keys() & theirs.keys() if ours[it] != theirs[it]}
        # Two functions may well both hold, so with no sign of an edit they say nothing new.
        if leaving.key in self._stored and not self._is_spec_edited:
            differing.discard(_WHEN)
        return bool(differing)


def _object_tests(handler: Handler) -> dict[tuple[str, str], Any]:
    filters = handler.filters
    tests = {("label", key): test for key, test in filters.labels.items()}
    tests |= {("annotation", key): test for key, test in filters.annotations.items()}
    if filters.when is not None:
        tests[_WHEN] = filters.when
    if handler.path is not None:
        tests["field", handler.path.text] = filters.value
    return {key: it.function if isinstance(it, Callee) else it for key, it in tests.items()}
