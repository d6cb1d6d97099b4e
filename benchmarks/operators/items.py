"""An item handler that never waits, beside a probe of how long the event loop is held."""

import asyncio
import time

import trimtab

WIDGETS = ("bench.example", "v1", "widgets")
trimtab.standard_status(*WIDGETS)
probes = []


@trimtab.on.startup()
async def start_probing():
    probes.append(asyncio.create_task(probe()))


async def probe():
    """In CPU time of the loop's thread, so that a busy machine does not count against it."""
    while True:
        before = time.thread_time()
        await asyncio.sleep(0.01)
        if (held := time.thread_time() - before) > 0.02:
            print(f"held for {held:.3f} s", flush=True)


@trimtab.on.item(*WIDGETS, field="spec.items")
async def each(op, key, new):
    if op != "remove" and new["size"] < 0:
        raise trimtab.TemporaryError(f"{key} has no size yet", delay=3600)
    return None if op == "remove" else new["size"]


@trimtab.on.update(*WIDGETS)
async def whole():
    """Its baseline holds the list a second time."""
