"""Whenever the operator dies, and whatever is edited meanwhile, the world ends as the spec says."""

import asyncio
import random

import pytest
from support.worlds import EDITS, random_spec, user, wanted

import trimtab


class World:
    """Handlers that build something bit by bit, going only by what changed."""

    def __init__(self, bench):
        self.things, self.calls = set(), []
        self.pause = 0
        # After its first bit, a part that is in one of these waits, retries, or fails for good.
        self.held, self.failing, self.hopeless = set(), set(), set()
        self._bench = bench

        @bench.on.field(field="spec.tags", status_prefix="tags")
        async def tags(old, new):
            await self._build("tags", old, new)
            return new or []

        @bench.on.item(field="spec.users")
        async def users(op, key, old, new):
            if op == "remove":  # A user takes its roles along.
                self.things -= {it for it in self.things if it.startswith(f"user {key}:")}
                return None
            await self._build(f"user {key}", old and ["", *old["roles"]], ["", *new["roles"]])
            return new["roles"]

        @bench.on.field(field="spec.zones")
        async def zones():
            for part in ("east", "west"):

                @trimtab.subhandler(id=part, param=part)
                async def in_part(param, old, new):
                    await self._build(param, old, new)

    async def _build(self, part, old, new):
        old, new = set(old or ()), set(new or ())
        self.calls.append((sorted(old), sorted(new)))
        for thing in sorted(old ^ new, key=lambda it: (it in old, it)):
            (self.things.add if thing in new else self.things.discard)(f"{part}:{thing}")
            await asyncio.sleep(self.pause)
            if part in self.held:
                await asyncio.Future()
            if part in self.hopeless:
                raise trimtab.PermanentError("no")
            if part in self.failing:
                raise trimtab.TemporaryError("not now", delay=10)

    def assert_built(self):
        self._bench.run_out()
        assert self.things == wanted(self._bench.body["spec"])


PARTS = {"tags", "east", "west", "user u", "user v"}


@pytest.fixture
def world(bench):
    return World(bench)


@pytest.mark.parametrize("case", EDITS)
def test_a_slow_change_that_is_taken_back_meanwhile_is_undone(bench, world, case):
    part, first, begun, last = EDITS[case]
    bench.create(**({part: first} if first else {"tags": []}))
    world.assert_built()
    world.held = PARTS
    bench.edit(**{part: begun})
    bench.advance(2)
    with bench.crashed():
        bench.edit(**{part: last})
        world.held = ()
    world.assert_built()
    calls = {
        "undone": [(["b"], ["a"])],
        "moved-on": [(["a"], ["c"]), (["b"], ["c"])],
        "same": [(["a"], ["b"])],
    }
    if case in calls:
        assert world.calls[2:] == calls[case]


def test_a_slow_creation_is_brought_in_line_with_an_edit_made_meanwhile(bench, world):
    world.held = PARTS
    bench.create(tags=["a"], users=[user("u")])
    bench.advance(2)
    with bench.crashed():
        bench.edit(tags=["b"], users=[])
        world.held = ()
    world.assert_built()


@pytest.mark.parametrize(
    "spec",
    [lambda it: {"tags": [it]}, lambda it: {"users": [user("u", it)]}],
    ids=["tags", "users"],
)
def test_what_was_begun_outlasts_retries_and_a_second_crash(bench, world, spec):
    bench.create(**spec("a"))
    world.assert_built()
    world.held = PARTS
    bench.edit(**spec("b"))
    bench.advance(2)
    with bench.crashed():
        bench.edit(**spec("c"))
    bench.advance(2)
    with bench.crashed():
        bench.edit(**spec("a"))
        world.held, world.failing, made = (), PARTS, len(world.calls)
    bench.advance(15)
    assert len(world.calls) >= made + 2
    world.failing = ()
    world.assert_built()


def test_what_was_begun_is_undone_after_a_permanent_failure(bench, world):
    bench.settings.persistence.write_ahead = True
    bench.create(tags=["a"], users=[user("u", "a")])
    world.assert_built()
    world.held = PARTS
    bench.edit(tags=["b"], users=[user("u", "b")])
    with bench.crashed():
        world.held, world.hopeless = (), PARTS
    bench.run_out()
    assert {"tags:b", "user u:b"} <= world.things
    world.hopeless = ()
    bench.edit(tags=["c"], users=[user("u", "c")])
    world.assert_built()


def test_what_was_begun_is_undone_for_a_step_that_had_finished(bench, world):
    bench.settings.persistence.write_ahead = True
    bench.create(zones=["a"])
    world.assert_built()
    world.failing = {"west"}
    bench.edit(zones=["b"])
    bench.advance(15)
    world.held = {"east"}
    bench.edit(zones=["a"])
    assert {"east:a", "east:b"} <= world.things
    with bench.crashed():
        bench.edit(zones=["b"])
        world.held = world.failing = ()
    world.assert_built()


@pytest.mark.parametrize("fault", ["fails", "refuses"])
def test_a_change_whose_result_can_not_be_written_is_undone_too(bench, world, fault):
    bench.create(tags=["a"])
    setattr(bench.writer, fault, lambda write: write.is_status and write.at < 5)
    bench.edit(tags=["b"])
    bench.advance(5)
    assert (world.things, bench.status) == ({"tags:b"}, {"tags": ["a"]})
    with bench.crashed():
        bench.edit(tags=["a"])
    world.assert_built()


def test_write_ahead_costs_one_write_and_nothing_is_begun_without_it(bench, world):
    bench.settings.persistence.write_ahead = True
    bench.create(tags=["a"], users=[user("u"), user("v")])
    world.assert_built()
    assert len(bench.writes) == 3

    bench.writer.fails, made = lambda write: True, len(world.calls)
    bench.edit(tags=["b"])
    bench.advance(60)
    assert len(bench.writer.rejected) >= 3
    assert len(world.calls) == made
    bench.writer.fails = lambda write: False
    world.assert_built()

    writes = len(bench.writes)
    bench.crash_and_restart()
    bench.edit(unwatched=1)
    bench.run_out()
    assert len(bench.writes) == writes


@pytest.mark.parametrize("seed", range(20))
def test_after_random_crashes_edits_and_undos_the_world_is_as_the_spec_says(bench, world, seed):
    bench.settings.persistence.write_ahead = True
    dice, world.pause = random.Random(seed), 0.1
    history = [random_spec(dice)]

    def edit(share, undos):
        if dice.random() < share:
            is_undo = len(history) > 1 and dice.random() < undos
            history.append(history[-2] if is_undo else random_spec(dice))
            bench.edit(**history[-1])

    bench.create(**history[0])
    for _ in range(6):
        edit(0.5, undos=0.2)
        bench.advance(dice.uniform(0, 2))
        with bench.crashed():
            edit(0.7, undos=0.6)
    world.assert_built()
    assert bench.status["tags"] == history[-1]["tags"]
    assert bench.status.get("users", {}) == {it["name"]: it["roles"] for it in history[-1]["users"]}


@pytest.mark.parametrize("seed", range(5))
def test_crashes_at_random_moments_in_a_burst_of_edits_lose_no_change(bench, seed):
    """Each pass takes less than a second, so no call is made only to undo a begun one."""
    dice, handled, strangers = random.Random(seed), {"a": {0}, "b": {0}}, []
    for name in handled:

        @bench.on.update(id=name, param=name)
        async def handle(param, old, new):
            await asyncio.sleep(dice.uniform(0, 0.3))
            if old["spec"]["n"] not in handled[param]:
                strangers.append((param, old))
            handled[param].add(new["spec"]["n"])
            return new["spec"]["n"]

    bench.create(n=0)
    for n in range(1, 61):
        with bench.crashed(dice.random() < 0.2):
            bench.edit(n=n)
        bench.advance(dice.uniform(0, 0.5))
    bench.run_out()
    assert (bench.status, strangers) == ({"a": 60, "b": 60}, [])
