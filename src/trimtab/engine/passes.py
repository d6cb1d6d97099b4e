"""One pass over one object: finalizer, timers and daemons, change handlers, status, checkpoint.

It starts from the newest body and the stored state, so it is safe to run at any time.
"""

import contextlib
import time
from collections.abc import Iterator

from trimtab.client.wire import parse_body
from trimtab.core.errors import TrimtabError
from trimtab.core.retries import growing_delay
from trimtab.core.state import NewerStateError, Progress, Reason, Record, State
from trimtab.core.values import Json, same
from trimtab.engine import background, custody, filters, finalizers, showing, typed
from trimtab.engine.arguments import Call, snapshot
from trimtab.engine.changes import run_slot
from trimtab.engine.cycle import Cycle
from trimtab.engine.items import run_items
from trimtab.engine.ledger import Ledger
from trimtab.engine.ordering import in_order
from trimtab.engine.planning import Situation, blocks_deletion, candidates, is_due
from trimtab.engine.reconciling import reconcile
from trimtab.engine.roster import Slot
from trimtab.engine.services import Report
from trimtab.engine.standing import Work
from trimtab.engine.storage import Storage
from trimtab.engine.tracked import Tracked
from trimtab.engine.upgrades import Upgrade
from trimtab.engine.writer import Outbox, send, write
from trimtab.registry.handlers import Role
from trimtab.runtime.workers import Turn
from trimtab.schema.definitions import ResourceClass


class Pass:
    def __init__(self, tracked: Tracked, turn: Turn) -> None:
        self.tracked = tracked
        self.turn = turn
        self.roster = tracked.kind.roster
        self.finalizer = tracked.kind.services.settings.persistence.finalizer
        self.report = Report()
        # The seconds until a handler wants to run again.
        self.delay: float | None = None
        self.rejected: dict[ResourceClass, str] = {}
        self._has_written = self._keeps_state = False
        # As controller-runtime's metrics name it.
        self.result = "success"

    async def run(self) -> None:
        tracked = self.tracked
        await self._send_leftovers()
        if tracked.released or not tracked.kind.owns_objects:
            return None
        self._read()
        needs_finalizer = await self._prepare()
        held = (
            finalizers.ours(tracked, self.body, is_needed=needs_finalizer)
            if tracked.deleting
            else []
        )
        if tracked.deleting and not held:
            return await self._show_idle()
        storage = Storage(tracked, self.essence)
        ledger = await self._open_ledger(storage) if self.roster.slots else None
        if ledger is None and not (held or self.roster.reconcilers):
            return await self._show_idle()
        self._keeps_state = ledger is not None
        ledger = ledger or Ledger(
            State(self.essence, self.roster.scope, ""),
            self.essence,
            self.roster,
            tracked.header.uid,
        )
        cycle = Cycle(tracked, self.body, ledger, Outbox(), self.turn)
        cycle.rejected = self.rejected
        return await self._handle(cycle, storage, set(held))

    def covers_newest(self) -> bool:
        """Whether the newest version is our own checkpoint, with no news in it for anyone."""
        tracked, state = self.tracked, self.report.state
        if state is None or state.records or tracked.deleting or tracked.raw != tracked.last_raw:
            return False
        if (
            not self._has_written
            or tracked.unsaved
            or tracked.resuming
            or self.roster.filters_may_read_status
        ):
            return False
        tracked.last_raw, body = tracked.raw, tracked.body()
        # An edit that was undone meanwhile has left a generation for the standard status to show.
        keys = ("finalizers", "generation") if tracked.standing else ("finalizers",)
        is_alike = all(body["metadata"].get(it) == self.body["metadata"].get(it) for it in keys)
        return is_alike and same(self.roster.scope.essence(body, self.finalizer), self.essence)

    def _read(self) -> None:
        self.body = self.tracked.body()
        self.essence = self.roster.scope.essence(self.body, self.finalizer)

    def _check_body(self) -> None:
        tracked, roster = self.tracked, self.roster
        if roster.models:
            is_ours = not tracked.deleting and self._is_claimed(is_known=True)
            self.rejected = typed.rejections(tracked, self.body, roster.models if is_ours else ())
        if roster.has_standard_status:
            showing.open_standing(tracked, self.body)

    def _is_claimed(self, *, is_known: bool) -> bool:
        if self.roster.is_unfiltered:
            return True
        source = snapshot(self.body)
        for handler in self.roster.claiming:
            call = Call(handler, self.tracked, source, Reason.CREATE, None, self.essence)
            with contextlib.suppress(filters.FilterError):
                if filters.claims(call, self.body, is_known=is_known):
                    return True
        return False

    def _may_show(self) -> bool:
        """An object that no handler selects may be another operator's, so it is left alone."""
        standing = self.tracked.standing
        if standing is None:
            return False
        is_known = standing.work is not None or bool(self.rejected)
        if self._is_claimed(is_known=is_known):
            standing.is_claimed = True
            return True
        return standing.let_go(self.body["metadata"].get("generation", 0))

    async def _show_idle(self) -> None:
        """The standard status of an object for which no handler runs in this pass."""
        tracked, standing = self.tracked, self.tracked.standing
        if standing and self._may_show() and (standing.work or not tracked.deleting):
            generation = self.body["metadata"].get("generation", 0)
            standing.work = Work(generation, showing.rejection(tracked), False, tracked.deleting)
            await send(tracked, Outbox())

    async def _send_leftovers(self) -> None:
        """What handlers did must be written before they are asked again, or they would repeat."""
        tracked = self.tracked
        if tracked.outbox is None:
            return
        try:
            await send(tracked, tracked.outbox)
        except TrimtabError:
            # A deletion does not wait for what was left over from before it.
            if not tracked.deleting or tracked.outbox.is_for_deletion:
                raise
        tracked.outbox = None
        if tracked.standing is not None:
            tracked.standing.settle()

    async def _prepare(self) -> bool:
        """Get the finalizer right before anything runs that would need cleaning up after."""
        tracked, roster = self.tracked, self.roster
        self._check_body()
        wanted = (
            background.wanted_runners(tracked, self.body, self.rejected)
            if roster.background
            else {}
        )
        has_custody = roster.owns_children and custody.is_needed(tracked, self.body)
        is_needed = bool(wanted) or has_custody or self._has_deletion_handler()
        is_winding_down = not is_needed and background.has_busy_runners(tracked)
        if (
            not is_winding_down
            and finalizers.with_finalizer(tracked, self.body, is_needed=is_needed) is not self.body
        ):
            taken = set(finalizers.ours(tracked, self.body, is_needed=is_needed)) - {self.finalizer}
            await write(
                tracked, lambda body: finalizers.with_finalizer(tracked, body, is_needed=is_needed)
            )
            tracked.took_finalizer = tracked.took_finalizer or bool(taken and not tracked.deleting)
            before = self.essence
            self._read()
            if not same(before, self.essence):
                self._check_body()
        if roster.background and tracked.is_on_duty and not tracked.kind.services.workers.closed:
            background.sync_runners(tracked, {} if tracked.deleting else wanted, self.essence)
        return is_needed

    def _has_deletion_handler(self) -> bool:
        source = snapshot(self.body)
        for handler in self.roster.finalizing:
            call = Call(handler, self.tracked, source, Reason.NOOP, self.essence, self.essence)
            try:
                if filters.selects_object(call, self.body):
                    return True
            except filters.FilterError as error:
                filters.report(call, error)
                if self.finalizer in self.body["metadata"].get("finalizers", ()):
                    return True
        return False

    async def _open_ledger(self, storage: Storage) -> Ledger | None:
        """None for an object that no handler has ever been interested in: it is left unmarked."""
        tracked, roster = self.tracked, self.roster
        try:
            state = storage.load(self.body)
        except NewerStateError:
            if not tracked.deleting:
                raise
            state = None
        if state is not None and storage.is_outdated(state):
            state = await Upgrade(tracked, self.body, self.essence, state).run(storage)
        interested = self._interested_roles() if state is None and not tracked.deleting else None
        if interested is not None and not interested:
            tracked.last_raw, tracked.was_listed, tracked.was_passed_over = tracked.raw, False, True
            return None
        ledger = Ledger(state, self.essence, roster, tracked.header.uid)
        if interested and not (tracked.was_passed_over and Role.CREATE in interested):
            self._add_earlier_edits(ledger)
        if tracked.was_listed:
            tracked.was_listed = False
            if (state is not None or not roster.keeps_state) and not ledger.is_creating():
                self._begin_resuming(ledger)
        return ledger

    def _add_earlier_edits(self, ledger: Ledger) -> None:
        """An edit before the first pass, or the one that made it interesting, is a change too."""
        tracked = self.tracked
        if tracked.last_raw is None or tracked.last_raw is tracked.raw:
            return
        earlier = parse_body(tracked.last_raw, tracked.kind.resource)
        before = self.roster.scope.essence(earlier, self.finalizer)
        for slot in () if same(before, self.essence) else self.roster.slots:
            if Reason.UPDATE in slot.reasons:
                ledger.records.setdefault(slot.key, Record(before))

    def _interested_roles(self) -> set[Role]:
        roles, source = set(), snapshot(self.body)
        for handler in (it for slot in self.roster.slots for it in slot.handlers):
            call = Call(handler, self.tracked, source, Reason.CREATE, None, self.essence)
            try:
                if handler.role not in roles and filters.is_interested(call, self.body):
                    roles.add(handler.role)
            except filters.FilterError as error:
                filters.report(call, error)
        return roles

    def _begin_resuming(self, ledger: Ledger) -> None:
        keys = {slot.key for slot in self.roster.slots if Role.RESUME in slot.roles}
        self.tracked.resuming = keys or None
        for key in keys:
            record = ledger.records.get(key)
            is_failed = record is not None and record.progress is Progress.FAILED
            if record and is_failed and record.baseline is not None and not self.tracked.deleting:
                ledger.records[key] = Record(record.baseline)

    async def _handle(self, cycle: Cycle, storage: Storage, held: set[str]) -> None:
        tracked, ledger, outbox = self.tracked, cycle.ledger, cycle.outbox
        is_over = is_releasing = False

        def state() -> State:
            return ledger.state(self.roster.scope, tracked.kind.resource.api_version)

        def may_release() -> bool:
            is_blocked = any(blocks_deletion(slot, ledger) for slot in self.roster.slots)
            return (
                bool(held)
                and is_over
                and not is_blocked
                and not background.has_busy_runners(tracked)
            )

        def bookkeeping(body: Json, frugal: bool) -> Json:
            nonlocal is_releasing
            if not (is_releasing := may_release()):
                cycle.excuse_futile_edits(body)
                return storage.save(state(), body, frugal=frugal) if self._keeps_state else body
            # No state is written with it: nothing about that must keep the object from going.
            return finalizers.without(body, held)

        def confirm(raw: bytes) -> None:
            storage.confirm(raw)
            tracked.released = is_releasing

        def do_without(error: Exception) -> bool:
            if not is_releasing:
                storage.keep_in_memory(state(), error)
            return not is_releasing

        outbox.bookkeeping, outbox.on_sent, outbox.do_without = bookkeeping, confirm, do_without
        outbox.is_for_deletion = cycle.deleting

        def assess() -> Work | None:
            is_last = may_release() and held.issuperset(self.body["metadata"]["finalizers"])
            is_cut_short = cycle.is_before_reconcilers and not cycle.is_running
            return None if is_last or is_cut_short else showing.assess(cycle)

        standing = tracked.standing if self._may_show() else None
        cycle.assess = assess if standing else None
        try:
            is_over = await self._run_handlers(cycle) and await self._tend_children(cycle)
        finally:
            cycle.is_running = False
            if standing is not None:
                standing.work_ended(assess)
            # Even after an error, what the earlier handlers did is kept, to be written.
            cycle.stop_early_writes()
            await cycle.join_early_write()
            tracked.outbox = outbox
        before = tracked.raw
        await send(tracked, outbox)
        if standing is not None:
            standing.settle()
        tracked.outbox, self._has_written = None, tracked.raw is not before
        self.report = Report(state(), cycle.failures)
        if cycle.next_retry is not None:
            self.delay = max(0.0, cycle.next_retry - time.time())
        if tracked.unsaved:
            again = growing_delay(tracked.unsaved[1], 1, 300)
            self.delay = again if self.delay is None else min(self.delay, again)
        self.result = "error" if cycle.has_errors else "requeue_after" if self.delay else "success"
        if cycle.failures and held and not tracked.released:
            self._explain_hold(ledger)

    async def _run_handlers(self, cycle: Cycle) -> bool:
        """Whether every handler has had its turn."""
        tracked, ledger = self.tracked, cycle.ledger
        if not (ledger.records or tracked.resuming or cycle.deleting):
            return True
        situation = Situation(cycle.deleting, ledger.is_creating(), tracked.resuming or ())
        slots = {slot.key: slot for slot in self.roster.slots}
        for slot in map(slots.__getitem__, self._order(cycle, situation)):
            if cycle.is_interrupted:
                return False
            if cycle.rejected and any(it.model in cycle.rejected for it in slot.handlers):
                continue
            if self._is_parked(slot, ledger):
                continue
            if Role.ITEM in slot.roles:
                await run_items(cycle, slot)
            else:
                await run_slot(cycle, slot, situation)
            del slots[slot.key]
            if (
                slots
                and self._must_reread(cycle)
                and any(
                    key in ledger.records and is_due(ledger.records[key], ledger, time.time())
                    for key in slots
                )
            ):
                tracked.wake()
                return False
        return not slots

    def _must_reread(self, cycle: Cycle) -> bool:
        """Whether a patch has changed the essence, and the other handlers are to see that."""
        execution = self.tracked.kind.services.settings.execution
        if not execution.reread_after_patch or cycle.deleting or cycle.body is self.body:
            return False
        return not same(self.roster.scope.essence(cycle.body, self.finalizer), self.essence)

    def _order(self, cycle: Cycle, situation: Situation) -> Iterator[str]:
        lifecycle, slots = (
            self.tracked.kind.services.settings.execution.lifecycle,
            self.roster.slots,
        )
        if lifecycle is None:
            yield from (slot.key for slot in slots)
            return
        found = {slot.key: candidates(slot, cycle.ledger, situation) for slot in slots}
        due = {key: it for key, it in found.items() if it and it[1]}
        yield from (key for key in found if key not in due)
        for reason, _ in list(due.values())[:1]:
            yield from in_order(
                {key: it[1][0] for key, it in due.items()}, lifecycle, cycle, reason
            )

    async def _tend_children(self, cycle: Cycle) -> bool:
        """Deletion handlers may need the children, so those go after them."""
        tracked, slots = self.tracked, self.roster.slots
        if not cycle.deleting and self.roster.reconcilers:
            await reconcile(cycle)
        elif tracked.has_custody and not any(blocks_deletion(it, cycle.ledger) for it in slots):
            await custody.release(tracked, self.body)
        return not (cycle.deleting and tracked.has_custody)

    def _is_parked(self, slot: Slot, ledger: Ledger) -> bool:
        """What was tried and is unfinished waits for an object that no handler selects for now."""
        if self.roster.is_unfiltered or self.tracked.deleting:
            return False
        records = (ledger.records.get(slot.key), *ledger.children(slot.key).values())
        return any(it and it.attempts for it in records) and not self._is_claimed(is_known=True)

    def _explain_hold(self, ledger: Ledger) -> None:
        for slot in self.roster.slots:
            if (
                blocks_deletion(slot, ledger)
                and ledger.records[slot.key].progress is Progress.FAILED
            ):
                self.tracked.logger.error(
                    "It is not deleted, because %r has failed. Edit or annotate it to run the "
                    "handler again, or remove the finalizer %s to let it go.",
                    slot.key,
                    self.finalizer,
                )
