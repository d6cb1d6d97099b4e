"""An object that the API server deleted in spite of our finalizer.

A deletion looks for finalizers only as it begins, so one that is added while it is under way is
accepted and then ignored (kubernetes/kubernetes#77988). The deletion handlers are not run late:
the name is free again, and they might destroy what belongs to a new object of that name.
"""

from trimtab.cache.reads import Reads
from trimtab.controller.objects import ControlledObject
from trimtab.controller.reconcile.children.family import Family
from trimtab.controller.selection import Selection
from trimtab.errors import TrimtabError
from trimtab.handlers.calling.context import SharedArguments


def is_suspected(obj: ControlledObject, final: bytes) -> bool:
    """Whether the object of a DELETED event, `final`, seems to have gone with our finalizer on."""
    # An object that is merely missing from a relist comes as we last saw it, which proves nothing.
    if final is obj.raw or obj.deleting or not obj.kind.owns_objects:
        return False
    return obj.kind.settings.persistence.finalizer in (obj.header.finalizers or ())


async def clean_up_after(
    obj: ControlledObject, shared: SharedArguments, reads: Reads, family: Family
) -> None:
    try:
        # A watch with a selector also sends DELETED for an object that has only stopped matching.
        if await reads.get(obj.kind.resource, obj.header):
            return
        seen = Selection(shared, obj)
        if seen.has_deletion_handler():
            obj.logger.error(
                "Its deletion handlers did not run: the API server deleted it just as the "
                "finalizer was added. Clean up what its other handlers made. Its uid was %s.",
                obj.header.uid,
            )
        if obj.kind.handlers.owns_children:
            await family.release(seen.body)
    except TrimtabError as error:
        obj.logger.error(
            "It seems to have been deleted in spite of its finalizer, and what it made may be "
            "left behind. Its uid was %s. %s",
            *(obj.header.uid, error),
        )
