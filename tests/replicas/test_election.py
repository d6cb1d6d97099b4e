"""One leader, and standbys."""

import asyncio
import json
import os
import signal
import time

import pytest
from support.commands import trimtab
from support.relay import refusal
from support.spans import overlaps

from trimtab import InvalidError

LEASE = "trimtab.default.shard-0"
HANDLERS = """
    @on.create(*WIDGETS)
    @on.update(*WIDGETS)
    async def handle(name, old, new, spec):
        with working("handle", name, step=[it and it["spec"]["n"] for it in (old, new)]):
            if spec.get("waits"): await opened("go")
        return spec["n"]
"""
DAEMON = """
    @on.daemon(*WIDGETS)
    async def follow(name):
        with working("daemon", name): await asyncio.Future()
"""


def steps(lab):
    return [(it["pid"], it["step"]) for it in lab.notes("begin", what="handle")]


def cut_off(seen):
    return refusal(503) if "/leases" in seen.path else None


def test_a_warm_standby_takes_over_within_2_s_of_a_clean_exit(lab, replicas):
    leader, standby = (replicas.start(HANDLERS, "--leader-elect", quick=False) for _ in range(2))
    widget = lab.wait_state(lab.create({"n": 1}))
    assert standby.health.get("/readyz") == (200, {})
    assert [it.health.metric("leader_election_master_status") for it in (leader, standby)] == [1, 0]
    assert standby.relay.writes() == []
    assert "Standing by" in standby.log
    first = replicas.leases()[LEASE]
    assert first["metadata"]["annotations"] == {
        "leases.trimtab/format": "1",
        "leases.trimtab/shards": "1",
    }
    assert (first["spec"]["leaseDurationSeconds"], first["spec"]["leaseTransitions"]) == (15, 0)
    began = time.monotonic()
    os.kill(leader.pid, signal.SIGTERM)
    lab.cluster.wait_until(lambda: leader.exit_code is not None)
    lab.edit(widget, n=2)
    assert lab.wait_notes("begin", pid=standby.pid)[0]["at"] - began < 2
    assert steps(lab) == [(leader.pid, [None, 1]), (standby.pid, [1, 2])]
    assert (leader.stop(), list(replicas.leases())) == (0, [LEASE])
    assert replicas.leases()[LEASE]["spec"]["leaseTransitions"] == 1


def test_a_standby_whose_watch_lags_repeats_nothing(lab, replicas):
    code = f"{HANDLERS}\n    on.delete(*WIDGETS)(lambda name: note('delete'))"
    leader, standby = (replicas.start(code, "--leader-elect") for _ in range(2))
    kept, deleted = (lab.wait_state(lab.create({"n": 1}, name=it)) for it in "ab")
    leader.relay.hold_watches()
    lab.edit(kept, n=2)
    lab.cluster.delete(deleted)
    lab.wait_idle(standby)
    standby.relay.silence_open_watches()
    leader.relay.release_watches()
    lab.cluster.wait_gone(deleted)
    lab.cluster.wait_for(kept, status={"handle": 2})
    leader.stop()
    replicas.wait_held({standby: 1})
    lab.edit(kept, n=3)
    lab.cluster.wait_for(kept, status={"handle": 3})
    assert steps(lab)[2:] == [(leader.pid, [1, 2]), (standby.pid, [2, 3])]
    assert len(lab.notes("delete")) == 1


def test_a_leader_that_cannot_renew_stops_before_the_other_begins_and_can_lead_again(lab, replicas):
    leader, standby = (replicas.start(HANDLERS + DAEMON, "--leader-elect") for _ in range(2))
    widget = lab.create({"n": 1, "waits": True})
    lab.wait_notes("begin", 2)
    leader.relay.rule = cut_off
    lab.wait_notes("begin", 2, pid=standby.pid)
    assert "Lost the lead" in leader.log
    assert list(leader.health.get("/readyz")[1]["down"]) == ["leases"]
    writes, leader.relay.rule = len(leader.relay.writes("w")), None
    lab.open("go")
    lab.cluster.wait_for(widget, status={"handle": 1})
    assert len(leader.relay.writes("w")) == writes
    standby.stop()
    lab.edit(widget, n=2)
    lab.cluster.wait_for(widget, status={"handle": 2})
    assert steps(lab) == [(leader.pid, [None, 1]), (standby.pid, [None, 1]), (leader.pid, [1, 2])]
    assert overlaps(lab.notes()) == []


def test_a_leader_whose_requests_all_hang_loses_the_lead_and_does_not_exit(lab, replicas):
    """The write of what its slow handler has begun is under way, and must be given up too."""

    async def hang(seen):
        if seen.method != "GET" or "/leases" in seen.path:
            await asyncio.Future()

    leader, standby = (replicas.start(HANDLERS, "--leader-elect") for _ in range(2))
    leader.relay.rule = hang
    lab.create({"n": 1, "waits": True})
    lab.wait_notes("begin", pid=leader.pid)
    lab.wait_notes("begin", pid=standby.pid)
    assert leader.exit_code is None, leader.log
    assert leader.relay.writes("w")


def test_a_leader_that_wakes_from_a_pause_starts_and_writes_nothing(lab, replicas):
    code = """
        @on.create(*WIDGETS)
        def slow(client):
            note("begin", pid=os.getpid())
            while not is_open(os.getpid()): time.sleep(0.01)
            client.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": f"by-{os.getpid()}"}})
            return os.getpid()
        on.timer(*WIDGETS, id="t", interval=0.01)(lambda: note("tick", pid=os.getpid()))
    """
    leader, standby = (replicas.start(code, "--leader-elect") for _ in range(2))
    widget = lab.create()
    lab.wait_notes("begin")
    os.kill(leader.pid, signal.SIGSTOP)
    for it in (leader, standby):
        lab.open(it.pid)
    lab.cluster.wait_for(widget, status={"slow": standby.pid})
    ticks, writes = len(lab.notes("tick", pid=leader.pid)), len(leader.relay.writes("w"))
    os.kill(leader.pid, signal.SIGCONT)
    lab.cluster.wait_until(lambda: "Standing by" in leader.log)
    assert [it["metadata"]["name"] for it in lab.cluster.client.list("configmaps")] == [
        f"by-{standby.pid}"
    ]
    assert len(leader.relay.writes("w")) == writes
    assert len(lab.notes("tick", pid=leader.pid)) <= ticks + 1  # The pause may have caught one.


def test_a_write_that_arrives_after_the_lead_has_moved_is_refused(lab, replicas):
    leader, standby = (replicas.start(HANDLERS, "--leader-elect") for _ in range(2))
    widget = lab.wait_state(lab.create({"n": 1}))
    leader.relay.rule = lambda seen: refusal(503) if seen.path.endswith("/status") else None
    lab.edit(widget, n=2)
    late = lab.cluster.wait_until(lambda: [it for it in leader.relay.writes() if it.code == 503])[0]
    leader.stop()
    lab.edit(widget, n=3)
    lab.cluster.wait_for(widget, status={"handle": 3})
    with pytest.raises(InvalidError):
        patch = json.loads(late.body)
        lab.cluster.client.patch(
            "widgets.test.example", "w", patch, type="json", subresource="status"
        )
    assert steps(lab)[-1][0] == standby.pid


def test_a_blocked_pool_or_loop_keeps_the_lease_and_a_stuck_thread_ends_a_loser(lab, replicas):
    code = """
        on.startup(id="one")(lambda settings: setattr(settings.execution, "max_workers", 1))
        @on.create(*WIDGETS, when=lambda name: name != "loop")
        def stuck(name):
            with working("stuck", name): time.sleep(600)
        @on.create(*WIDGETS, when=lambda name: name == "loop")
        async def blocks():
            note("blocks")
            while not is_open("go"): time.sleep(0.02)
    """
    leader, standby = (replicas.start(code, "--leader-elect") for _ in range(2))
    for name in "ab":
        lab.create(name=name)
    lab.wait_notes("begin")
    lab.create(name="loop")
    lab.wait_notes("blocks")
    renewals = len(leader.relay.writes(LEASE))
    lab.cluster.wait_until(lambda: len(leader.relay.writes(LEASE)) > renewals + 14)
    assert "Lost" not in leader.log
    assert "Handler 'blocks' has blocked the event loop for over 1 s, at " in leader.log
    lab.open("go")
    leader.relay.rule = cut_off
    lab.wait_notes("begin", pid=standby.pid)
    assert leader.exit_code == 1
    assert "Exiting: a handler of the lead still runs" in leader.log


def test_an_exit_keeps_the_lease_for_as_long_as_a_thread_is_at_work(lab, replicas):
    code = """
        on.startup(id="brief")(lambda settings: setattr(settings.process, "grace_period", 0))
        on.cleanup(id="slow")(lambda: time.sleep(7))
        @on.create(*WIDGETS)
        def slow(name):
            with working("thread", name): time.sleep(6.5)
    """
    leader, standby = (replicas.start(code, "--leader-elect") for _ in range(2))
    lab.create()
    lab.wait_notes("begin")
    assert leader.stop() == 0
    lab.wait_notes("begin", pid=standby.pid)
    assert overlaps(lab.notes()) == []
    assert "Gave up the lead" in leader.log


def test_a_deleted_lease_does_not_make_two_leaders(lab, replicas):
    for _ in range(2):
        replicas.start(DAEMON, "--leader-elect")
    lab.create()
    lab.wait_notes("begin")
    lab.cluster.client.delete("leases", LEASE)
    lab.wait_notes("begin", 2)
    assert overlaps(lab.notes()) == []


def test_timings_that_are_unsafe_are_refused(lab):
    source = lab.source(
        "on.startup()(lambda settings: setattr(settings.election, 'renew_deadline', 20))"
    )
    code, output = trimtab("run", source, "--leader-elect", env=lab.environment())
    assert code == 1
    assert "lease_duration must be more than renew_deadline" in output
