"""Plays whole passes on generated handlers and ledgers, with no controller, clock or writer."""

import copy
import functools
from dataclasses import dataclass, field

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import trimtab
from trimtab.controller.changes.ledger import Ledger
from trimtab.controller.steps import (
    CUT_SHORT,
    Agenda,
    AskLifecycle,
    CallHandler,
    CallItems,
    End,
    LastStep,
    Reconcile,
    Release,
    Snapshot,
    first_agenda,
    next_step,
)
from trimtab.handlers.handler_set import HandlerSet
from trimtab.handlers.registry import Role, declarations_in
from trimtab.state.records import Progress, Reason, Record, State

NOW = 1000.0
ESSENCES = [{"spec": {"size": size}} for size in (1, 2, 3)]
DECORATORS = {
    "create": {},
    "update": {},
    "delete": {},
    "resume": {},
    "field": {"field": "spec.size"},
    "item": {"field": "spec.parts"},
}
NAMES = st.lists(st.sampled_from(list(DECORATORS)), max_size=5)
SETTINGS = trimtab.OperatorSettings()


@functools.cache
def declare(name, position):
    registry = trimtab.OperatorRegistry()
    decorator = getattr(trimtab.on, name)
    decorator("widgets", id=f"h{position}", registry=registry, **DECORATORS[name])(lambda: None)
    return declarations_in(registry).handlers[0]


@functools.cache
def records(role):
    """What earlier passes could have left for a handler with that role."""
    follows_edits = role in (Role.UPDATE, Role.FIELD, Role.ITEM)
    baselines = {Role.CREATE: [None], Role.FIELD: [None, *ESSENCES], Role.ITEM: [None, *ESSENCES]}
    crashes = [(), (), (ESSENCES[0],), (ESSENCES[1], ESSENCES[2])] if follows_edits else [()]
    progresses = [
        {"progress": Progress.DONE if role is Role.DELETE else Progress.WAITING},
        *({"progress": Progress.RETRYING, "retry_at": NOW + it} for it in (-1, 0, 1)),
        *({"progress": Progress.FAILED, "seen": (it,)} for it in ("this essence", "another")),
    ]
    reason = Reason.DELETE if role is Role.DELETE else None
    return st.none() | st.sampled_from(
        [
            Record(baseline, reason=reason, begun=begun, **progress)
            for baseline in baselines.get(role, ESSENCES)
            for begun in crashes
            for progress in progresses
        ]
    )


@st.composite
def passes(draw):
    declared = [declare(name, position) for position, name in enumerate(draw(NAMES))]
    handlers = HandlerSet(declared, SETTINGS)
    groups, essence = handlers.changes, draw(st.sampled_from(ESSENCES))
    stored = {it.id: record for it in declared if (record := draw(records(it.role))) is not None}
    state = State(draw(st.sampled_from(ESSENCES)), handlers.scope, "v1", stored)
    ledger = Ledger(state if draw(st.integers(0, 3)) else None, essence, handlers, "uid")
    for key, record in ledger.records.items():
        if record.seen == ("this essence",):
            ledger.put(key, replace(record, seen=(ledger.fingerprint,)))

    def some(chosen):
        position = draw(st.integers(0, 12))
        return {it.key for it in chosen[position : position + 1]}

    is_deleting = draw(st.booleans())
    parked = set() if is_deleting else some(groups)
    snapshot = Snapshot(
        groups,
        is_deleting=is_deleting,
        is_creating=ledger.is_creating(parked),
        resuming={it.key for it in groups if Role.RESUME in it.roles and draw(st.booleans())},
        parked=parked,
        rejected=set() if is_deleting else some(groups),
        has_reconcilers=draw(st.booleans()),
        has_lifecycle=draw(st.booleans()),
    )
    return snapshot, ledger


@dataclass
class Played:
    steps: list = field(default_factory=list)
    last: LastStep = None

    @property
    def calls(self):
        return [it for it in self.steps if isinstance(it, CallHandler) and it.handlers]

    @property
    def turns(self):
        return list(dict.fromkeys(it.group.key for it in self.steps))


def play(snapshot, ledger, pick=lambda keys: keys[-1:]):
    """Every call succeeds. The default lifecycle picks one handler at a time, the last first."""
    played, agenda = Played(), first_agenda(snapshot, ledger, NOW)
    for _ in range(100):
        step = next_step(snapshot, agenda, ledger, NOW)
        if isinstance(step, LastStep):
            played.last = step
            return played
        if isinstance(step, AskLifecycle):
            agenda = agenda.after_picking(pick(list(step.handlers)))
            continue
        played.steps.append(step)
        if not (isinstance(step, CallHandler) and book(step, ledger)):
            agenda = agenda.after_turn(is_outdated=False)
    raise AssertionError("The pass does not end.")


def book(step, ledger):
    """Returns whether the handler is to be called again."""
    if step.handlers and not step.is_due:
        return False
    if Role.DELETE in step.group.roles and step.handlers:
        ledger.put(step.group.key, Record(ledger.essence, Progress.DONE, Reason.DELETE))
        return False
    further = step.after_success if step.handlers else step.after_skip
    ledger.put(step.group.key, further)
    return further is not None


def is_due(record, ledger):
    """The rule as the manual states it."""
    if record.progress is Progress.RETRYING:
        return record.retry_at <= NOW
    if record.progress is Progress.FAILED:
        return ledger.fingerprint not in record.seen
    return record.progress is Progress.WAITING


@given(passes())
def test_it_changes_nothing_and_gives_the_same_answer_again(given_pass):
    snapshot, ledger = given_pass
    agenda, before = first_agenda(snapshot, ledger, NOW), copy.deepcopy(ledger.state("v1"))
    while agenda.queued:
        assert next_step(snapshot, agenda, ledger, NOW) == next_step(snapshot, agenda, ledger, NOW)
        agenda = agenda.after_turn(is_outdated=False)
    assert ledger.state("v1") == before


@given(passes())
def test_each_handler_gets_one_turn_in_the_order_of_declaration(given_pass):
    snapshot, ledger = given_pass
    has_work = bool(ledger.records or snapshot.resuming or snapshot.is_deleting)
    waiting = snapshot.parked | snapshot.rejected
    wanted = [it.key for it in snapshot.groups if has_work and it.key not in waiting]
    turns = play(snapshot, ledger).turns
    assert (sorted(turns) if snapshot.has_lifecycle else turns) == wanted


@given(passes())
def test_no_change_is_lost(given_pass):
    """A handler that is behind is either called from its own baseline, or keeps that baseline."""
    snapshot, ledger = given_pass
    snapshot, before = replace(snapshot, is_deleting=False), dict(ledger.records)
    calls = play(snapshot, ledger).calls
    for group in (it for it in snapshot.groups if it.key in before and it.follows_edits):
        own = [it for it in calls if it.group is group and it.is_due]
        if own:
            assert own[0].old == before[group.key].baseline
        else:
            assert ledger.records[group.key] == before[group.key]


@given(passes())
def test_a_handler_that_is_behind_runs_exactly_when_it_is_due(given_pass):
    snapshot, ledger = given_pass
    snapshot = replace(snapshot, is_deleting=False, is_creating=False, parked=(), rejected=())
    behind = {it.key for it in snapshot.groups if it.follows_edits} & ledger.records.keys()
    due = {key for key in behind if is_due(ledger.records[key], ledger)}
    steps = play(snapshot, ledger).steps
    ran = {
        it.group.key
        for it in steps
        if isinstance(it, CallItems) or (isinstance(it, CallHandler) and it.is_due)
    }
    assert ran & behind == due


@given(passes())
def test_every_state_that_a_crash_may_have_left_is_the_old_of_some_call(given_pass):
    snapshot, ledger = given_pass
    snapshot, before = replace(snapshot, is_deleting=False), dict(ledger.records)
    calls = [it for it in play(snapshot, ledger).calls if it.is_due]
    for key in {it.group.key for it in calls} & before.keys():
        olds = [it.old for it in calls if it.group.key == key]
        assert all(it in olds or it == ledger.essence for it in before[key].begun)
        assert key not in ledger.records or ledger.records[key].progress is Progress.DONE


@given(passes())
def test_updates_wait_for_the_creation_and_a_deletion_calls_neither(given_pass):
    snapshot, ledger = given_pass
    played = play(snapshot, ledger)
    roles = {handler.role for it in played.calls for handler in it.handlers}
    if snapshot.is_deleting:
        assert roles <= {Role.DELETE, Role.FIELD}
        assert not any(isinstance(it, CallItems) for it in played.steps)
    else:
        assert Role.DELETE not in roles
        assert not (snapshot.is_creating and Role.UPDATE in roles)


@given(passes())
def test_an_object_is_released_exactly_when_every_deletion_handler_has_succeeded(given_pass):
    snapshot, ledger = given_pass
    last = play(snapshot, ledger).last
    deletions = [ledger.records.get(it.key) for it in snapshot.groups if Role.DELETE in it.roles]
    have_succeeded = all(it is not None and it.progress is Progress.DONE for it in deletions)
    assert (last == Release()) == (snapshot.is_deleting and have_succeeded)


@given(passes())
def test_reconcilers_run_only_for_a_live_object_after_every_handlers_turn(given_pass):
    snapshot, ledger = given_pass
    has_left_out = bool(snapshot.rejected and (ledger.records or snapshot.resuming))
    is_wanted = snapshot.has_reconcilers and not snapshot.is_deleting and not has_left_out
    assert (play(snapshot, ledger).last == Reconcile()) == is_wanted


@given(passes())
def test_a_pass_that_is_cut_short_neither_releases_nor_reconciles(given_pass):
    snapshot, ledger = given_pass
    assert next_step(snapshot, CUT_SHORT, ledger, NOW) == End()
    snapshot = replace(snapshot, has_lifecycle=True)
    if first_agenda(snapshot, ledger, NOW).unpicked:
        assert play(snapshot, ledger, pick=lambda keys: []).last == End()


@given(passes())
def test_after_a_patch_to_the_essence_handlers_that_are_due_get_a_new_pass(given_pass):
    snapshot, ledger = given_pass
    agenda = Agenda(tuple(snapshot.groups), is_outdated=True)
    is_any_due = any(is_due(it, ledger) for it in ledger.records.values())
    step = next_step(snapshot, agenda, ledger, NOW)
    assert (step == End(wants_another_pass=True)) == is_any_due
