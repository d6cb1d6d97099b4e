"""One pass over one object: finalizer, timers and daemons, change handlers, status, checkpoint.

It starts from the newest body and the stored state, so it is safe to run at any time.
"""

import functools
import time

from trimtab.client.wire import parse_body
from trimtab.core.errors import TrimtabError
from trimtab.core.retries import growing_delay
from trimtab.core.state import NewerStateError, Progress, Reason, Record, State
from trimtab.core.values import same
from trimtab.engine import background, finalizers, typed
from trimtab.engine.changes.step import run_change_handlers
from trimtab.engine.checkpoint import Checkpoint
from trimtab.engine.children import cleanup
from trimtab.engine.children.reconcilers import reconcile
from trimtab.engine.cycle import Cycle
from trimtab.engine.delivery import send
from trimtab.engine.interest import (
    has_deletion_handler,
    has_wanted_metadata,
    interested_roles,
    is_claimed,
)
from trimtab.engine.ledger import Ledger
from trimtab.engine.outbox import Outbox
from trimtab.engine.planning import blocks_deletion
from trimtab.engine.services import PassReport
from trimtab.engine.status import assessment
from trimtab.engine.status.keeper import Work
from trimtab.engine.storage import Storage
from trimtab.engine.tracked import Tracked
from trimtab.engine.upgrades import Upgrade
from trimtab.engine.writer import write
from trimtab.registry.handlers import Role
from trimtab.runtime.workers import Turn
from trimtab.schema.definitions import ResourceClass


class Pass:
    def __init__(self, tracked: Tracked, turn: Turn) -> None:
        self.tracked = tracked
        self.turn = turn
        self.roster = tracked.kind.roster
        self.finalizer = tracked.kind.services.settings.persistence.finalizer
        # Once it has come to its end: what is stored, and the handlers that failed for good.
        self.ledger: Ledger | None = None
        self.failures: list[str] = []
        # The seconds until a handler wants to run again.
        self.delay: float | None = None
        self.rejected: dict[ResourceClass, str] = {}
        self._has_written = False
        # As controller-runtime's metrics name it.
        self.result = "success"

    async def run(self) -> None:
        tracked = self.tracked
        if tracked.outbox is not None:
            await self._send_leftovers(tracked.outbox)
        if tracked.released or not tracked.kind.owns_objects:
            return None
        self._read()
        needs_finalizer = await self._prepare()
        held: set[str] = set()
        if tracked.deleting:
            held = set(finalizers.ours(tracked, self.body, is_needed=needs_finalizer))
            if not held:
                return await self._show_idle()
        storage = Storage(tracked, self.essence) if self.roster.slots else None
        ledger = await self._open_ledger(storage) if storage else None
        if ledger is None:
            if not (held or self.roster.reconcilers):
                return await self._show_idle()
            nothing = State(self.essence, self.roster.scope, "")
            storage, ledger = None, Ledger(nothing, self.essence, self.roster, tracked.header.uid)
        elif storage and self._has_nothing_to_do(ledger) and storage.holds(ledger, self.body):
            self.ledger = ledger
            return None
        cycle = Cycle(tracked, self.body, ledger, Outbox(), self.turn)
        cycle.rejected = self.rejected
        return await self._handle(cycle, Checkpoint(cycle, storage, held))

    @property
    def report(self) -> PassReport:
        version = self.tracked.kind.resource.api_version
        return PassReport(self.ledger.state(version) if self.ledger else None, self.failures)

    def covers_newest(self) -> bool:
        """Whether the newest version is our own checkpoint, with no news in it for anyone."""
        tracked, ledger = self.tracked, self.ledger
        if not self._has_written or ledger is None or tracked.raw is not tracked.last_raw:
            return False
        if ledger.records or tracked.deleting or tracked.unsaved or tracked.resuming:
            return False
        if self.roster.filters_may_read_status:
            return False
        body = tracked.body()
        # An edit that was undone meanwhile has left a generation for the standard status to show.
        for key in ("finalizers", "generation") if tracked.status_keeper else ("finalizers",):
            if body["metadata"].get(key) != self.body["metadata"].get(key):
                return False
        return same(tracked.kind.essence_of(body), self.essence)

    def _has_nothing_to_do(self, ledger: Ledger) -> bool:
        """As for most objects after a restart, and after someone's edit to the status."""
        tracked = self.tracked
        has_own_steps = (
            self.roster.reconcilers or tracked.status_keeper or tracked.has_unowned_children
        )
        return not (ledger.records or tracked.resuming or tracked.deleting or has_own_steps)

    def _read(self) -> None:
        self.body = self.tracked.body()
        self.essence = self.tracked.kind.essence_of(self.body)

    def _check_body(self) -> None:
        tracked, roster = self.tracked, self.roster
        if roster.models:
            is_ours = not tracked.deleting and has_wanted_metadata(tracked, self.body, self.essence)
            self.rejected = typed.rejections(tracked, self.body, roster.models if is_ours else ())
        if roster.has_standard_status:
            assessment.start_keeper(tracked, self.body)

    def _may_show(self) -> bool:
        """An object that no handler selects may be another operator's, so it is left alone."""
        keeper = self.tracked.status_keeper
        if keeper is None:
            return False
        if self._is_claimed(is_known=keeper.work is not None):
            keeper.is_claimed = True
            return True
        return keeper.let_go(self.body["metadata"].get("generation", 0))

    def _is_claimed(self, *, is_known: bool) -> bool:
        tracked, roster = self.tracked, self.roster
        if roster.claims_all or self.rejected:
            return True
        if tracked.deleting and is_known:
            return has_wanted_metadata(tracked, self.body, self.essence)
        return is_claimed(tracked, roster.claiming, self.body, self.essence, is_known=is_known)

    async def _show_idle(self) -> None:
        """The standard status of an object for which no handler runs in this pass."""
        tracked, keeper = self.tracked, self.tracked.status_keeper
        if keeper and self._may_show() and (keeper.work or not tracked.deleting):
            generation = self.body["metadata"].get("generation", 0)
            keeper.work = Work(generation, assessment.rejection(tracked), False, tracked.deleting)
            await send(tracked, Outbox())

    async def _send_leftovers(self, outbox: Outbox) -> None:
        """What handlers did must be written before they are asked again, or they would repeat."""
        tracked = self.tracked
        try:
            await send(tracked, outbox)
        except TrimtabError:
            # A deletion does not wait for what was left over from before it.
            if not tracked.deleting or outbox.is_for_deletion:
                raise
        if tracked.status_keeper is not None:
            tracked.status_keeper.settle()
        tracked.drop_outbox()

    async def _prepare(self) -> bool:
        """Get the finalizer right before anything runs that would need cleaning up after."""
        tracked, roster = self.tracked, self.roster
        self._check_body()
        wanted = (
            background.wanted_runners(tracked, self.body, self.rejected)
            if roster.background
            else {}
        )
        has_unowned_children = roster.owns_children and cleanup.is_needed(tracked, self.body)
        is_needed = bool(wanted or has_unowned_children) or (
            bool(roster.finalizing) and has_deletion_handler(tracked, self.body, self.essence)
        )
        is_right = finalizers.with_finalizer(tracked, self.body, is_needed=is_needed) is self.body
        # It stays while a timer or daemon winds down.
        if not is_right and (is_needed or not background.has_busy_runners(tracked)):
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
        is_new = state is None and not tracked.deleting
        interested = interested_roles(tracked, self.body, self.essence) if is_new else None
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
        before = tracked.kind.essence_of(earlier)
        for slot in () if same(before, self.essence) else self.roster.slots:
            if Reason.UPDATE in slot.reasons:
                ledger.records.setdefault(slot.key, Record(before))

    def _begin_resuming(self, ledger: Ledger) -> None:
        keys = {slot.key for slot in self.roster.slots if Role.RESUME in slot.roles}
        self.tracked.resuming = keys or None
        for key in keys:
            record = ledger.records.get(key)
            is_failed = record is not None and record.progress is Progress.FAILED
            if record and is_failed and record.baseline is not None and not self.tracked.deleting:
                ledger.records[key] = Record(
                    record.baseline, begun=record.begun, is_refused=record.is_refused
                )

    async def _handle(self, cycle: Cycle, checkpoint: Checkpoint) -> None:
        tracked, outbox = self.tracked, cycle.outbox
        keeper = tracked.status_keeper if self._may_show() else None
        assess = functools.partial(assessment.assess, cycle, checkpoint)
        outbox.checkpoint, cycle.assess = checkpoint, assess if keeper else None
        if keeper is not None:
            keeper.pass_outbox = outbox
        try:
            is_done = await run_change_handlers(cycle)
            checkpoint.is_over = is_done and await self._tend_children(cycle)
        finally:
            cycle.is_running = False
            if keeper is not None:
                keeper.work_ended(assess)
            # Even after an error, what the earlier handlers did is kept, to be written.
            cycle.stop_early_writes()
            await cycle.join_early_write()
            tracked.outbox = outbox
        before = tracked.raw
        await send(tracked, outbox)
        if keeper is not None:
            keeper.settle()
        tracked.drop_outbox()
        self._has_written = tracked.raw is not before
        self.ledger, self.failures = cycle.ledger, cycle.failures
        if cycle.next_retry is not None:
            self.delay = max(0.0, cycle.next_retry - time.time())
        if tracked.unsaved:
            again = growing_delay(tracked.unsaved[1], 1, 300)
            self.delay = again if self.delay is None else min(self.delay, again)
        self.result = "error" if cycle.has_errors else "requeue_after" if self.delay else "success"
        if cycle.failures and checkpoint.held and not tracked.released:
            self._explain_hold(cycle.ledger)

    async def _tend_children(self, cycle: Cycle) -> bool:
        """Deletion handlers may need the children, so those go after them."""
        tracked, slots = self.tracked, self.roster.slots
        if not cycle.deleting and self.roster.reconcilers:
            await reconcile(cycle)
        elif tracked.has_unowned_children and not any(
            blocks_deletion(it, cycle.ledger) for it in slots
        ):
            await cleanup.release(tracked, self.body)
        return not (cycle.deleting and tracked.has_unowned_children)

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
