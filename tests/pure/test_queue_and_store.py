import asyncio
import threading

from hypothesis import given
from hypothesis import strategies as st

from trimtab.cache.store import Entry, Store
from trimtab.client.wire import Header
from trimtab.scheduling.clock import SystemClock
from trimtab.scheduling.queue import Priority, WorkQueue
from trimtab.scheduling.threads import Threads
from trimtab.scheduling.workers import Workers
from trimtab.settings import ExecutionSettings, QueueingSettings

actions = st.tuples(
    st.sampled_from(["add", "take", "done"]), st.sampled_from("abcd"), st.sampled_from(Priority)
)


@given(st.lists(actions))
def test_no_key_is_lost_doubled_or_in_use_twice(script):
    queue, owed, in_use = WorkQueue(), set(), set()
    for action, key, priority in script:
        if action == "add":
            queue.add(key, priority)
            owed.add(key)
        elif action == "take" and queue:
            taken, _ = queue.take()
            assert taken in owed - in_use
            owed.remove(taken)
            in_use.add(taken)
        elif action == "done" and key in in_use:
            queue.done(key)
            in_use.remove(key)
        assert len(queue) == len(owed - in_use)


def test_fresh_keys_go_first_but_cannot_starve_the_backlog():
    queue = WorkQueue()
    for key in ("old", "promoted"):
        queue.add(key, Priority.BACKGROUND)
    for key in ("promoted", *range(20)):
        queue.add(key, Priority.FRESH)
    assert [queue.take()[0] for _ in range(22)] == ["promoted", *range(14), "old", *range(14, 20)]


@given(st.lists(st.booleans(), max_size=20), st.integers(0, 20))
def test_the_store_never_goes_back_in_time_and_reports_each_event_once(script, lead):
    seen = []

    class Recording(Entry):
        def observed(self, event, raw, is_news):
            seen.append(int(raw))

    store, watched, held = Store(Recording), 1, 1
    store.put(Header("1", "u"), b"1")
    entry = store.entries["u"]
    for is_reply in script:
        if is_reply:
            version = max(1, watched + lead - 10)
            entry.overlay(Header(str(version), "u"), b"%d" % version)
        else:
            version = watched = watched + 1
            store.put(Header(str(version), "u"), b"%d" % version)
        held = max(held, version)
        assert int(entry.raw) == held
    assert seen == list(range(1, watched + 1))


def test_a_list_wins_over_the_store_even_after_history_was_rewound():
    store = Store(Entry)
    store.put(Header("90", "u"), b"")
    store.entries["u"].overlay(Header("95", "u"), b"")
    store.begin_list()
    store.put(Header("7", "u"), b"restored")
    assert store.entries["u"].raw == b"restored"


class Job:
    def __init__(self, work):
        self.run = work


async def test_work_is_bounded_and_waiting_is_not():
    workers, release, all_waiting, all_done = (
        Workers(QueueingSettings(workers=3), SystemClock()),
        *(asyncio.Event() for _ in "abc"),
    )
    counts = {"working": 0, "most": 0, "waiting": 0, "done": 0}

    async def work():
        counts["working"] += 1
        counts["most"] = max(counts["most"], counts["working"])
        await asyncio.sleep(0)
        counts["working"] -= 1

    async def job(turn):
        await work()
        counts["waiting"] += 1
        if counts["waiting"] == 200:
            all_waiting.set()
        await turn.wait(release.wait())
        await work()
        counts["done"] += 1
        if counts["done"] == 200:
            all_done.set()

    for _ in range(200):
        workers.add(Job(job), Priority.FRESH)
    await all_waiting.wait()
    release.set()
    await all_done.wait()
    assert counts["most"] == 3


async def test_jobs_that_hang_on_the_server_do_not_hold_up_the_rest():
    workers, release, reached = (
        Workers(QueueingSettings(workers=1), SystemClock()),
        asyncio.Event(),
        asyncio.Event(),
    )

    async def last(_):
        reached.set()

    workers.add(Job(lambda _: release.wait()), Priority.FRESH)
    workers.add(Job(last), Priority.FRESH)
    await asyncio.wait_for(reached.wait(), 30)
    assert len(workers.running) == 1
    release.set()


async def test_a_full_thread_pool_takes_fresh_work_first():
    threads, gate, order = Threads(ExecutionSettings(max_workers=1)), threading.Event(), []
    calls = [
        asyncio.create_task(threads.run(gate.wait, Priority.FRESH)),
        asyncio.create_task(threads.run(lambda: order.append("backlog"), Priority.BACKGROUND)),
        asyncio.create_task(threads.run(lambda: order.append("fresh"), Priority.FRESH)),
    ]
    await asyncio.sleep(0)
    gate.set()
    await asyncio.gather(*calls)
    threads.close()
    assert order == ["fresh", "backlog"]


async def test_a_cancelled_call_that_still_runs_holds_up_no_other():
    threads, began, gate = Threads(ExecutionSettings()), threading.Event(), threading.Event()
    stuck = asyncio.create_task(threads.run(lambda: (began.set(), gate.wait()), Priority.FRESH))
    await asyncio.to_thread(began.wait)
    stuck.cancel()
    await asyncio.wait([stuck])
    try:
        assert await asyncio.wait_for(threads.run(lambda: 1, Priority.FRESH), 30) == 1
    finally:
        gate.set()
        threads.close()
