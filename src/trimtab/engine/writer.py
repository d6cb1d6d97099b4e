"""One write to an object, which is safe in a race.

It is worked out from the newest body, and is not sent if it would change nothing.
"""

from collections.abc import Awaitable, Callable
from typing import Final

from trimtab.client.collection import reread
from trimtab.client.errors import (
    ConflictError,
    InvalidError,
    NotFoundError,
    retry_after,
)
from trimtab.client.requests import JSON_PATCH, Request
from trimtab.client.tenure import current_tenure
from trimtab.client.wire import parse_header
from trimtab.core.errors import TrimtabError
from trimtab.core.patches import operations
from trimtab.core.retries import growing_delay
from trimtab.core.values import Json, encode
from trimtab.engine.tracked import Tracked

_RACES: Final = 10
# A write that is held up on its way must not land on the work of the Lease's next holder. So it
# tests the version, unless others edit the object so often that it would never get through.
_EXACT_RACES: Final = 3
_LONGEST_BACKOFF: Final = 30.0
# Dropped fields are found from the reply, so the server is spared its own search for them.
_UNCHECKED: Final = "fieldValidation=Ignore"


class ObjectGoneError(Exception):
    """There is nothing left to write to."""


class ContendedError(TrimtabError):
    def __init__(self) -> None:
        super().__init__("Others keep editing the same fields of this object.")


def backoff(failures: int, error: BaseException) -> float:
    return max(growing_delay(failures, 0.25, _LONGEST_BACKOFF), retry_after(error))


async def write(
    tracked: Tracked,
    change: Callable[[Json], Json | Awaitable[Json]],
    *,
    status: bool = False,
    exact: bool = False,
) -> tuple[Json, bytes]:
    """Make the object what `change` makes of it. Returns that, and what the server stored."""
    resource, transport = tracked.kind.resource, tracked.kind.services.client._transport
    for race in range(_RACES):
        if tracked.gone:
            raise ObjectGoneError
        header, raw, current = tracked.header, tracked.raw, tracked.body()
        changed = change(current)
        desired = changed if isinstance(changed, dict) else await changed
        is_exact = exact or (race < _EXACT_RACES and current_tenure.get() is not None)
        if not (patch := operations(current, desired, exact=is_exact)):
            return desired, raw
        path = resource.path(header.namespace, header.name, "status" if status else None)
        # Not repeated here: an object that keeps failing must not sit on a worker.
        request = Request(
            "PATCH",
            path,
            _UNCHECKED,
            encode(patch),
            JSON_PATCH,
            repeatable=False,
            log_warnings=False,
        )
        try:
            stored = (await transport.send(request)).data
        except (InvalidError, NotFoundError, ConflictError) as error:
            # A failed test and a deleted object look like other refusals, so go and see.
            newest = await reread(transport, resource, header)
            if newest is None:
                tracked.gone = True
                raise ObjectGoneError from None
            _take(tracked, newest)
            has_moved = tracked.header.resource_version != header.resource_version
            # Causes mean that the tests held. Only a deletion can have made the patch wrong.
            is_final = (
                error.causes and tracked.header.deletion_timestamp == header.deletion_timestamp
            )
            if not has_moved or is_final or isinstance(error, NotFoundError):
                raise
        else:
            return desired, _take(tracked, stored)
    raise ContendedError


def _take(tracked: Tracked, raw: bytes) -> bytes:
    """Returns that version as the store has it, if the watch was faster than the reply."""
    header = parse_header(raw)
    # The watch's echo of it will be no news, but it may hold someone else's edit too.
    if tracked.overlay(header, raw):
        tracked.review()
    return tracked.raw if tracked.header.resource_version == header.resource_version else raw
