"""Warns when another manager keeps changing a field that a reconciler keeps putting back."""

from typing import Final

from trimtab.controller.reconcile.children.family import Family
from trimtab.controller.reconcile.children.requests import DesiredChild
from trimtab.controller.reconcile.reconciler_state import ReconcilerState
from trimtab.kube.apply.drift import Difference
from trimtab.kube.apply.managed_fields import as_in_conflicts, other_managers
from trimtab.values.json import Json
from trimtab.values.text import printable

_MAX_NAMED: Final = 5


def note_repair(
    family: Family,
    state: ReconcilerState,
    wanted: DesiredChild,
    drifted: Json,
    drift: frozenset[Difference],
    now: float,
) -> None:
    """`drifted` is the child before the repair. Fields are named, and their values never."""
    paths = {as_in_conflicts(it.path).removeprefix("."): it.path for it in drift}
    if not (fields := state.repairs.count(str(wanted), sorted(paths), now)[:_MAX_NAMED]):
        return
    own = family.marks.own.manager
    managers = sorted({name for it in fields for name in other_managers(paths[it], drifted, own)})
    # Removing or reordering makes nobody an owner, so the server does not record who did it.
    who = f"The manager {' or '.join(map(repr, managers))}" if managers else "Someone"
    text = printable(
        f"{who} keeps changing {', '.join(fields)} of {wanted}, and it is put back each time. "
        "Leave that out of the manifest, or stop the other writer."
    )
    state.repairs.note_fight(text, now)
    if family.parent.kind.is_first((state.key, wanted.resource.name, *fields, *managers)):
        family.parent.warn("ChildConflict", text)
