"""Reads the marks that the operator left under an earlier name, as given with `--formerly`."""

import contextlib
from typing import TYPE_CHECKING

from trimtab.client.errors import NotFoundError
from trimtab.core.children import Mark, Marks
from trimtab.core.managed_fields import Path
from trimtab.core.resources import Resource
from trimtab.core.values import Json

if TYPE_CHECKING:
    from trimtab.engine.tracked import Tracked


def former_marks(tracked: "Tracked") -> list[Marks]:
    return [Marks(it) for it in tracked.kind.services.identity.former_prefixes]


def all_marks(tracked: "Tracked") -> list[Marks]:
    """The operator's own come first."""
    return [tracked.kind.services.related.marks, *former_marks(tracked)]


def read_mark(tracked: "Tracked", child: Json) -> Mark | None:
    return next(filter(None, (it.read(child) for it in all_marks(tracked))), None)


def noted_namespaces(tracked: "Tracked", parent: Json) -> list[str]:
    """Those that hold children of that parent, though they are not served."""
    return sorted({name for it in all_marks(tracked) for name in it.namespaces(parent)})


def marks_left_on(tracked: "Tracked", child: Json) -> list[Path]:
    """The earlier names' labels and annotations that the child still has."""
    return [
        ("f:metadata", f"f:{section}", f"f:{key}")
        for marks in former_marks(tracked)
        for section, key in (
            ("labels", marks.label),
            ("annotations", marks.annotation),
            ("annotations", marks.first_owner),
        )
        if key in (child["metadata"].get(section) or ())
    ]


async def list_children(tracked: "Tracked", owned: list[Resource]) -> None:
    """Finds those that no run has ensured under the new name, so that they can be pruned."""
    for marks in former_marks(tracked):
        elsewhere = noted_namespaces(tracked, tracked.body())
        for resource in owned:
            with contextlib.suppress(NotFoundError):
                await tracked.kind.services.related.list_former(marks, resource, elsewhere)
