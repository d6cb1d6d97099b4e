"""What timers and daemons share: they run beside an object for as long as it matches and exists."""

import logging
from typing import Final

from trimtab.controller.objects import ControlledObject
from trimtab.controller.writes.outbox import Outbox
from trimtab.controller.writes.sender import Sender
from trimtab.handlers.arguments.reporter import Reporter
from trimtab.handlers.arguments.stopping import DaemonStopped, DaemonStoppingReason
from trimtab.handlers.calling.caller import Attempt, Caller
from trimtab.handlers.calling.context import CallContext
from trimtab.handlers.declaring.callees import Callee
from trimtab.handlers.registry import Handler
from trimtab.handlers.retries import NO_RETRIES, Verdict, failure_of
from trimtab.kube.standard_status import Failure
from trimtab.scheduling.workers import WorkerPermit
from trimtab.state.digests import digest
from trimtab.state.records import Progress
from trimtab.values.json import Json

# A timer that will tick again does not insist on writing this tick's result.
_WRITES_PER_TICK: Final = 3


class Runner:
    __slots__ = (
        "_caller",
        "_failed_on",
        "_flag",
        "_generation",
        "_retries",
        "_sender",
        "_vouches",
        "failure",
        "handler",
        "is_awaited",
        "is_finished",
        "is_running",
        "is_stopping",
        "obj",
        "outbox",
    )

    def __init__(
        self,
        obj: ControlledObject,
        handler: Handler,
        caller: Caller,
        sender: Sender,
        failure: Failure | None,
    ) -> None:
        """`failure` is one from before it was started, which shows until it gets over that."""
        self.obj, self.handler, self._caller, self._sender = obj, handler, caller, sender
        self.failure = failure
        self.is_running = self.is_stopping = False
        # It has ended by itself, and won't run again in this process.
        self.is_finished = False
        # It is about to say whether the object is ready.
        self.is_awaited = self._takes_report and not (
            handler.timing.initial_delay or handler.timing.idle
        )
        # What its last call has yet to write, if readiness waits for that call.
        self.outbox: Outbox | None = None
        self._flag: DaemonStopped | None = None
        self._retries = NO_RETRIES
        # The digest of the essence on which its last call failed for good.
        self._failed_on: str | None = None
        # It has reported `ready=`, and the generation that its last call began on.
        self._vouches, self._generation = False, 0

    def __str__(self) -> str:
        return f"{self.handler} of {self.obj}"

    @property
    def maintains(self) -> bool:
        return not self.is_finished

    def stop(self) -> None:
        self.is_stopping = True
        if self._flag is not None:
            self._flag._set(self._stopping_reason())

    def stop_if_edited_since_failure(self, body: Json) -> None:
        """`Failed` promises that the next edit tries again, so it makes way for a new runner."""
        has_failed = self._failed_on is not None and self.failure and not self.is_running
        if has_failed and self._failed_on != self._fingerprint(body):
            self.stop()
            self.is_finished = False

    def edited(self, at: float) -> None:
        """The object's essence has changed, at that time of the monotonic clock."""

    def is_behind(self, generation: int) -> bool:
        """Whether its word on readiness is about an earlier generation."""
        return False

    def catch_up(self) -> None:
        """If it is behind, it runs soon."""

    @property
    def _takes_report(self) -> bool:
        return "report" in self.handler.callee.arguments

    def _heard(self, message: str | None, version: str | None, ready: bool | None) -> None:
        """Told each of its reports, in any thread."""
        self.obj.report(message, version, ready)

    def _call_ended(self) -> bool:
        """Whether the call that has just ended lifts a hold on readiness."""
        return False

    def _stopped(self) -> DaemonStopped:
        if self._flag is None:
            self._flag = DaemonStopped(self.handler.callee.is_async)
        return self._flag

    def _stopping_reason(self) -> DaemonStoppingReason:
        if self.obj.deleting or self.obj.gone:
            return DaemonStoppingReason.RESOURCE_DELETED
        if self.obj.is_closing:
            return DaemonStoppingReason.OPERATOR_EXITING
        if not self.obj.is_assigned:
            return DaemonStoppingReason.OPERATOR_PAUSING
        return DaemonStoppingReason.FILTERS_MISMATCH

    def _call(self) -> CallContext:
        stopped = self._stopped() if "stopped" in self.handler.callee.arguments else None
        given = {"stopped": stopped, "report": Reporter(self._heard)}
        shared, body = self._caller.shared, self.obj.live_body()
        return CallContext(shared, self.handler, self.obj, body, retries=self._retries, given=given)

    def _initial_delay(self) -> float:
        delay = self.handler.timing.initial_delay
        if not isinstance(delay, Callee):
            return delay or 0
        try:
            return float(delay.function(**self._call().arguments(delay)))
        except Exception:
            self.obj.logger.exception("%s starts at once: initial_delay failed.", self.handler)
            return 0

    async def _attempt(self, permit: WorkerPermit, *, will_repeat: bool) -> Verdict:
        call, generation = self._call(), self._newest_generation()
        level = logging.DEBUG if will_repeat else logging.INFO
        attempt = Attempt(call, str(self.handler), self.handler.result_at, level)
        outcome = await self._caller.attempt(attempt, lambda: self._caller.call(call, permit))
        verdict, outbox, is_lifting = outcome.verdict, Outbox(outcome.edits), self._call_ended()
        has_succeeded = verdict.progress is Progress.DONE
        self._retries = attempt.retries_after(verdict)
        # A routine call's write may wait or be dropped, but not one that makes the object ready.
        is_decisive = self.obj.status is not None and (
            is_lifting or self.is_awaited or bool(self.failure) or self.is_behind(generation)
        )
        is_last = not (will_repeat or verdict.progress is Progress.RETRYING)
        insists = (is_last or (is_decisive and has_succeeded)) and not self.is_stopping
        self.outbox, self._generation = outbox if is_decisive else None, generation
        # One that returns because it was told to has not got over its failure.
        if not (self.is_stopping and has_succeeded):
            self._conclude(verdict)
        edits_spec = self._edits_spec(outbox)
        attempts = self._stopped()._for_tasks if insists else _WRITES_PER_TICK
        while refusals := await self._sender.send_patiently(self.obj, outbox, permit, attempts):
            if has_succeeded:
                self._conclude(Verdict(Progress.FAILED, message=next(iter(refusals.values()))))
        self.outbox = None
        # Its own edit must not start it again, without end. Someone else's beside it must.
        if edits_spec and self._newest_generation() == generation + 1:
            self._generation += 1
        if self.obj.status is not None:
            self.obj.status.show_if_changed()
        return verdict

    def _edits_spec(self, outbox: Outbox) -> bool:
        is_possible = self._vouches and any(it.fns or "spec" in it.patch for it in outbox.edits)
        return is_possible and outbox.has_patches(self.obj)

    def _newest_generation(self) -> int:
        is_wanted = self.obj.status is not None and self._takes_report
        return self.obj.body()["metadata"].get("generation", 0) if is_wanted else 0

    def _conclude(self, verdict: Verdict) -> None:
        self.is_awaited, self._failed_on = False, None
        self.failure = failure_of(self.handler.id, verdict)
        if verdict.progress is Progress.FAILED and self.obj.status is not None:
            self._failed_on = self._fingerprint(self.obj.body())

    def _fingerprint(self, body: Json) -> str:
        return digest(self.obj.kind.essence_of(body), self.obj.header.uid)
