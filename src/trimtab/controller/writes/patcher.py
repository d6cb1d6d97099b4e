"""One write to a handled object, which is safe in a race.

It is worked out from the newest body, and is not sent if it would change nothing.
"""

from collections.abc import Awaitable, Callable
from typing import Final

from trimtab.cache.reads import Reads
from trimtab.client.errors import ConflictError, InvalidError, NotFoundError, retry_after
from trimtab.client.lease_hold import current_hold
from trimtab.controller.objects import ControlledObject
from trimtab.controller.writes.writer import Writer
from trimtab.errors import TrimtabError
from trimtab.kube.json_patches import operations
from trimtab.values.backoff import growing_delay
from trimtab.values.json import Json

_RACES: Final = 10
# A write that is held up on its way must not land on the work of the Lease's next holder. So it
# tests the version, unless others edit the object so often that it would never get through.
_EXACT_RACES: Final = 3
_LONGEST_BACKOFF: Final = 30.0

# Given the newest body, it returns the desired one. It is asked again after a lost race.
Change = Callable[[Json], Json | Awaitable[Json]]


class ObjectGoneError(Exception):
    """There is nothing left to write to."""


class ContendedError(TrimtabError):
    def __init__(self) -> None:
        super().__init__("Others keep editing the same fields of this object.")


def write_backoff(failures: int, error: BaseException) -> float:
    return max(growing_delay(failures, 0.25, _LONGEST_BACKOFF), retry_after(error))


class Patcher:
    def __init__(self, writer: Writer, reads: Reads) -> None:
        self._writer = writer
        self._reads = reads

    async def write(
        self, obj: ControlledObject, change: Change, *, status: bool = False, exact: bool = False
    ) -> tuple[Json, bytes]:
        """Make the object what `change` makes of it. Returns that, and what the server stored.

        With `exact`, any edit by someone else meanwhile counts as a lost race.
        """
        resource = obj.kind.resource
        for race in range(_RACES):
            if obj.gone:
                raise ObjectGoneError
            header, raw, current = obj.header, obj.raw, obj.body()
            changed = change(current)
            desired = changed if isinstance(changed, dict) else await changed
            is_exact = exact or (race < _EXACT_RACES and current_hold.get() is not None)
            if not (patch := operations(current, desired, exact=is_exact)):
                return desired, raw
            try:
                stored = await self._writer.patch(resource, header, patch, status=status)
            except (InvalidError, NotFoundError, ConflictError) as error:
                # A failed test and a deleted object look like any refusal, so read the object.
                if (newest := await self._reads.get(resource, header)) is None:
                    obj.mark_gone()
                    raise ObjectGoneError from None
                obj.take_reply(newest)
                has_moved = obj.header.resource_version != header.resource_version
                # An error that names fields comes from validation, so the patch's tests held. A
                # new attempt could then differ only if the object's deletion has begun since.
                is_final = (
                    error.causes and obj.header.deletion_timestamp == header.deletion_timestamp
                )
                if not has_moved or is_final or isinstance(error, NotFoundError):
                    raise
            else:
                return desired, obj.take_reply(stored)
        raise ContendedError
