"""Measures how the CPU for `on.item` grows with the list, and how long it holds the event loop."""

import asyncio
import random
import re
import uuid

import harness
from workload import CRD, WIDGETS, widget


def items(count, size):
    """Random names don't compress, so the longer lists are more than the state can hold."""
    dice = random.Random(0)
    return [{"name": str(uuid.UUID(int=dice.getrandbits(128))), "size": size} for _ in range(count)]


class Run:
    def __init__(self, bench):
        self.bench, self.costs, self.holds = bench, {}, []

    async def edit(self, listed):
        return await self.bench.client.patch(WIDGETS, "widget-0", {"spec": {"items": listed}})

    async def step(self, title, operator, listed, count):
        before = await operator.rest(0.3)
        await self.settle(await self.edit(listed), operator)
        self.costs[f"{title} (ms an item)"] = (await operator.rest() - before) * 1000 / count

    async def settle(self, body, operator):
        def is_over():
            status = self.bench.cluster.get(body).get("status", {})
            is_current = status.get("observedGeneration") == body["metadata"]["generation"]
            return is_current and (status["ready"] or status.get("message"))

        async with asyncio.timeout(600):
            while not is_over():
                await asyncio.sleep(0.5)
        await operator.rest()
        self.holds += map(float, re.findall(r"held for (\S+) s", operator.log.read_text()))


async def main():
    options = harness.options(__doc__, 10_000)
    command = harness.trimtab_run("items.py")

    async def measure(count):
        run = Run(bench)
        body = await bench.client.create(widget(0))
        with bench.running(command) as operator:
            await run.settle(body, operator)
            await run.step("add", operator, items(count, 1), count)
            await run.step("change", operator, items(count, 2), count)
            await run.step("fail", operator, items(count, -1), count)
        # It has to find out from the stored state what has changed.
        body = await run.edit(items(count, -1)[1:])
        with bench.running(command) as operator:
            await run.settle(body, operator)
            await run.step("remove", operator, [], count)
        await bench.client.delete(WIDGETS, "widget-0")
        return run.costs | {"longest hold of the loop (s)": max(run.holds, default=0)}

    counts = [options.objects * tenths // 10 for tenths in (1, 3, 5, 10)]
    async with harness.fresh_bench() as bench:
        bench.cluster.apply(CRD)
        found = await harness.in_turns(
            options.runs, {f"{it:,} items": it for it in counts}, measure
        )
    first, *_, last = found.values()
    found["the last over the first"] = {key: last[key] / (first[key] or 1) for key in first}
    harness.print_side_by_side(found)


if __name__ == "__main__":
    asyncio.run(main())
