"""What is yet to be written to an object: handlers' edits, and then the checkpoint."""

from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING

import msgspec

from trimtab.core.patches import Merger
from trimtab.core.status import with_conditions
from trimtab.core.values import Json, clone, same, to_json
from trimtab.core.views import PatchFn

if TYPE_CHECKING:
    from trimtab.engine.checkpoint import Checkpoint
    from trimtab.engine.tracked import Tracked


class FunctionError(Exception):
    """One of `patch.fns` raised."""


class Edit(msgspec.Struct, eq=False):
    """One handler's result or patch."""

    author: str
    patch: Json
    fns: tuple[PatchFn, ...] = ()
    # Called with the reason if the server refuses it.
    on_refusal: Callable[[str], None] | None = None
    status_is_sent: bool = False
    # Beside the standard status, conditions are merged by their types.
    conditions: tuple[Json, ...] = ()

    @property
    def touches_status(self) -> bool:
        return bool(self.fns) or "status" in self.patch

    @property
    def reaches_beyond_status(self) -> bool:
        return bool(self.fns) or len(self.patch) > ("status" in self.patch)

    def apply(self, body: Json) -> Json:
        return apply_edits(body, [self])


def apply_edits(body: Json, edits: Sequence[Edit], *, with_fns: bool = True) -> Json:
    """A body with the edits made in order, in time that grows only with their total size."""
    merger, has_fns = Merger(), with_fns and any(edit.fns for edit in edits)
    # The functions edit in place, so they must reach nothing that is shared.
    body = clone(body) if has_fns else body
    try:
        for edit in edits:
            body = merger.merge(body, clone(edit.patch) if has_fns else edit.patch)
            if edit.conditions:
                body = with_conditions(body, clone(list(edit.conditions)))
            for fn in edit.fns if has_fns else ():
                fn(body)
        return to_json(body, "body") if has_fns else body
    except Exception as error:
        if not has_fns:
            raise
        raise FunctionError(f"patch.fns raised {type(error).__name__}: {error}") from error


class Outbox(msgspec.Struct):
    """What is yet to be written. Sending it again after an error goes on where it stopped."""

    edits: list[Edit] = []
    checkpoint: "Checkpoint | None" = None

    @property
    def is_for_deletion(self) -> bool:
        return self.checkpoint is not None and self.checkpoint.is_for_deletion

    def close(self) -> None:
        """Let go of the pass, which refers back to this, so that all is freed at once."""
        if self.checkpoint is not None:
            self.checkpoint.close()
        self.edits, self.checkpoint = [], None

    def has_more_than(self, carried: Collection[Edit], tracked: "Tracked") -> bool:
        """Whether anything is left to write after a write to the status that has those edits."""
        unsent = {it for it in self.edits if it.touches_status and not it.status_is_sent}
        return not unsent.issubset(carried) or self.has_patches(tracked)

    def has_patches(self, tracked: "Tracked") -> bool:
        """Whether an edit is still to change something outside `status`."""
        if not (edits := [it for it in self.edits if it.reaches_beyond_status]):
            return False
        body = tracked.body()
        try:
            return not same(with_status(apply_edits(body, edits), body), body)
        except FunctionError:
            return True


def with_status(body: Json, source: Json) -> Json:
    """`body`, with the status that `source` has or lacks."""
    result = body.copy()
    if "status" in source:
        result["status"] = source["status"]
    else:
        result.pop("status", None)
    return result
