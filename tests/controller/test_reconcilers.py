import asyncio
from itertools import pairwise

from support.bench import FINALIZER

from trimtab.controller.reconcile.children.family import Family


def gaps(times):
    return [later - earlier for earlier, later in pairwise(times)]


def test_a_reconciler_runs_at_the_start_after_an_edit_and_at_its_interval(bench):
    calls = []

    @bench.on.reconcile(interval=100)
    async def keep():
        calls.append(bench.now)
        return {"runs": len(calls)}

    bench.create(size=1)
    bench.advance(30)
    bench.edit(size=2)
    bench.advance(250)
    assert calls == [0, 30, 130, 230]


def test_its_backoff_doubles_up_to_five_minutes_and_an_edit_resets_it(bench):
    calls = []

    @bench.on.reconcile()
    async def keep():
        calls.append(bench.now)
        raise ValueError("broken")

    bench.create(size=1)
    bench.advance(2500)
    assert len(calls) > 13
    for failures, gap in enumerate(gaps(calls)):
        shortest = min(0.25 * 2**failures, 300)
        assert shortest - 0.02 <= gap <= shortest * 1.5 + 0.02
    calls.clear()
    bench.edit(size=2)
    bench.advance(0.5)
    assert len(calls) == 2


def test_one_that_wakes_itself_is_slowed_down_and_named_once(bench):
    calls = []

    @bench.on.reconcile()
    async def keep(patch):
        calls.append(bench.now)
        if len(calls) < 100:
            patch.spec["count"] = len(calls)

    bench.create()
    bench.advance(600)
    assert len(calls) < 40
    assert round(gaps(calls)[-1]) == 60
    assert bench.poster.reasons == ["ReconcileLoop"]


def test_quick_edits_by_others_are_not_slowed(bench):
    sizes = []

    @bench.on.reconcile()
    async def keep(spec):
        sizes.append(spec["size"])

    bench.create(size=0)
    for size in range(1, 50):
        bench.edit(size=size)
    assert sizes == list(range(50))


def test_children_of_a_vanished_object_are_released_even_if_a_write_noticed_first(
    bench, monkeypatch
):
    released = []

    async def release(family, body):
        released.append(body["metadata"]["finalizers"])

    monkeypatch.setattr(Family, "release", release)

    @bench.on.delete()
    async def destroy():
        pass

    @bench.on.reconcile(owns=["configmaps"])
    async def keep():
        await asyncio.sleep(0.5)
        return {"kept": True}

    bench.create()
    tell_of_deletion = bench.lose()
    bench.run_out()
    tell_of_deletion()
    bench.run_out()
    assert released == [[FINALIZER]]
