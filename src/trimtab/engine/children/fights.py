"""Warns when another manager keeps changing a field that a reconciler keeps putting back."""

from typing import Final

from trimtab.core.drift import Difference, other_managers
from trimtab.core.managed_fields import as_in_conflicts
from trimtab.core.pacing import Repairs
from trimtab.core.text import printable
from trimtab.core.values import Json
from trimtab.engine.children.reconciler_state import ReconcilerState
from trimtab.engine.children.requests import Wanted

_MAX_NAMED: Final = 5


def note_repair(
    state: ReconcilerState, wanted: Wanted, drifted: Json, drift: frozenset[Difference]
) -> None:
    """`drifted` is the child before the repair. Fields are named, and their values never."""
    tracked, services = state.tracked, state.tracked.kind.services
    paths = {as_in_conflicts(it.path).removeprefix("."): it.path for it in drift}
    state.repairs, now = state.repairs or Repairs(), services.loop.time()
    if not (fields := state.repairs.count(str(wanted), sorted(paths), now)[:_MAX_NAMED]):
        return
    own = services.related.marks.manager
    managers = sorted({name for it in fields for name in other_managers(paths[it], drifted, own)})
    # Removing or reordering makes nobody an owner, so the server does not record who did it.
    who = f"The manager {' or '.join(map(repr, managers))}" if managers else "Someone"
    text = printable(
        f"{who} keeps changing {', '.join(fields)} of {wanted}, and it is put back each time. "
        "Leave that out of the manifest, or stop the other writer."
    )
    state.repairs.note_fight(text, now)
    if tracked.kind.is_first((state.key, wanted.resource.name, *fields, *managers)):
        tracked.logger.warning("%s", text)
        tracked.post_warning("ChildConflict", text)
