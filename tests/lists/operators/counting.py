"""Notes each item's call. It stops for good at the call that a gate names by its number."""

import asyncio
import itertools
import os
import sys

from probe import is_open, note

import trimtab
from trimtab import on

CROWDS = ("test.example", "v1", "crowds")
trimtab.standard_status(*CROWDS)
numbers = itertools.count(1)
probes = []


@on.startup()
async def start_probing():
    if os.environ.get("COUNT_CALLS"):
        probes.append(asyncio.create_task(probe()))


async def probe():
    """Notes the most function calls that the event loop has made without a turn for others."""
    calls, most = itertools.count(), 0
    sys.setprofile(lambda *_: next(calls))
    while True:
        before = next(calls)
        await asyncio.sleep(0.001)
        if (stretch := next(calls) - before) > most:
            note("stretch", calls=(most := stretch))


@on.item(*CROWDS, field="spec.items")
async def each(spec, op, key, old, new):
    if is_open(f"stop-at-{next(numbers)}"):
        note("stopped")
        await asyncio.Future()
    note(op, key=key, old=old)
    if op == "remove":
        return None
    return "x" * new["size"] if "size" in new else new.get("result")


@on.update(*CROWDS, field="spec")
def whole():
    """Its baseline has the list in it too."""
