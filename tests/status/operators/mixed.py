"""Every sort of handler at once. `spec.plan` says how each behaves in the present generation."""

import asyncio
import itertools
import time

from mixtures import delay, outcome

import trimtab
from trimtab import on

MIXTURES = ("test.example", "v1", "mixtures")
trimtab.standard_status(*MIXTURES)
ticks = itertools.count()


@on.create(*MIXTURES)
@on.update(*MIXTURES)
async def awaited(spec, retry, report):
    report("working", ready=True)
    await asyncio.sleep(delay(spec, "awaited"))
    return outcome(spec, "awaited", retry)


@on.field(*MIXTURES, field="spec.n", status_prefix="threaded")
def threaded(spec, retry, patch):
    time.sleep(delay(spec, "threaded"))
    if spec["plan"]["patches"]:
        patch.metadata.annotations["patched"] = str(spec["n"])
    return outcome(spec, "threaded", retry)


@on.item(*MIXTURES, field="spec.items", status_prefix="items")
async def each(op, spec, retry):
    await asyncio.sleep(delay(spec, "items") / 3)
    return None if op == "remove" else outcome(spec, "items", retry)


@on.reconcile(*MIXTURES, interval=0.3, status_prefix="reconciled")
async def converge(spec, retry):
    await asyncio.sleep(delay(spec, "reconciled") / 10)
    return outcome(spec, "reconciled", retry)


@on.timer(*MIXTURES, interval=0.25)
async def vouched(spec, report):
    spec = dict(spec)
    report(ready=True)
    await asyncio.sleep(delay(spec, "vouched") / 10)
    return outcome(spec, "vouched", retry=1)


@on.timer(*MIXTURES, interval=0.04)
async def routine():
    return next(ticks)


@on.daemon(*MIXTURES)
async def chatter(report, stopped):
    while not stopped:
        report(f"tick {next(ticks)}")
        await stopped.wait(0.1)


@on.event(*MIXTURES)
def echoed(spec):
    return spec["n"]
