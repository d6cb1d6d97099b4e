"""An edit is what one call of a handler asks to have written: its result, or its patch."""

from collections.abc import Sequence

import msgspec

from trimtab.handlers.arguments.views import PatchFn
from trimtab.kube.standard_status import with_conditions
from trimtab.values.json import Json, clone, to_json
from trimtab.values.patches import merge


class FunctionError(Exception):
    """One of `patch.fns` raised."""


class Edit(msgspec.Struct, frozen=True, eq=False):
    """One handler's result or patch."""

    author: str
    patch: Json
    fns: tuple[PatchFn, ...] = ()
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
    if len(edits) == 1 and not (edits[0].fns or edits[0].conditions):
        merged: Json = merge(body, edits[0].patch)
        return merged
    drafts: dict[int, Json] = {}
    has_fns = with_fns and any(edit.fns for edit in edits)
    # The functions edit in place, so they must reach nothing that is shared.
    body = clone(body) if has_fns else body
    try:
        for edit in edits:
            body = merge(body, clone(edit.patch) if has_fns else edit.patch, drafts)
            if edit.conditions:
                body = with_conditions(body, clone(list(edit.conditions)))
            for fn in edit.fns if has_fns else ():
                fn(body)
        return to_json(body, "body") if has_fns else body
    except Exception as error:
        if not has_fns:
            raise
        raise FunctionError(f"patch.fns raised {type(error).__name__}: {error}") from error
