"""A replica keeps only its own shards' objects and children, and fetches those of a new shard."""

import asyncio
import json
import re
import threading

import pytest
from support.relay import refusal

from trimtab.election.shards import shard_of

# At a gate, it notes which bodies it has in memory. Each widget has `spec.n` children.
OPERATOR = """
    import gc
    from trimtab.cache.store import Entry
    @on.startup()
    async def count_bodies():
        async def count():
            while True:
                await opened(gate := f"count-{os.getpid()}")
                os.unlink(os.path.join(os.environ["PROBE_FOLDER"], f"gate-{gate}"))
                kept = [it.header.name for it in gc.get_objects() if isinstance(it, Entry)]
                note("kept", pid=os.getpid(), names=sorted(kept))
        count_bodies.task = asyncio.create_task(count())
    @on.event(*WIDGETS)
    async def seen(name, type, spec):
        note("event", name=name, type=type, n=spec["n"], pid=os.getpid())
    @on.reconcile(*WIDGETS, owns=["configmaps"], status_prefix="converge")
    async def converge(name, spec, children):
        note("run", name=name, n=spec["n"], pid=os.getpid())
        for child in spec.get("takes") or [f"{name}-{it}" for it in range(spec["n"])]:
            body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": child}}
            await children.ensure(body, adopt=True, keep=spec.get("keep", False))
        return spec["n"]
"""
TWO = ("--shards", "2")


def names_in(lab, shard, count=1):
    names = (f"w{it}" for it in range(100))
    return [it for it in names if shard_of(lab.cluster.namespace, it, 2) == shard][:count]


def shard_held_by(replicas, replica):
    identity = re.search(r"election in \S+, as (\S+)\.", replica.log)[1]
    [lease] = (
        name
        for name, it in replicas.leases().items()
        if "shard-" in name and it["spec"]["holderIdentity"] == identity
    )
    return int(lease[-1])


def kept_by(lab, replica):
    count = len(lab.notes("kept", pid=replica.pid))
    lab.open(f"count-{replica.pid}")
    return lab.wait_notes("kept", count + 1, pid=replica.pid)[-1]["names"]


def children(lab):
    return sorted(it["metadata"]["name"] for it in lab.cluster.client.list("configmaps"))


def is_list(seen, plural):
    is_whole = not (
        seen.is_watch or "fieldSelector" in seen.query or seen.query.get("limit") == "1"
    )
    is_streamed = "sendInitialEvents" in seen.query
    return seen.method == "GET" and seen.path.endswith(plural) and (is_whole or is_streamed)


def start_pair(replicas, code=OPERATOR, flags=()):
    """Two replicas, and the shard of each."""
    first, second = (replicas.start(code, *TWO, *flags) for _ in range(2))
    replicas.wait_held({first: 1, second: 1})
    own = shard_held_by(replicas, second)
    return first, second, 1 - own, own


@pytest.mark.parametrize("is_indexed", [False, True], ids=["plain", "indexed"])
def test_a_replica_forgets_a_shard_that_leaves_and_resumes_nothing_twice(lab, replicas, is_indexed):
    code = f"""{OPERATOR}
    @on.resume(*WIDGETS)
    @on.create(*WIDGETS)
    def greet(name, memo):
        memo.pid = os.getpid()
        note("greeted", name=name, pid=os.getpid())
    @on.update(*WIDGETS)
    def updated(name, memo): note("updated", name=name, memo=memo.get("pid"))
    if {is_indexed}: on.index(*WIDGETS, id="names")(lambda name: name)
    """
    names = [names_in(lab, it)[0] for it in range(2)]
    widgets = [lab.create({"n": 1}, name=it) for it in names]
    first = replicas.start(code, *TWO)
    lab.cluster.wait_until(lambda: len(children(lab)) == 2)
    second = replicas.start(code, *TWO)
    moved = lab.wait_notes("greeted", pid=second.pid)[0]["name"]
    [stayed] = set(names) - {moved}
    for replica, own in ((first, stayed), (second, moved)):
        wanted = sorted([*(names if is_indexed else [own]), f"{own}-0"])
        lab.cluster.wait_until(lambda it=replica, wanted=wanted: kept_by(lab, it) == wanted)

    assert second.stop() == 0
    for widget in widgets:
        lab.edit(widget, n=0)
    lab.cluster.wait_until(lambda: children(lab) == [])
    assert [it["memo"] for it in lab.wait_notes("updated", 2)] == [first.pid] * 2
    lab.wait_idle(first)
    assert sorted(it["name"] for it in lab.notes("greeted", pid=first.pid)) == sorted(names)


def test_a_new_shard_waits_for_its_children_and_takes_in_what_races_its_list(lab, replicas):
    first, second, theirs, own = start_pair(replicas)
    shrunk, edited, deleted, idle, created = names_in(lab, theirs, 5)
    widgets = {it: lab.create({"n": 2}, name=it) for it in (shrunk, edited, deleted, idle)}
    staying = lab.create({"n": 0}, name=names_in(lab, own)[0])
    lab.cluster.wait_until(lambda: len(children(lab)) == 8)
    lab.wait_idle()
    asked, gates = set(), {"widgets": threading.Event(), "configmaps": threading.Event()}
    refusals = [refusal(500), refusal(500)]

    async def hold_lists(seen):
        for plural, gate in gates.items():
            if is_list(seen, plural):
                if plural == "widgets" and refusals:
                    return refusals.pop()
                asked.add(plural)
                while not gate.is_set():
                    await asyncio.sleep(0.01)
        return None

    second.relay.rule = hold_lists
    assert first.stop() == 0
    lab.edit(widgets[shrunk], n=1)
    lab.cluster.wait_until(lambda: asked == gates.keys())
    # The list then shows these edits before the watch does, which is slow enough to be reopened.
    lab.edit(staying, n=1)
    lab.cluster.wait_for(staying, status={"converge": 1})
    second.relay.silence_open_watches()
    lab.edit(widgets[deleted], n=3)
    lab.cluster.delete(widgets[deleted])
    lab.create({"n": 1}, name=created)
    for n in (3, 0):
        lab.edit(widgets[edited], n=n)
    for n in (2, 3, 0):
        lab.edit(staying, n=n)
    gates["widgets"].set()
    lab.cluster.wait_for(staying, status={"converge": 0})
    assert {it["name"] for it in lab.notes("run", pid=second.pid)} == {staying["metadata"]["name"]}
    second.relay.cut_watches()
    second.relay.requests.clear()
    gates["configmaps"].set()

    # No garbage collector runs here, so the deleted widget's children stay.
    left = [f"{shrunk}-0", f"{created}-0", *(f"{it}-{n}" for it in (deleted, idle) for n in (0, 1))]
    lab.cluster.wait_until(lambda: children(lab) == sorted(left))
    lab.wait_idle(second)
    runs = {(it["name"], it["n"]) for it in lab.notes("run", pid=second.pid)}
    assert {it for it in runs if it[0] != staying["metadata"]["name"]} == {
        (shrunk, 1),
        (edited, 0),
        (idle, 2),
        (created, 1),
    }
    assert second.relay.writes(f"{idle}-0") == []
    events = [it["n"] for it in lab.notes("event", name=staying["metadata"]["name"])]
    assert [n for n, before in zip(events[1:], events, strict=False) if n != before] == [1, 2, 3, 0]
    assert [it["type"] for it in lab.notes("event", name=idle, pid=second.pid)] == [None]


def test_one_list_of_each_kind_serves_all_the_shards_that_are_taken_at_once(lab, replicas):
    widgets = [lab.create({"n": 1}, name=f"w{it}") for it in range(8)]
    only = replicas.start(OPERATOR, "--shards", "8")
    for widget in widgets:
        lab.cluster.wait_for(widget, status={"converge": 1})
    for plural in ("widgets", "configmaps"):  # The first is the one that its watch starts from.
        assert sum(is_list(it, plural) for it in only.relay.requests) == 2


def test_a_child_is_not_adopted_from_a_parent_in_another_replica(lab, replicas):
    start_pair(replicas)
    owner = lab.create({"n": 1, "takes": ["wanted"], "keep": True}, name=names_in(lab, 0)[0])
    lab.cluster.wait_for(owner, status={"converge": 1})
    rival = lab.create({"n": 1, "takes": ["wanted"]}, name=names_in(lab, 1)[0])
    lab.cluster.wait_until(lambda: any("belongs to" in it["message"] for it in lab.events(rival)))
    lab.cluster.delete(owner)
    lab.wait_notes("event", type="DELETED")
    lab.edit(rival, n=2)
    lab.cluster.wait_for(rival, status={"converge": 2})


def test_children_that_cannot_be_fetched_stop_their_reconciler_and_nothing_else(lab, replicas):
    code = f"""{OPERATOR}
    on.update(*WIDGETS, id="handle")(lambda spec: spec["n"])
    """
    first, second, theirs, _ = start_pair(replicas, code)
    widget = lab.create({"n": 2}, name=names_in(lab, theirs)[0])
    lab.cluster.wait_for(widget, status={"converge": 2})
    second.relay.rule = lambda it: refusal(403) if it.path.endswith("/configmaps") else None
    assert first.stop() == 0
    lab.edit(widget, n=1)
    lab.cluster.wait_for(widget, status={"converge": 2, "handle": 1})
    lab.cluster.wait_until(lambda: "converge" in second.log)
    assert lab.notes("run", pid=second.pid) == []
    second.relay.rule = None
    lab.cluster.wait_until(lambda: len(children(lab)) == 1)


def test_a_refill_that_breaks_is_made_up_for_by_a_fresh_list(lab, replicas):
    code = f"""{OPERATOR}
    from trimtab.cache.store import Store
    Store.begin_refill = lambda store: lambda header, raw: 1 / 0
    """
    first, second, theirs, _ = start_pair(replicas, code)
    name = names_in(lab, theirs)[0]
    widget = lab.cluster.wait_for(lab.create({"n": 2}, name=name), status={"converge": 2})
    assert first.stop() == 0
    lab.edit(widget, n=1)
    lab.cluster.wait_until(lambda: children(lab) == [f"{name}-0"])
    assert "ZeroDivisionError" in second.log


def test_a_lost_lease_takes_the_objects_along_and_a_regained_one_brings_them_back(lab, replicas):
    widget, only = lab.create({"n": 2}), replicas.start(OPERATOR, *TWO)
    lab.cluster.wait_for(widget, status={"converge": 2})
    only.relay.rule = lambda it: refusal(500) if "/leases" in it.path else None
    lab.cluster.wait_until(lambda: kept_by(lab, only) == [])
    lab.edit(widget, n=1)
    only.relay.rule = None
    lab.cluster.wait_until(lambda: children(lab) == ["w-0"])


def test_an_object_that_has_lost_its_labels_is_still_followed_after_a_move(lab, replicas):
    code = """
    on.create(*WIDGETS, labels={"tier": "web"})(lambda: note("created"))
    on.update(*WIDGETS, labels={"tier": "web"})(lambda old: note("updated", old=old["spec"]))
    """
    first, second, theirs, _ = start_pair(replicas, code)
    widget = lab.create({"n": 1}, name=names_in(lab, theirs)[0], labels={"tier": "web"})
    lab.wait_notes("created")
    lab.label(widget, tier=None)
    lab.wait_idle()
    assert first.stop() == 0
    replicas.wait_held({second: 2})
    lab.edit(widget, n=2)
    lab.wait_idle(second)
    lab.label(widget, tier="web")
    assert lab.wait_notes("updated")[0]["old"] == {"n": 2}


def test_an_earlier_names_children_are_listed_anew_for_a_new_shard(lab, replicas):
    """The last holder may have taken one over and pruned it, which no other replica hears of."""
    first, second, theirs, own = start_pair(replicas, flags=("--formerly", "old"))
    name, namespace = names_in(lab, theirs)[0], lab.cluster.namespace
    widget = lab.cluster.wait_for(lab.create({"n": 0}, name=name), status={"converge": 0})
    uid = widget["metadata"]["uid"]
    for child in (f"{name}-0", "unwanted"):
        mark = {"v": 1, "owner": uid, "reconciler": "converge"}
        mark["parent"] = f"Widget.test.example/{namespace}/{name}"
        mark["child"] = f"ConfigMap/{namespace}/{child}"
        labels, annotations = {"old.trimtab/owner": uid}, {"old.trimtab/child": json.dumps(mark)}
        lab.core("ConfigMap", child, {"labels": labels, "annotations": annotations})
    lab.cluster.wait_for(lab.create({"n": 0}, name=names_in(lab, own)[0]), status={"converge": 0})
    for n in (1, 0):
        lab.cluster.wait_for(lab.edit(widget, n=n), status={"converge": n})
    assert children(lab) == ["unwanted"]
    assert first.stop() == 0
    lab.cluster.wait_until(lambda: children(lab) == [])
    lab.wait_idle(second)
    assert second.relay.writes(f"{name}-0") == []


def test_a_leaders_standby_keeps_everything(lab, replicas):
    lab.create({"n": 1})
    replicas.start(OPERATOR, "--leader-elect")
    lab.cluster.wait_until(lambda: children(lab))
    assert kept_by(lab, replicas.start(OPERATOR, "--leader-elect")) == ["w", "w-0"]


def test_shards_that_arrive_during_a_list_share_the_next(lab, replicas):
    free, gate = set(), threading.Event()

    async def one_by_one(seen):
        shard = re.search(r"\.shard-(\d)", seen.path + seen.body.decode())
        if shard and seen.method != "GET" and int(shard[1]) not in free:
            return refusal(409, "AlreadyExists" if seen.method == "POST" else "Conflict")
        while free and is_list(seen, "widgets") and not gate.is_set():
            await asyncio.sleep(0.01)
        return None

    widgets = [lab.create({"n": 0}, name=f"w{it}") for it in range(12)]
    only = replicas.start(OPERATOR, "--shards", "4", rule=one_by_one)
    only.relay.requests.clear()
    for shard in range(4):
        free.add(shard)
        replicas.wait_held({only: shard + 1})
    gate.set()
    for widget in widgets:
        lab.cluster.wait_for(widget, status={"converge": 0})
    assert sum(is_list(it, "widgets") for it in only.relay.requests) == 2
