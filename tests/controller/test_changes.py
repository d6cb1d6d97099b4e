"""The order of change handlers, the baseline of each, sub-handlers and items."""

from support.bench import FINALIZER

import trimtab


def test_handlers_run_in_their_order_and_see_earlier_results(bench):
    @bench.on.create()
    async def second_by_name():
        return 1

    @bench.on.create()
    async def first_by_name(status):
        return status["second_by_name"] + 1

    bench.create()
    bench.run_out()
    assert bench.status == {"second_by_name": 1, "first_by_name": 2}


def test_each_handler_has_a_baseline_of_its_own(bench):
    quick_calls, slow_calls = [], []

    @bench.on.update(field="spec.size")
    async def quick(old, new):
        quick_calls.append((old, new))

    @bench.on.update(field="spec.size")
    async def slow(old, new, retry):
        slow_calls.append((old, new))
        if not retry:
            raise trimtab.TemporaryError("not yet", delay=10)

    bench.create(size=1)
    bench.edit(size=2)
    bench.edit(size=3)
    bench.run_out()
    assert quick_calls == [(1, 2), (2, 3)]
    assert slow_calls == [(1, 2), (1, 3)]


def test_updates_wait_for_the_creation_and_then_get_what_they_missed(bench):
    calls = []

    @bench.on.create()
    async def make(retry):
        if not retry:
            raise trimtab.TemporaryError("not yet", delay=10)

    @bench.on.update(field="spec.size")
    async def resize(old, new):
        calls.append((bench.now, old, new))

    bench.create(size=1)
    bench.edit(size=2)
    bench.run_out()
    assert calls == [(10, 1, 2)]


def test_a_restart_resumes_once_and_writes_nothing(bench):
    calls = []

    @bench.on.create()
    @bench.on.resume()
    async def start(reason):
        calls.append(reason)

    bench.create()
    bench.run_out()
    writes = len(bench.writer.accepted)
    bench.crash_and_restart()
    bench.run_out()
    assert calls == ["create", "resume"]
    assert len(bench.writer.accepted) == writes


def test_the_finalizer_comes_before_any_handler_and_goes_after_the_last(bench):
    seen = []

    @bench.on.create()
    async def make():
        seen.append(bench.finalizers)

    @bench.on.delete()
    async def destroy(retry):
        if not retry:
            raise trimtab.TemporaryError("in use", delay=10)

    bench.create()
    bench.mark_deleted()
    bench.advance(9)
    assert seen == [[FINALIZER]]
    assert bench.finalizers == [FINALIZER]
    bench.run_out()
    assert bench.finalizers == []


def test_an_edit_made_while_its_shard_was_away_is_handled_when_it_is_back(bench):
    calls = []

    @bench.on.update(field="spec.size")
    async def resize(old, new):
        calls.append((old, new))

    bench.create(size=1)
    bench.assign(False)
    bench.edit(size=2)
    bench.run_out()
    assert calls == []
    bench.assign(True)
    bench.run_out()
    assert calls == [(1, 2)]


def test_only_the_unfinished_sub_handler_is_retried_and_the_parents_result_waits(bench):
    calls = []

    @bench.on.create()
    async def provision():
        for zone in "ab":

            @trimtab.subhandler(id=zone, param=zone)
            async def in_zone(param, retry):
                calls.append((bench.now, param))
                if param == "a" and not retry:
                    raise trimtab.TemporaryError("not yet", delay=10)

        return "done"

    bench.create()
    bench.advance(9)
    assert "provision" not in bench.status
    bench.run_out()
    assert calls == [(0, "a"), (0, "b"), (10, "a")]
    assert bench.status["provision"] == "done"


def test_items_are_added_changed_and_removed_one_by_one(bench):
    calls = []

    @bench.on.item(field="spec.pools", key="name")
    async def pool(old, new):
        calls.append((old, new))

    a, b, larger = {"name": "a"}, {"name": "b"}, {"name": "b", "size": 2}
    bench.create(pools=[a, b])
    bench.edit(pools=[b, a])
    bench.edit(pools=[larger])
    bench.run_out()
    assert calls == [(None, a), (None, b), (b, larger), (a, None)]


def test_a_failing_item_neither_blocks_nor_repeats_the_others_across_a_restart(bench):
    calls = []

    @bench.on.item(field="spec.pools", key="name", backoff=10)
    async def pool(new, retry):
        calls.append((bench.now, new["name"]))
        if new["name"] == "a" and not retry:
            raise ValueError("broken")

    bench.create(pools=[{"name": "a"}, {"name": "b"}])
    bench.crash_and_restart()
    bench.run_out()
    assert calls == [(0, "a"), (0, "b"), (10, "a")]
