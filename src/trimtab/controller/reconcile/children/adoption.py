"""Decides whether an object that exists may be taken for a reconciler's child."""

from collections.abc import Collection, Mapping

from trimtab.controller.reconcile.children.family import Family
from trimtab.controller.reconcile.reconciler_state import ReconcilerState
from trimtab.errors import ChildError, Pending
from trimtab.state.child_marks import VERSION, Mark, Marks, controller_of, title_of
from trimtab.values.json import Json


def check_rights(
    family: Family,
    state: ReconcilerState,
    siblings: Collection[str],
    own: Mark,
    live: Json,
    *,
    adopt: bool,
) -> None:
    """Raises unless that object may be made, or kept as, the child that `own` describes."""
    controller, metadata, mark = controller_of(live), live["metadata"], family.marks.read(live)
    wanted = title_of(live["kind"], metadata.get("namespace"), metadata["name"])
    if mark is not None and mark.v > VERSION:
        raise ChildError(f"A later release of Trimtab made {wanted}. Upgrade Trimtab.")
    if controller is not None and controller["uid"] != own.owner:
        if mark is not None and mark.parent == own.parent:
            raise Pending(f"waiting for {wanted} to go with its earlier owner", delay=2)
        owner = f"{controller['kind']} {controller['name']}"
        raise ChildError(f"{wanted} is controlled by {owner}. Give this child another name.")
    if mark is not None and mark.parent != own.parent:
        if not adopt or family.watches.has_parent(mark.owner):
            raise ChildError(f"{wanted} belongs to {mark.parent}. Give this one another name.")
    elif mark is not None:
        if mark.reconciler in siblings and mark.reconciler != own.reconciler:
            raise ChildError(f"{wanted} is ensured by {mark.reconciler!r}. Leave it to one.")
    elif operator := _other_operator(live, family.marks.own.prefix):
        raise ChildError(f"{wanted} is a child of the operator {operator!r}. Use another name.")
    elif not (
        adopt
        or controller
        or metadata["uid"] in state.seen
        or (metadata.get("labels") or {}).get(family.marks.own.label) == own.owner
    ):
        raise ChildError(
            f"{wanted} exists already, and is not ours. Delete it, or pass adopt=True to take "
            "it over."
        )


def _other_operator(live: Json, own_prefix: str) -> str | None:
    annotations: Mapping[str, str] = live["metadata"].get("annotations") or {}
    prefixes = (key.removesuffix("/child") for key in annotations if key.endswith(".trimtab/child"))
    found = (it for it in prefixes if it != own_prefix and Marks(it).read(live))
    return next(found, "").removesuffix(".trimtab") or None
