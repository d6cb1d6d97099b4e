"""Sends an outbox: handlers' edits in the order they were made, then the checkpoint.

Status goes first, so that a crash in between repeats a handler and loses nothing. An edit that
the server refuses fails its own handler, and the others go through.
"""

import asyncio
import contextlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Final

from trimtab.client.errors import (
    APIError,
    NotFoundError,
    retry_after,
)
from trimtab.client.wire import parse_body
from trimtab.core.errors import TrimtabError
from trimtab.core.status import Summary
from trimtab.core.text import shorten
from trimtab.core.values import Json
from trimtab.engine.dropped import dropped_fields, warn_of_dropped
from trimtab.engine.outbox import Edit, FunctionError, Outbox, apply_edits, with_status
from trimtab.engine.refusals import Bisection, blame, is_about_size, is_refusal, reason_of, size_of
from trimtab.engine.tracked import Tracked
from trimtab.engine.writer import ObjectGoneError, backoff, write
from trimtab.runtime.clock import pause
from trimtab.runtime.workers import Turn

if TYPE_CHECKING:
    from trimtab.engine.checkpoint import Checkpoint

# If an object is too large with no more than this, the state makes room before an edit is refused.
_SMALL_EDITS: Final = 128 * 1024
_MOST_NAMED: Final = 3


async def send(tracked: Tracked, outbox: Outbox) -> None:
    is_done = False
    while not is_done:
        delivery = _Delivery(tracked, outbox)
        try:
            is_done = await delivery.run()
        finally:
            delivery.report_refusals()


async def send_patiently(
    tracked: Tracked, outbox: Outbox, turn: Turn, attempts: int | asyncio.Event
) -> None:
    """For handlers outside the pass: so many attempts, or until that is set. Errors are logged."""
    failures = 0
    while outbox.edits and not tracked.gone:
        # The edits may all be sent or refused by the time that the standard status fails.
        author = outbox.edits[0].author
        try:
            await send(tracked, outbox)
        except ObjectGoneError:
            return
        except TrimtabError as error:
            failures += 1
            is_over = failures >= attempts if isinstance(attempts, int) else attempts.is_set()
            is_over = is_over or tracked.kind.services.workers.closed
            plan = "giving up" if is_over else "will try again"
            tracked.logger.error("Can't write for %s; %s. %s", author, plan, error)
            if is_over:
                return
            stop = asyncio.Event() if isinstance(attempts, int) else attempts
            await turn.wait(pause(backoff(failures, error), stop))


class _Delivery:
    def __init__(self, tracked: Tracked, outbox: Outbox) -> None:
        self.tracked = tracked
        self.outbox = outbox
        self.is_split = "status" in tracked.kind.resource.subresources
        # Each refused edit's author, and the reason.
        self.refused: list[tuple[str, str]] = []
        self.status_was_dropped = False

    async def run(self) -> bool:
        """False if the status subresource has come or gone, and it must be done again."""
        edits, kind = self.outbox.edits, self.tracked.kind
        keeper = self.tracked.status_keeper if self.is_split else None
        # Readiness comes after them then, and needs no write before them.
        has_patches = keeper is not None and self.outbox.has_patches(self.tracked)
        if self.is_split:
            todo = [it for it in edits if it.touches_status and not it.status_is_sent]
            try:
                if todo or (keeper and (keeper.has_news or not has_patches)):
                    await self.send_status(todo)
            except NotFoundError:
                if await kind.status_has_moved() or "status" not in kind.resource.subresources:
                    return False
                raise
            except APIError as error:
                await self.save_beginning(error)
                raise
            for edit in todo:
                edit.status_is_sent = True
        todo = [it for it in edits if not self.is_split or it.reaches_beyond_status]
        if todo or self.outbox.checkpoint:
            await self.send_all(todo, status=False)
        if self.status_was_dropped:
            return False
        edits.clear()
        if has_patches and not self.tracked.released:
            await self.send_status([])
        return True

    async def send_status(self, edits: list[Edit]) -> None:
        if (keeper := self.tracked.status_keeper) is None:
            return await self.send_all(edits, status=True)
        try:
            async with keeper.lock:
                return await self.send_all(edits, status=True)
        except TrimtabError:
            # It must never be what holds a deletion.
            if edits or not self.outbox.is_for_deletion:
                raise

    async def send_all(self, edits: list[Edit], *, status: bool) -> None:
        """Send them together. Leave out those that the server refuses, and send the rest."""
        checkpoint = None if status else self.outbox.checkpoint
        is_last = (self.tracked.status_keeper if status else checkpoint) is not None
        edits = list(edits)
        while edits or is_last:
            try:
                return await self.send_together(edits, status=status, is_last=is_last)
            except (APIError, FunctionError) as error:
                if not is_refusal(error):
                    raise
                is_state_to_blame = is_about_size(error) and size_of(edits) < _SMALL_EDITS
                if checkpoint and is_state_to_blame and checkpoint.take_less_room():
                    continue
                if not edits:
                    if status:
                        return self.do_without_standard(error)
                    if checkpoint and checkpoint.do_without(error):
                        return None
                    raise
                is_alone = len(edits) == 1 and not is_last
                if blamed := {edits[0]: reason_of(error)} if is_alone else blame(edits, error):
                    self.refuse(blamed)
                    edits = [it for it in edits if it not in blamed]
                else:
                    await self.send_by_halves(edits, status=status)
                    edits = []
        return None

    def do_without_standard(self, error: Exception) -> None:
        fix = "To compare the CRD with what it needs, run `trimtab crd --status-schema`."
        fix = "The object is full; make room in it." if is_about_size(error) else fix
        text = f"The server refuses the standard status: {error}. {fix}"
        if self.tracked.kind.is_first(("standard status refused", fix)):
            self.tracked.logger.error("%s", text)
            self.tracked.post_warning("StatusRefused", text)

    async def send_by_halves(self, edits: list[Edit], *, status: bool) -> None:
        """Where the server does not say which edit it minds, that takes a few writes to find."""
        search = Bisection(edits)
        while part := search.next_part():
            try:
                await self.send_together(part, status=status, is_last=False)
            except (APIError, FunctionError) as error:
                if not is_refusal(error):
                    raise
                if search.refused(part):
                    self.refuse(dict.fromkeys(part, reason_of(error)))
            else:
                search.accepted(part)

    async def send_together(self, edits: list[Edit], *, status: bool, is_last: bool) -> None:
        tracked, is_in_status = self.tracked, False
        summary: Summary | None = None
        keeper = tracked.status_keeper if is_last and status else None
        checkpoint = self.outbox.checkpoint if is_last and not status else None

        async def change(current: Json) -> Json:
            nonlocal summary, is_in_status
            desired = self.edited(current, edits, status=status) if edits else current
            if keeper is not None:
                desired, summary = keeper.applied(desired, current, edits)
            elif checkpoint is not None:
                before, desired = desired, await checkpoint.put_on(desired)
                is_in_status = self.is_split and desired.get("status") is not before.get("status")
                desired = with_status(desired, before) if is_in_status else desired
            return desired

        exact = bool(edits) and any(edit.fns for edit in edits)
        desired, stored = await write(tracked, change, status=status, exact=exact)
        if keeper and summary:
            keeper.confirm(summary)
        if checkpoint is not None:
            checkpoint.confirm(await self.save_in_status(checkpoint) if is_in_status else stored)
        if edits and not tracked.deleting:
            resource = tracked.kind.resource
            kept = tracked.body() if stored is tracked.raw else parse_body(stored, resource)
            if lost := dropped_fields(tracked, edits, desired, kept, status=status):
                if not self.is_split and await tracked.kind.status_has_moved():
                    self.status_was_dropped = True
                else:
                    warn_of_dropped(tracked, lost)

    def edited(self, current: Json, edits: list[Edit], *, status: bool) -> Json:
        """With those parts of the edits that this write can carry."""
        desired = apply_edits(current, edits)
        if self.is_split:
            desired = with_status(current, desired) if status else with_status(desired, current)
        if "status" not in current and desired.get("status") == {}:
            return with_status(desired, current)
        return desired

    async def save_in_status(self, checkpoint: "Checkpoint") -> bytes:
        """A storage of the user's may keep the state there."""

        async def change(current: Json) -> Json:
            return with_status(current, await checkpoint.put_on(current))

        return (await write(self.tracked, change, status=True))[1]

    async def save_beginning(self, error: APIError) -> None:
        """The checkpoint must wait for the results. What the pass has begun need not."""
        checkpoint = self.outbox.checkpoint and self.outbox.checkpoint.of_beginning()
        if checkpoint is not None and not retry_after(error):
            with contextlib.suppress(TrimtabError):
                await _Delivery(self.tracked, Outbox([], checkpoint)).send_all([], status=False)

    def refuse(self, reasons: Mapping[Edit, str]) -> None:
        self.outbox.edits[:] = [it for it in self.outbox.edits if it not in reasons]
        shown = {it: shorten(self.tracked.redact(it), 1000) for it in set(reasons.values())}
        for edit, reason in reasons.items():
            self.refused.append((edit.author, shown[reason]))
            if edit.on_refusal:
                edit.on_refusal(shown[reason])

    def report_refusals(self) -> None:
        """Hundreds of items' results may be refused at once, which is worth one message."""
        refused = self.refused
        if len(refused) > _MOST_NAMED:
            refused = [(f"{refused[0][0]} and {len(refused) - 1} more calls", refused[0][1])]
        for author, reason in refused:
            self.tracked.logger.error("%s failed: %s", author, reason)
            self.tracked.post_warning("HandlerFailed", f"{author} failed: {reason}")
