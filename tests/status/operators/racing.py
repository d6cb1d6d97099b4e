"""Handlers whose writes race each other. The label `case` picks some for each object."""

import asyncio
import itertools

from probe import WIDGETS, is_open, note, opened

import trimtab
from trimtab import on

trimtab.standard_status(*WIDGETS)
ticks = itertools.count()


def case(*names):
    return {"labels": {"case": lambda value: value in names}}


@on.timer(*WIDGETS, interval=0.005, **case("timers", "lifted", "awaited"))
async def first_timer():
    return next(ticks)


@on.timer(*WIDGETS, interval=0.005, **case("timers"))
async def second_timer():
    return next(ticks)


@on.create(*WIDGETS, **case("timers", "outage"))
@on.update(*WIDGETS, **case("timers", "outage"))
async def result(spec):
    await asyncio.sleep(0.01)
    return spec["n"]


@on.create(*WIDGETS, **case("lifted"))
@on.update(*WIDGETS, **case("lifted"))
async def lifted(spec, report):
    report(ready=spec["n"] > 1)
    await asyncio.sleep(0.2)
    return spec["n"]


@on.timer(*WIDGETS, interval=600, **case("awaited", "unwritten"))
async def awaited(spec, report):
    n = spec["n"]
    report(ready=True)
    await asyncio.sleep(0.2)
    return n


@on.timer(*WIDGETS, interval=600, **case("patching"))
async def patching(patch, report):
    report(ready=True)
    patch.metadata.annotations["checked"] = "yes"


@on.create(*WIDGETS, **case("outvoted"))
@on.timer(*WIDGETS, interval=600, id="eager", **case("outvoted"))
async def eager(report):
    report(ready=True)


@on.timer(*WIDGETS, interval=600, **case("outvoted"))
async def thorough(report):
    await opened("thorough")
    report("not well", ready=False)


@on.create(*WIDGETS, **case("chain"))
async def labelling(patch):
    patch.metadata.labels["next"] = "yes"


@on.update(*WIDGETS, field="metadata.labels.next", status_prefix="labelled", **case("chain"))
async def labelled():
    return 1


@on.reconcile(*WIDGETS, owns=["configmaps"], **case("stopped"))
async def converge(spec, children):
    for number in range(spec["n"]):
        metadata = {"name": f"child-{number}"}
        await children.ensure({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
    if not spec["n"] and not is_open("stopping"):
        note("converging")
        await opened("stopping")


@on.daemon(*WIDGETS, **case("stopped"))
async def notice_the_stop(stopped):
    await stopped.wait()
    note("stopping")
