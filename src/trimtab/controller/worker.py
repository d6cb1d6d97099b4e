"""All that is remembered of one object. It turns the watch's news into passes and other jobs."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Final

import msgspec
from msgspec.structs import replace

from trimtab.cache.compaction import Compactor, Packed
from trimtab.client.errors import retry_after
from trimtab.client.lease_hold import LeaseHold
from trimtab.client.wire import Header, TooDeepError
from trimtab.controller import ignored_finalizer
from trimtab.controller.background.events import EventQueue
from trimtab.controller.background.indexing import Indexing
from trimtab.controller.background.runners import Runners
from trimtab.controller.changes.memory import ChangeMemory
from trimtab.controller.objects import ControlledObject
from trimtab.controller.parts import Parts, PassReport
from trimtab.controller.passes import Memory, Pass
from trimtab.controller.reconcile.children.family import Family
from trimtab.controller.reconcile.reconcilers import Reconcilers
from trimtab.controller.served_kind import ServedKind
from trimtab.controller.status.keeper import SHOWS_AFTER, StatusKeeper
from trimtab.controller.status.readiness import RunnerFacts
from trimtab.controller.writes.finalizers import Finalizer
from trimtab.controller.writes.outbox import Outbox
from trimtab.controller.writes.patcher import ObjectGoneError, write_backoff
from trimtab.controller.writes.storage import StateMemory
from trimtab.errors import TrimtabError
from trimtab.handlers.arguments.views import Memo, Source
from trimtab.handlers.calling.edits import Edit
from trimtab.handlers.registry import Role
from trimtab.kube.standard_status import gravest
from trimtab.scheduling.alarm import Alarm
from trimtab.scheduling.queue import Priority
from trimtab.scheduling.workers import WorkerPermit
from trimtab.state.records import NewerStateError

# The seconds until a write of only the standard status is tried again.
_STATUS_RETRY: Final = 3.0
# No object has this version. It stands for "none is handled, and no pass is asked for".
_NO_VERSION: Final = "none"
# A kind with no change handlers never reads these two records, so its objects share them.
_NO_STATE: Final = StateMemory(None)
_NO_CHANGES: Final = ChangeMemory()
# It stands for the present body in the state's record, while that body is packed.
_PACKED: Final = b""


class Keepsake(msgspec.Struct):
    """What a process remembers of an object while another replica has it."""

    memo: Memo | None = None
    # How far its resume handlers have got, since they run once in each process.
    changes: ChangeMemory | None = None


class ObjectWorker(ControlledObject):
    """The store's entry for the object, and the queue's job for its passes."""

    __slots__ = (
        "_alarm",
        "_compactor",
        "_events",
        "_failures",
        "_handled_version",
        "_has_passed",
        "_has_vanished",
        "_indexing",
        "_is_due",
        "_is_passing",
        "_memory",
        "_parts",
        "_unsent",
        "_was_paused",
        "_was_unassigned",
        "shard",
    )

    def __init__(
        self, kind: ServedKind, header: Header, raw: bytes, parts: Parts, compactor: Compactor
    ) -> None:
        super().__init__(kind, header, raw)
        handlers, finalizer, self._parts = kind.handlers, Finalizer(kind), parts
        runners = None
        if handlers.background:
            runners = Runners(self, parts.caller, parts.sender, parts.workers, parts.daemons)
        state, changes = _NO_STATE, _NO_CHANGES
        if handlers.changes:
            state, changes = StateMemory(raw if handlers.keeps_state else None), ChangeMemory()
        self._memory = Memory(finalizer, state, changes, runners, self._reconcilers(finalizer))
        self._indexing = Indexing(self, parts.caller) if handlers.indexes else None
        self._events: EventQueue | None = None
        # A pass whose handlers have run, and whose writes have failed.
        self._unsent: Pass | None = None
        self._alarm: Alarm | None = None
        self._failures = 0
        # The version that is known to need no pass. None says that a pass is wanted in any case.
        self._handled_version: str | None = None
        # The object seems to have gone in spite of our finalizer, and its cleanup is still to come.
        self._has_vanished = False
        self._is_due = self._is_passing = self._has_passed = self._was_unassigned = False
        self._was_paused = False
        self.shard = 0
        self._compactor = compactor
        compactor.note_use(self)

    # What the other parts of the controller ask of it.

    @property
    def is_closing(self) -> bool:
        return self._parts.workers.closed

    @property
    def is_woken(self) -> bool:
        """Whether a pass is asked for, even if the object stays as it is."""
        return self._handled_version is None

    @property
    def reconcilers(self) -> Reconcilers | None:
        return self._memory.reconcilers

    @property
    def has_busy_runners(self) -> bool:
        return self._memory.runners is not None and self._memory.runners.is_any_running

    @property
    def runner_facts(self) -> Collection[RunnerFacts]:
        return self._memory.runners.all if self._memory.runners else ()

    def claim_task(self) -> None:
        self.unpack()
        super().claim_task()

    def wake(self, priority: Priority = Priority.FRESH) -> None:
        self._handled_version = None
        self.review(priority)

    def review(self, priority: Priority = Priority.FRESH) -> None:
        if self.is_assigned and not self.gone:
            self._is_due = True
            self._follow_pause()
            self._parts.workers.add(self, priority)

    def report(self, message: str | None, version: str | None, ready: bool | None) -> None:
        (self.status.report if self.status else super().report)(message, version, ready)

    def absorb(self, edit: Edit, seen: Source) -> Edit:
        return edit if self.status is None else self.status.absorb(edit, seen)

    def _secrets_read(self) -> Iterator[str]:
        reconcilers = self._memory.reconcilers
        return iter(()) if reconcilers is None else reconcilers.secrets_read()

    def _earlier_secret_values(self) -> Iterable[str]:
        state = self._memory.state
        yield from super()._earlier_secret_values()
        yield from (it for it in (state.digested or {}).values() if isinstance(it, str))
        if state.last_raw is not None and state.last_raw is not self.raw:
            yield from self._secret_values(state.last_raw)

    # What the informer and the election tell it.

    def hold(self, header: Header, raw: bytes) -> None:
        if self._memory.state.last_raw == _PACKED:
            self.unpack()
        super().hold(header, raw)
        self._compactor.forget(self)  # With the packed form of the earlier version.
        if not self.gone:
            self._compactor.note_use(self)

    def observed(self, event: str | None, raw: bytes, is_news: bool) -> None:
        priority, workers = Priority.FRESH if event else Priority.BACKGROUND, self._parts.workers
        if event is None and not self._has_passed:
            self._memory.changes.note_listed()
        if self._indexing is not None:
            workers.add(self._indexing, priority)
        self._announce(event, raw, priority)
        if self.gone:
            self._has_vanished = self.is_assigned and ignored_finalizer.is_suspected(self, raw)
            self.retire()
            self._tell_observer(PassReport())
            if self._has_vanished:
                # The cleanup is queued, so that it follows any pass that is still making a child.
                workers.add(self, priority)
        elif is_news:
            if self.deleting and self._memory.runners is not None:
                self._memory.runners.stop()
            # With only event handlers and indexes, all that a pass could do is remove a finalizer.
            if not self.kind.handlers.is_passive or self.header.finalizers or self._parts.observer:
                self.review(priority)

    def admit(self, is_assigned: bool, lease_hold: LeaseHold | None, shard: int = 0) -> None:
        """Say whether this process handles the object, before the informer first tells of it."""
        self.is_assigned, self.lease_hold, self.shard = is_assigned, lease_hold, shard

    def dismiss(self) -> Keepsake | None:
        """Its shard has left, and nothing works on it. Returns what must outlast this worker."""
        self.mark_gone()
        self.retire()
        resumes = self._has_passed and any(
            Role.RESUME in it.roles for it in self.kind.handlers.changes
        )
        if self._memo is None and not resumes:
            return None
        return Keepsake(self._memo, self._memory.changes if resumes else None)

    def recall(self, keepsake: Keepsake) -> None:
        """Go on from what `dismiss` gave, before the informer first tells of the object."""
        self._memo = keepsake.memo
        if keepsake.changes is not None:
            self._memory, self._has_passed = replace(self._memory, changes=keepsake.changes), True

    def assign(self, is_assigned: bool, lease_hold: LeaseHold | None) -> None:
        """Give the object to this process, as if it were newly listed, or take it away."""
        self.lease_hold = lease_hold or self.lease_hold
        if is_assigned == self.is_assigned:
            return
        self.is_assigned = is_assigned
        if not is_assigned:
            self._was_unassigned = True
            self._stop_scheduled_work()
            return
        if not self._has_passed:
            self._memory.changes.note_listed()
        self._announce(None, self.raw, Priority.BACKGROUND)
        self.wake(Priority.BACKGROUND)

    def retire(self) -> None:
        """Stop all work for the object, which is gone or no longer watched."""
        if self._memory.reconcilers is not None:
            self._parts.child_watches.disown(self._memory.reconcilers)
        self._compactor.forget(self)
        if self._indexing is not None and self.gone:
            self._indexing.forget()
        self._stop_scheduled_work()
        self._forget_if_gone()

    async def fill_indexes(self) -> None:
        if self._indexing is not None:
            await self._indexing.run(WorkerPermit())

    # Its passes.

    async def run(self, permit: WorkerPermit) -> None:
        self._is_due = False
        if self._has_vanished:
            await self._clean_up_after_vanishing()
        if self.gone or self.released or self._handled_version == self.header.resource_version:
            return
        if not self.is_assigned:
            return
        if self._was_unassigned:
            self._start_afresh()
        self.claim_task()
        self._handled_version, self._decoded = _NO_VERSION, ()
        self._has_passed = self._is_passing = True
        meter, result = self._parts.meter, "error"
        end = meter.begin("pass", (self.kind.resource.name,), self) if meter.is_on else None
        try:
            result = await self._pass(permit)
        except ObjectGoneError:
            result = "success"
        except Exception as error:
            self._fail(error)
        finally:
            self._decoded, self._is_passing = None, False
            self._compactor.note_use(self)
            self._forget_if_gone()
            if end:
                end(result)

    async def _pass(self, permit: WorkerPermit) -> str:
        """Returns the result for the metrics."""
        if self._indexing is not None:
            await self._indexing.run(permit)
        if self._unsent is not None:
            await self._send_unsent(self._unsent)
        if self.released or not self.kind.owns_objects:
            self._wait_for_next(None, PassReport)
            return "success"
        if self.status is None and self.kind.handlers.has_standard_status:
            self.status = StatusKeeper(self, self._parts.clock, self)
        this = Pass(self, self._memory, self._parts)
        try:
            await this.run(permit)
        finally:
            self._unsent = this if this.has_unsent_work else None
        if self._handled_version is not None and this.covers_newest():
            self._handled_version, self._is_due = self.header.resource_version, False
            self._parts.workers.withdraw(self)
        self._wait_for_next(this.delay, lambda: this.report)
        return this.result

    async def _send_unsent(self, earlier: Pass) -> None:
        """What handlers did must be written before they are asked again, or they would repeat."""
        try:
            await earlier.send()
        except TrimtabError:
            # A deletion does not wait for what was left over from before it.
            if not self.deleting or earlier.is_for_deletion:
                raise
        self._drop_unsent()

    def _wait_for_next(self, delay: float | None, report: Callable[[], PassReport]) -> None:
        self._failures = 0
        self._wake_in(delay)
        if self._parts.observer is not None:
            self._tell_observer(report())

    def _fail(self, error: Exception) -> None:
        if isinstance(error, RecursionError):
            error = TooDeepError()
        self._failures += 1
        if isinstance(error, TooDeepError | NewerStateError):
            delay, text = None, f"It is not handled. {error}"
        else:
            delay = write_backoff(self._failures, error)
            text = f"Can't finish with it; will try again in {delay:g} s. {error}"
        self._wake_in(delay)
        # An outage fails every object alike, so only failures 1, 2, 4, 8 and so on are logged.
        if self._failures.bit_count() == 1:
            self.logger.error(
                "%s", text, exc_info=None if isinstance(error, TrimtabError) else error
            )
        if delay is None or self._failures == 4:
            self.post_warning("NotHandled", text)
        self._tell_observer(PassReport(problem=self.redact(text)))

    async def _clean_up_after_vanishing(self) -> None:
        self.claim_task()
        try:
            parts, reconcilers = self._parts, self._memory.reconcilers
            # If a write found the object gone before the watch said so, its records are dropped.
            family = reconcilers.family if reconcilers else self._family(self._memory.finalizer)
            await ignored_finalizer.clean_up_after(self, parts.caller.shared, parts.reads, family)
        finally:
            self._has_vanished = False
            self._forget_if_gone()

    # Writes outside a pass.

    @property
    def has_leftovers(self) -> bool:
        has_any = self._unsent is not None or (self.status is not None and self.status.has_news)
        # With no Lease to guard it, a paused operator's write might land on its peer's.
        return has_any and (self.is_assigned or self.lease_hold is not None)

    async def send_leftovers(self) -> None:
        """Write what is still unwritten, before the operator stops or the object's shard moves."""
        self.claim_task()
        await (self._unsent.send() if self._unsent else self._parts.sender.send(self, Outbox()))
        self._drop_unsent()

    async def write_status(self) -> None:
        if (keeper := self.status) is None or self.gone or self.released:
            return
        self.claim_task()
        try:
            await self._parts.sender.send(self, Outbox())
        except ObjectGoneError:
            return
        except TrimtabError as error:
            if self.kind.is_first(("status not written", type(error))):
                self.logger.error("Can't write the standard status; will try again. %s", error)
            keeper.show_in(max(_STATUS_RETRY, retry_after(error)))
        else:
            self._tell_observer(PassReport(is_status_only=True))

    # Its records.

    def compact(self, packed: Packed | None) -> None:
        """Timers and daemons use it from other threads at any time, so it then stays as it is."""
        memory, compactor, keeper = self._memory, self._compactor, self.status
        is_busy = self._is_passing or self._unsent or self._events or (keeper and keeper.is_writing)
        if is_busy or memory.runners:
            return
        self._share_header(compactor)
        if keeper is not None:
            keeper.compact(compactor)
        if memory.reconcilers is not None:
            memory.reconcilers.compact()
        # Two equal strings become one, which saves the memory of the other.
        if self._handled_version == self.header.resource_version:
            self._handled_version = self.header.resource_version
        # A sample outlives its object, which a Secret's values must not.
        if isinstance(raw := self._raw, Packed) or self.is_secret:
            return
        if (packed := packed or compactor.pack(raw)) is not None:
            self._raw = packed
            if memory.state.last_raw is raw:
                memory.state.note_version(_PACKED, memory.state.revision)

    def unpack(self) -> None:
        if isinstance(packed := self._raw, Packed):
            super().unpack()
            if (state := self._memory.state).last_raw == _PACKED:
                state.note_version(self.raw, state.revision)
            if not self.gone:
                self._compactor.note_unpacked(self, packed)

    def _reconcilers(self, finalizer: Finalizer) -> Reconcilers | None:
        if not self.kind.handlers.reconcilers:
            return None
        parts = self._parts
        reconcilers = Reconcilers(self, self._family(finalizer), parts.input_watches, parts.caller)
        parts.child_watches.adopt(reconcilers)
        return reconcilers

    def _family(self, finalizer: Finalizer) -> Family:
        parts = self._parts
        watches = parts.child_watches
        return Family(self, watches, parts.reads, parts.writer, parts.patcher, finalizer)

    def _announce(self, event: str | None, raw: bytes, priority: Priority) -> None:
        if self.kind.handlers.events and self.is_assigned:
            parts = self._parts
            self._events = self._events or EventQueue(
                self, parts.caller, parts.sender, parts.workers, self._indexing, self._events_ended
            )
            self._events.add(event, raw, priority)

    def _events_ended(self) -> None:
        self._events = None
        if not self.gone:
            self._compactor.note_use(self)
        if self._parts.observer is not None:
            self.wake()

    def _follow_pause(self) -> None:
        """Stop timers and daemons at once, since a slow handler may keep the next pass waiting."""
        try:
            pause = self.pause
        except (TooDeepError, RecursionError):
            return  # The pass meets the same error, and reports it.
        if (pause is not None) == self._was_paused or self.kind.handlers.is_passive:
            return
        self._was_paused = pause is not None
        if pause is not None:
            self.logger.info("It is paused by %s.", pause)
            self._memory.pause()
            if self.status is not None:
                self.status.pause_began()
                if self._is_passing:
                    self.status.show_in(SHOWS_AFTER)
        elif not self.deleting:
            self.logger.info("It is no longer paused.")

    def _wake_in(self, delay: float | None) -> None:
        if self._alarm is not None or delay is not None:
            self._alarm = self._alarm or Alarm(self._parts.clock)
            self._alarm.set(None if self.gone else delay, self.wake)

    def _stop_scheduled_work(self) -> None:
        self._wake_in(None)
        for record in (self._memory.runners, self._memory.reconcilers):
            if record is not None:
                record.stop()
        if self.status is not None:
            self.status.retire()

    def _start_afresh(self) -> None:
        """Forget all but the runners, since another process may have handled it meanwhile."""
        self._drop_unsent()
        memory, self.status, self._was_unassigned = self._memory, None, False
        state, reconcilers = (
            StateMemory(None, memory.state.digested),
            self._reconcilers(memory.finalizer),
        )
        self._memory = replace(memory, state=state, reconcilers=reconcilers)
        if memory.reconcilers is not None:
            memory.reconcilers.close()

    def _drop_unsent(self) -> None:
        if self._unsent is not None:
            self._unsent.close()
            self._unsent = None

    def _forget_if_gone(self) -> None:
        """Drop the records that refer back to this worker, so that it is freed at once."""
        if not self.gone or self._is_passing or self._has_vanished:
            return
        self._compactor.forget(self)
        self._drop_unsent()
        self._stop_scheduled_work()
        if (reconcilers := self._memory.reconcilers) is not None:
            self._parts.child_watches.disown(reconcilers)
            reconcilers.close()
        self._memory = replace(self._memory, runners=None, reconcilers=None)
        if self._indexing is not None:
            self._indexing.forget()
        self.status = self._indexing = None

    def _tell_observer(self, report: PassReport) -> None:
        if (observer := self._parts.observer) is None:
            return
        states = self._memory.reconcilers.states if self._memory.reconcilers else ()
        is_busy = self._is_due or self._events is not None or any(it.turn for it in states)
        has_more_work = self._is_passing if report.is_status_only else is_busy
        failure = gravest(it.failure for it in states)
        report = replace(report, has_more_work=has_more_work, reconciler_failure=failure)
        observer(self, replace(report, reconcilers=states))
