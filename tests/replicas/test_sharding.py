"""Several replicas at work at once."""

import time

from support.spans import overlaps

from trimtab.core.shards import shard_of

OPERATOR = """
    @on.create(*WIDGETS)
    @on.update(*WIDGETS)
    def handle(name, old, new):
        with working("handle", name, step=[it and it["spec"]["n"] for it in (old, new)]): time.sleep(0.05)
        return new["spec"]["n"]
    @on.timer(*WIDGETS, interval=0.5)
    async def tick(name):
        with working("timer", name): await asyncio.sleep(0.3)
    @on.daemon(*WIDGETS)
    async def follow(name, stopped):
        with working("daemon", name):
            await stopped.wait()
            await asyncio.sleep(0.3)
"""


def edit_all(lab, widgets, n):
    for widget in widgets:
        lab.edit(widget, n=n)


def wait_all(lab, widgets, n):
    for widget in widgets:
        lab.cluster.wait_for(widget, status={"handle": n})


def assert_exactly_once(lab, widgets):
    for widget in widgets:
        calls = lab.notes("begin", what="handle", name=widget["metadata"]["name"])
        olds, news = zip(*(it["step"] for it in calls), strict=True)
        assert olds == (None, *news[:-1])


def test_shards_even_out_within_10_s_and_no_object_is_ever_in_two_replicas(lab, replicas):
    def start():
        return replicas.start(OPERATOR, "--shards", "6", quick=False)

    widgets = [lab.create({"n": 0}, name=f"w{it}") for it in range(18)]
    first = start()
    wait_all(lab, widgets, 0)
    second = start()
    edit_all(lab, widgets, 1)
    replicas.wait_held({first: 3, second: 3}, timeout=10)
    third = start()
    edit_all(lab, widgets, 2)
    replicas.wait_held(dict.fromkeys((first, second, third), 2), timeout=10)
    wait_all(lab, widgets, 2)
    lab.cluster.wait_until(
        lambda: sum(it.health.metric("trimtab_objects") for it in (first, second, third)) == 18
    )
    assert first.stop() == 0
    edit_all(lab, widgets, 3)
    replicas.wait_held({second: 3, third: 3}, timeout=10)
    wait_all(lab, widgets, 3)
    assert len({it["pid"] for it in lab.notes(what="daemon")}) == 3
    assert overlaps(lab.notes()) == []
    assert_exactly_once(lab, widgets)
    assert len(replicas.leases()) == 6 + 2


def test_a_dead_replicas_shards_are_taken_over_and_its_lease_is_swept(lab, replicas):
    first, second = (replicas.start(OPERATOR, "--shards", "4") for _ in range(2))
    replicas.wait_held({first: 2, second: 2})
    widgets = [lab.create({"n": 0}, name=f"w{it}") for it in range(8)]
    wait_all(lab, widgets, 0)
    first.kill()
    deaths = {first.pid: time.monotonic()}
    edit_all(lab, widgets, 1)
    wait_all(lab, widgets, 1)
    assert overlaps(lab.notes(), deaths) == []
    lab.cluster.wait_until(lambda: len(replicas.leases()) == 4 + 1)


def test_a_rolling_update_changes_the_number_of_shards(lab, replicas):
    widgets = [lab.create({"n": 0}, name=f"w{it}") for it in range(6)]
    old = [replicas.start(OPERATOR, "--leader-elect") for _ in range(2)]
    new = [replicas.start(OPERATOR, "--shards", "4") for _ in range(2)]
    for replica in new:
        assert "runs with --shards 1, and this one with --shards 4" in replica.log
        assert replica.health.get("/readyz")[0] == 200
    assert {it["pid"] for it in lab.notes()} == {old[0].pid}
    for n, replica in enumerate(old, 1):
        replica.stop()
        edit_all(lab, widgets, n)
        wait_all(lab, widgets, n)
    replicas.wait_held(dict.fromkeys(new, 2))
    assert overlaps(lab.notes()) == []
    assert_exactly_once(lab, widgets)


def test_a_shard_stays_while_a_thread_of_it_runs_and_a_deaf_async_daemon_is_cancelled(
    lab, replicas
):
    code = """
        on.startup(id="brief")(lambda settings: setattr(settings.process, "grace_period", 1))
        @on.daemon(*WIDGETS, labels={"kind": "thread"})
        def stuck(name):
            with working("thread", name): time.sleep(600)
        @on.daemon(*WIDGETS, labels={"kind": "task"})
        async def deaf(name):
            with working("task", name): await asyncio.Future()
    """
    names = [[], []]
    for name in map("w{}".format, range(40)):
        names[shard_of(lab.cluster.namespace, name, 2)].append(name)
    lab.create(name=names[0][0], labels={"kind": "thread"})
    for name in names[1][:2]:
        lab.create(name=name, labels={"kind": "task"})
    first = replicas.start(code, "--shards", "2")
    lab.wait_notes("begin", 3)
    second = replicas.start(code, "--shards", "2")
    assert {it["what"] for it in lab.wait_notes("begin", 2, pid=second.pid)} == {"task"}
    assert "Shard 0 stays here for now" in first.log
    assert overlaps(lab.notes()) == []
