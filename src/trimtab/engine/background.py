"""Starts and stops an object's timers and daemons, as it comes to match them or not."""

from collections.abc import Collection

from msgspec.structs import replace

from trimtab.core.digests import digest
from trimtab.core.status import Setback, Trouble
from trimtab.core.values import Json
from trimtab.engine import filters
from trimtab.engine.arguments import Call, snapshot
from trimtab.engine.daemons import Daemon
from trimtab.engine.runners import fingerprint_of
from trimtab.engine.timers import Timer
from trimtab.engine.tracked import Tracked
from trimtab.registry.handlers import Handler, Role
from trimtab.schema.definitions import ResourceClass


def _forget_failed(tracked: Tracked, body: Json) -> None:
    """`Failed` promises that the next edit tries again. Its trouble shows until that succeeds."""
    for runner in (tracked.runners or {}).values() if tracked.status_keeper else ():
        is_due = runner.failed_on is not None and not runner.is_running
        if is_due and runner.trouble and runner.failed_on != fingerprint_of(tracked, body):
            runner.stop()
            runner.is_finished = False


def wanted_runners(
    tracked: Tracked, body: Json, rejected: Collection[ResourceClass]
) -> dict[str, Handler]:
    """The timers and daemons that match the object, less the daemons that have finished."""
    _forget_failed(tracked, body)
    wanted: dict[str, Handler] = {}
    source = snapshot(body)
    for slot in tracked.kind.roster.background:
        runner = (tracked.runners or {}).get(slot.key)
        for handler in () if runner and runner.is_finished else slot.handlers:
            if handler.model in rejected:
                continue
            call = Call(handler, tracked, source, given={"stopped": None})
            try:
                is_selected = filters.selects_object(call, body)
            except filters.FilterError as error:
                filters.report(call, error)
                is_selected = runner is not None and runner.handler is handler
            if is_selected:
                wanted.setdefault(slot.key, handler)
    return wanted


def sync_runners(tracked: Tracked, wanted: dict[str, Handler], essence: Json) -> None:
    runners = tracked.runners = tracked.runners or {}
    inherited, troubles = (
        tracked.status_keeper and tracked.status_keeper.inherited,
        _troubles(tracked),
    )
    if tracked.status_keeper is not None and not tracked.deleting:
        selected = wanted.keys() | {key for key, it in runners.items() if it.is_finished}
        tracked.status_keeper.review_selection(tracked.kind.roster.background, selected, troubles)
    for key, runner in list(runners.items()):
        if wanted.get(key) is not runner.handler and not runner.is_finished:
            runner.stop()
        if runner.is_stopping and not runner.is_running:
            del runners[key]
    if tracked.kind.roster.has_idle_timers:
        fingerprint = digest(essence, tracked.header.uid)
        if fingerprint != tracked.fingerprint:
            tracked.fingerprint, tracked.changed_at = fingerprint, tracked.kind.services.loop.time()
            for runner in runners.values():
                runner.edited()
    for key, handler in wanted.items():
        if key in runners:
            runners[key].catch_up()
        else:
            runners[key] = (Timer if handler.role is Role.TIMER else Daemon)(tracked, handler)
            trouble = troubles.get(key)
            # An edit has started it again. A mere restart changes nothing that the status shows.
            if trouble is not None and trouble.is_final and trouble is not inherited:
                trouble = replace(trouble, setback=Setback.RETRYING)
            runners[key].trouble = trouble


def _troubles(tracked: Tracked) -> dict[str, Trouble]:
    """What a timer or daemon has yet to get over, even if it is started anew."""
    keeper = tracked.status_keeper
    if keeper is None:
        return {}
    troubles = dict(keeper.abandoned.troubles)
    troubles |= {key: it.trouble for key, it in (tracked.runners or {}).items() if it.trouble}
    for slot in tracked.kind.roster.background:
        if keeper.inherited and keeper.inherited.handler == slot.handlers[0].id:
            troubles[slot.key], keeper.inherited = keeper.inherited, None
    return troubles


def stop_runners(tracked: Tracked) -> None:
    for runner in (tracked.runners or {}).values():
        runner.stop()


def has_busy_runners(tracked: Tracked) -> bool:
    return any(runner.is_running for runner in (tracked.runners or {}).values())
