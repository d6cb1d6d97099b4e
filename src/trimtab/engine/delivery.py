"""Sends an outbox: handlers' edits in the order they were made, then the checkpoint.

Status goes first, so that a crash in between repeats a handler and loses nothing. An edit that
the server refuses fails its own handler, and the others go through.
"""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING

from trimtab.client.errors import (
    APIError,
    NotFoundError,
    is_too_large,
    refuses_content,
)
from trimtab.client.wire import parse_body
from trimtab.core.errors import TrimtabError
from trimtab.core.patches import leaves
from trimtab.core.status import Summary
from trimtab.core.text import shorten
from trimtab.core.values import Json
from trimtab.engine.dropped import dropped_fields, warn_of_dropped
from trimtab.engine.outbox import Edit, FunctionError, Outbox, with_status
from trimtab.engine.tracked import Tracked
from trimtab.engine.writer import ObjectGoneError, backoff, write
from trimtab.runtime.clock import pause
from trimtab.runtime.workers import Turn

if TYPE_CHECKING:
    from trimtab.engine.checkpoint import Checkpoint


async def send(tracked: Tracked, outbox: Outbox) -> None:
    while not await _Delivery(tracked, outbox).run():
        pass


async def send_patiently(
    tracked: Tracked, outbox: Outbox, turn: Turn, attempts: int | asyncio.Event
) -> None:
    """For handlers outside the pass: so many attempts, or until that is set. Errors are logged."""
    edits, failures = outbox.edits, 0
    while outbox.edits and not tracked.gone:
        try:
            await send(tracked, outbox)
        except ObjectGoneError:
            return
        except TrimtabError as error:
            failures += 1
            is_over = failures >= attempts if isinstance(attempts, int) else attempts.is_set()
            is_over = is_over or tracked.kind.services.workers.closed
            plan = "giving up" if is_over else "will try again"
            tracked.logger.error("Can't write for %s; %s. %s", edits[0].author, plan, error)
            if is_over:
                return
            stop = asyncio.Event() if isinstance(attempts, int) else attempts
            await turn.wait(pause(backoff(failures, error), stop))


class _Delivery:
    def __init__(self, tracked: Tracked, outbox: Outbox) -> None:
        self.tracked = tracked
        self.outbox = outbox
        self.is_split = "status" in tracked.kind.resource.subresources
        self.is_frugal = False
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
        is_last = (self.tracked.status_keeper if status else self.outbox.checkpoint) is not None
        edits = list(edits)
        while edits or is_last:
            try:
                return await self.send_together(edits, status=status, is_last=is_last)
            except (APIError, FunctionError) as error:
                if not _is_refusal(error):
                    raise
                if status and not edits:
                    return self.do_without_standard(error)
                if (
                    is_last
                    and not status
                    and not self.is_frugal
                    and isinstance(error, APIError)
                    and is_too_large(error)
                ):
                    self.is_frugal = True
                    continue
                if not edits:
                    if self.outbox.checkpoint and self.outbox.checkpoint.do_without(error):
                        return None
                    raise
                suspect = edits[0] if len(edits) == 1 and not is_last else _blame(edits, error)
                if suspect is None:
                    for edit in edits:
                        await self.send_alone(edit, status=status)
                    edits = []
                else:
                    self.refuse(suspect, error)
                    edits.remove(suspect)
        return None

    def do_without_standard(self, error: Exception) -> None:
        text = (
            f"The server refuses the standard status: {error}. To compare the CRD with what it "
            "needs, run `trimtab crd --status-schema`."
        )
        if self.tracked.kind.is_first("standard status refused"):
            self.tracked.logger.error("%s", text)
            self.tracked.post_warning("StatusRefused", text)

    async def send_alone(self, edit: Edit, *, status: bool) -> None:
        try:
            await self.send_together([edit], status=status, is_last=False)
        except (APIError, FunctionError) as error:
            if not _is_refusal(error):
                raise
            self.refuse(edit, error)

    async def send_together(self, edits: list[Edit], *, status: bool, is_last: bool) -> None:
        tracked, is_in_status = self.tracked, False
        summary: Summary | None = None
        keeper = tracked.status_keeper if is_last and status else None
        checkpoint = self.outbox.checkpoint if is_last and not status else None

        def change(current: Json) -> Json:
            nonlocal summary, is_in_status
            desired = self.edited(current, edits, status=status) if edits else current
            if keeper is not None:
                desired, summary = keeper.applied(desired, current, edits)
            elif checkpoint is not None:
                before, desired = desired, checkpoint.put_on(desired, frugal=self.is_frugal)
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
        desired = current
        for edit in edits:
            desired = edit.apply(desired)
        if self.is_split:
            desired = with_status(current, desired) if status else with_status(desired, current)
        if "status" not in current and desired.get("status") == {}:
            return with_status(desired, current)
        return desired

    async def save_in_status(self, checkpoint: "Checkpoint") -> bytes:
        """A storage of the user's may keep the state there."""

        def change(current: Json) -> Json:
            return with_status(current, checkpoint.put_on(current, frugal=self.is_frugal))

        return (await write(self.tracked, change, status=True))[1]

    def refuse(self, edit: Edit, error: Exception) -> None:
        tracked, reason = self.tracked, str(error)
        if isinstance(error, APIError):
            reason = f"the server refused what it wrote: {reason}"
        reason = shorten(tracked.redact(reason), 1000)
        tracked.logger.error("%s failed: %s", edit.author, reason)
        tracked.post_warning("HandlerFailed", f"{edit.author} failed: {reason}")
        self.outbox.edits.remove(edit)
        if edit.on_refusal:
            edit.on_refusal(reason)


def _is_refusal(error: Exception) -> bool:
    return not isinstance(error, APIError) or refuses_content(error)


def _blame(edits: Sequence[Edit], error: Exception) -> Edit | None:
    """The last edit that set a field which the server complains about."""
    causes = error.causes if isinstance(error, APIError) else []
    for field_name in (cause.get("field", "") for cause in causes):
        for edit in reversed(edits):
            for leaf in map(".".join, leaves(edit.patch)):
                if field_name == leaf or field_name.startswith((f"{leaf}.", f"{leaf}[")):
                    return edit
    return None
