"""Compares one deployed process with itself, at few objects and at very many."""

import asyncio
import contextlib
import itertools
import statistics

import entrants
import harness
from workload import Widgets

OPERATOR = "widgets_typed.py"
UPDATES = 2000
# A start with few objects is short, so its CPU is the median of several.
SHORT_STARTS = 3


async def stored_widget(bench, *, is_handled):
    """The bytes of a widget that the API server has stored, from which to copy the others."""
    one = Widgets(bench, 1)
    await one.create(harness.crd_of(OPERATOR))
    if is_handled:
        async with one.observed(), entrants.serving(bench, entrants.trimtab(OPERATOR)):
            await one.handled([0], 0)
    (stored,) = bench.storage.read(one.KEYS).values()
    await bench.client.delete("widgets", "widget-0")
    return stored


class Size:
    """A control plane with so many widgets, which lasts for all the runs."""

    def __init__(self, bench, count, *, is_cold):
        self.bench, self.count, self._is_cold = bench, count, is_cold
        self._widgets, self._revisions = Widgets(bench, count), itertools.count(1)
        self._entrant = entrants.trimtab(OPERATOR)

    async def fill(self, stack):
        self._stored = await stored_widget(self.bench, is_handled=not self._is_cold)
        await self._widgets.copy(self._stored)
        await stack.enter_async_context(self._widgets.observed(None if self._is_cold else 0))
        self._is_used = False

    async def life(self, *, has_updates=False):
        widgets, entrant = self._widgets, self._entrant
        if self._is_cold and self._is_used:
            await widgets.copy(self._stored, is_observed=True)
            await widgets.handled(widgets.numbers, None)
        self._is_used = True
        async with entrants.serving(self.bench, entrant) as (operator,):
            await harness.until(lambda: "has started" in operator.log.read_text())
            if self._is_cold:
                await widgets.handled(widgets.numbers, 0)
            figures = {"start": await entrants.settled(entrant, operator, self.count)}
            if has_updates:
                sample = widgets.numbers[:: max(1, self.count // UPDATES)][:UPDATES]
                revision, cpu = next(self._revisions), operator.cpu()
                await harness.for_each(sample, lambda it: widgets.edit(it, revision))
                await widgets.handled(sample, revision)
                figures["update"] = (await operator.rest() - cpu) / len(sample)
            return figures | {"peak": operator.peak_memory(), "resident": operator.memory()}


async def measure(empty, size):
    """The figures of an empty start are taken off. Left in, they would flatter the larger size."""
    bases, starts = [], []
    for _ in range(SHORT_STARTS - 1 if size.count <= UPDATES else 0):
        bases.append(await empty.life())
        starts.append((await size.life())["start"])
    base = harness.medians([*bases, await empty.life()])
    full = await size.life(has_updates=True)
    start = statistics.median([*starts, full["start"]])
    return {
        "CPU per object in a start (ms)": 1000 * (start - base["start"]) / size.count,
        "CPU per update (ms)": 1000 * full["update"],
        "peak memory (MB)": full["peak"],
        "peak memory per object (kB)": 1024 * (full["peak"] - base["peak"]) / size.count,
        "memory at rest per object (kB)": 1024 * (full["resident"] - base["resident"]) / size.count,
    }


async def main():
    parser = harness.option_parser(__doc__, 100_000)
    parser.add_argument("--few", type=int, default=2000, help="The objects to compare with.")
    parser.add_argument(
        "--cold", action="store_true", help="Start on objects without a status, and write each."
    )
    options = parser.parse_args()
    async with contextlib.AsyncExitStack() as stack:
        sizes = []
        for count in (0, options.few, options.objects):
            bench = await stack.enter_async_context(harness.fresh_bench())
            sizes.append(Size(bench, count, is_cold=options.cold))
            await sizes[-1].fill(stack)
        field = {f"{it.count:,} objects": it for it in sizes[1:]}
        found = await harness.each_run(options.runs, field, lambda it: measure(sizes[0], it))
    harness.print_ratios("Cold" if options.cold else "One process", found, *reversed(field))


if __name__ == "__main__":
    asyncio.run(main())
