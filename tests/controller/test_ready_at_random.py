"""Random mixes of handlers, endings, slow writes and failed writes."""

import asyncio
import itertools
import random

import pytest
from support.mixtures import delay, outcome, random_spec, what_is_missing

ROUNDS = 6


def declare_every_sort(on):
    ticks = itertools.count()

    @on.create()
    @on.update()
    async def awaited(spec, retry, report):
        report("working", ready=True)
        await asyncio.sleep(delay(spec, "awaited"))
        return outcome(spec, "awaited", retry)

    @on.field(field="spec.n", status_prefix="threaded")
    async def patching(spec, retry, patch):
        await asyncio.sleep(delay(spec, "threaded"))
        if spec["plan"]["patches"]:
            patch.metadata.annotations["patched"] = str(spec["n"])
        return outcome(spec, "threaded", retry)

    @on.item(field="spec.items", status_prefix="items")
    async def each(op, spec, retry):
        await asyncio.sleep(delay(spec, "items") / 3)
        return None if op == "remove" else outcome(spec, "items", retry)

    @on.reconcile(interval=0.9, status_prefix="reconciled")
    async def converge(spec, retry):
        await asyncio.sleep(delay(spec, "reconciled") / 10)
        return outcome(spec, "reconciled", retry)

    @on.timer(interval=0.7)
    async def vouched(spec, report):
        spec = dict(spec)
        report(ready=True)
        await asyncio.sleep(delay(spec, "vouched") / 10)
        return outcome(spec, "vouched", retry=1)

    @on.timer(interval=0.2)
    async def routine():
        return next(ticks)

    @on.daemon()
    async def chatter(report, stopped):
        while not stopped:
            report(f"tick {next(ticks)}")
            await stopped.wait(0.5)

    @on.event()
    def echoed(spec):
        return spec["n"]


@pytest.mark.parametrize("seed", range(8))
def test_no_version_is_ready_ahead_of_its_generations_results(bench, seed):
    dice, specs, bench.has_standard_status = random.Random(seed), {}, True
    declare_every_sort(bench.on)
    bench.writer.takes = lambda: dice.choice([0.002] * 9 + [0.1])
    bench.writer.fails = lambda write: dice.random() < 0.1
    bench.writer.refuses = lambda write: "not a number" in str(write.body.get("status"))
    for n in range(1, ROUNDS + 1):
        specs[n] = random_spec(dice, n, may_fail=n < ROUNDS)
        (bench.edit if n > 1 else bench.create)(**specs[n])
        # Some edits come in the middle of the work.
        bench.advance(dice.choice([0.005, 0.1, 1.1, 4, 4]))
    bench.advance(10)
    assert (bench.status["observedGeneration"], bench.status["ready"]) == (ROUNDS, True)
    for version in (it.body for it in bench.writes if it.body.get("status", {}).get("ready")):
        assert what_is_missing(version, specs[version["status"]["observedGeneration"]]) == []
