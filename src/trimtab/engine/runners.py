"""What timers and daemons share: they run beside an object for as long as it matches and exists."""

import logging
from typing import Final

from trimtab.core.digests import digest
from trimtab.core.retries import Verdict, trouble_of
from trimtab.core.state import Progress
from trimtab.core.status import Trouble
from trimtab.core.values import Json
from trimtab.engine.arguments import Call
from trimtab.engine.calls import Attempt, invoke_call
from trimtab.engine.delivery import send_patiently
from trimtab.engine.outbox import Outbox
from trimtab.engine.status.reports import Reporter
from trimtab.engine.stopping import DaemonStopped, DaemonStoppingReason
from trimtab.engine.tracked import Tracked
from trimtab.registry.callees import Callee
from trimtab.registry.handlers import Handler
from trimtab.runtime.workers import Turn

# A timer that will tick again does not insist on writing this tick's result.
_WRITES_PER_TICK: Final = 3


class Runner:
    __slots__ = (
        "attempts",
        "failed_on",
        "flag",
        "generation",
        "handler",
        "is_awaited",
        "is_finished",
        "is_running",
        "is_stopping",
        "outbox",
        "started",
        "tracked",
        "trouble",
        "vouches",
    )

    def __init__(self, tracked: Tracked, handler: Handler) -> None:
        self.tracked = tracked
        self.handler = handler
        self.flag: DaemonStopped | None = None
        self.attempts, self.started = 0, 0.0
        self.is_running = self.is_stopping = False
        # It has ended by itself, and won't run again in this process.
        self.is_finished = False
        # The digest of the essence on which its last call failed for good.
        self.failed_on: str | None = None
        self.trouble: Trouble | None = None
        # What its last call has yet to write, if readiness waits for that call.
        self.outbox: Outbox | None = None
        # It has reported `ready=`, and the generation that its last call began on.
        self.vouches, self.generation = False, 0
        timing = handler.timing
        # It is about to say whether the object is ready.
        self.is_awaited = "report" in handler.callee.arguments and not (
            timing.initial_delay or timing.idle
        )

    @property
    def maintains(self) -> bool:
        return not self.is_finished

    def __str__(self) -> str:
        return f"{self.handler} of {self.tracked}"

    def stop(self) -> None:
        self.is_stopping = True
        if self.flag is not None:
            self.flag._set(self._reason())

    def _reason(self) -> DaemonStoppingReason:
        tracked = self.tracked
        if tracked.deleting or tracked.gone:
            return DaemonStoppingReason.RESOURCE_DELETED
        if tracked.kind.services.workers.closed:
            return DaemonStoppingReason.OPERATOR_EXITING
        if not tracked.is_on_duty:
            return DaemonStoppingReason.OPERATOR_PAUSING
        return DaemonStoppingReason.FILTERS_MISMATCH

    def edited(self) -> None:
        """The object's essence has changed."""

    def is_behind(self, generation: int) -> bool:
        """Whether its word on readiness is about an earlier generation."""
        return False

    def catch_up(self) -> None:
        """If it is behind, it runs soon."""

    def _heard(self, ready: bool | None) -> bool | None:
        """Told each report's `ready=`, in any thread. Returns what of it holds at once."""
        return ready

    def _call_ended(self) -> bool:
        """Whether the call that has just ended lifts a hold on readiness."""
        return False

    def _call(self) -> Call:
        call = Call(self.handler, self.tracked, self.tracked.live_body())
        call.attempts, call.started = self.attempts, self.started
        call.given = {
            "stopped": self._flag() if "stopped" in self.handler.callee.arguments else None,
            "report": Reporter(self.tracked, self._heard),
        }
        return call

    def _flag(self) -> DaemonStopped:
        if self.flag is None:
            self.flag = DaemonStopped(self.handler.callee.is_async)
        return self.flag

    def _initial_delay(self) -> float:
        delay = self.handler.timing.initial_delay
        if not isinstance(delay, Callee):
            return delay or 0
        try:
            return float(delay.function(**self._call().arguments(delay)))
        except Exception:
            self.tracked.logger.exception("%s starts at once: initial_delay failed.", self.handler)
            return 0

    async def _attempt(self, turn: Turn, *, will_repeat: bool) -> Verdict:
        call = self._call()
        generation = self._newest_generation()
        level = logging.DEBUG if will_repeat else logging.INFO
        attempt = Attempt(call, str(self.handler), self.handler.result_at, level)
        outcome = await attempt.make(lambda: invoke_call(call, turn))
        is_retrying = outcome.verdict.progress is Progress.RETRYING
        self.attempts, self.started = (call.attempts + 1, call.started) if is_retrying else (0, 0.0)
        is_last = not (will_repeat or is_retrying)
        # A routine call's write may wait or be dropped, but not one that makes the object ready.
        outbox, is_lifting = Outbox(outcome.edits), self._call_ended()
        is_decisive = self.tracked.status_keeper is not None and (
            is_lifting or self.is_awaited or bool(self.trouble) or self.is_behind(generation)
        )
        self.outbox = outbox if is_decisive else None
        is_insistent = is_last or (is_decisive and outcome.verdict.progress is Progress.DONE)
        writes = (
            self._flag()._for_tasks if is_insistent and not self.is_stopping else _WRITES_PER_TICK
        )
        # One that returns because it was told to has not got over its trouble.
        if not (self.is_stopping and outcome.verdict.progress is Progress.DONE):
            self._conclude(outcome.verdict)
        self.generation = generation
        is_editing = self._edits_spec(outbox)
        for edit in outcome.edits if outcome.verdict.progress is Progress.DONE else ():
            edit.on_refusal = lambda reason: self._conclude(Verdict(Progress.FAILED, 0, reason))
        await send_patiently(self.tracked, outbox, turn, writes)
        self.outbox = None
        # Its own edit must not start it again, without end. Someone else's beside it must.
        if is_editing and self._newest_generation() == generation + 1:
            self.generation += 1
        if self.tracked.status_keeper is not None:
            self.tracked.status_keeper.show_if_changed()
        return outcome.verdict

    def _edits_spec(self, outbox: Outbox) -> bool:
        is_possible = any(it.fns or "spec" in it.patch for it in outbox.edits)
        return self.vouches and is_possible and outbox.has_patches(self.tracked)

    def _newest_generation(self) -> int:
        is_wanted = self.tracked.status_keeper and "report" in self.handler.callee.arguments
        return self.tracked.body()["metadata"].get("generation", 0) if is_wanted else 0

    def _conclude(self, verdict: Verdict) -> None:
        self.is_awaited, self.failed_on = False, None
        self.trouble = trouble_of(self.handler.id, verdict)
        if verdict.progress is Progress.FAILED and self.tracked.status_keeper is not None:
            self.failed_on = fingerprint_of(self.tracked, self.tracked.body())


def fingerprint_of(tracked: Tracked, body: Json) -> str:
    return digest(tracked.kind.essence_of(body), tracked.header.uid)
