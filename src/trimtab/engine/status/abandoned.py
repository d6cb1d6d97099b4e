"""Remembers work that had failed or was unfinished when its handler stopped selecting the object.

A filter that stops matching finishes nothing, so such work keeps the object from being ready. That
ends when the handler selects the object again, or when another of its sort begins to, as when an
edit moves an object from one reconciler to another.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from trimtab.core.status import Trouble
from trimtab.engine.roster import Slot
from trimtab.registry.callees import Callee
from trimtab.registry.handlers import Handler


class AbandonedWork:
    __slots__ = ("_selected", "_was_edited_unseen", "troubles")

    def __init__(self, *, was_edited_unseen: bool) -> None:
        """`was_edited_unseen` says that the object was edited while the operator was down."""
        self._was_edited_unseen = was_edited_unseen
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
            is_leaving = self._selected.get(slot.key, True) and slot.key in unfinished
            if not (is_leaving or slot.key in self.troubles):
                continue
            if slot.key in selected or any(self._takes_over(it, slot) for it in chosen):
                self.troubles.pop(slot.key, None)
            elif is_leaving:
                self.troubles[slot.key] = unfinished[slot.key]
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
        return self._was_edited_unseen and _are_alternatives(slot.handlers[0], leaving.handlers[0])


def _are_alternatives(a: Handler, b: Handler) -> bool:
    """Whether both filter on the same thing, and want something different of it."""
    ours, theirs = _object_tests(a), _object_tests(b)
    return any(ours[subject] != theirs[subject] for subject in ours.keys() & theirs.keys())


def _object_tests(handler: Handler) -> dict[tuple[str, str], Any]:
    filters = handler.filters
    tests = {("label", key): test for key, test in filters.labels.items()}
    tests |= {("annotation", key): test for key, test in filters.annotations.items()}
    if filters.when is not None:
        tests["when", ""] = filters.when
    if handler.path is not None:
        tests["field", handler.path.text] = filters.value
    return {key: it.function if isinstance(it, Callee) else it for key, it in tests.items()}
