"""The operator that the chaos run and the soak put to work. It uses every kind of handler."""

import asyncio
import os
import random
import time

from probe import WIDGETS, note
from spans import working

import trimtab
from trimtab import on

trimtab.standard_status(*WIDGETS)


@on.startup()
def configure(settings):
    election = settings.election
    election.lease_duration, election.renew_deadline, election.retry_period = 6, 3, 0.5
    settings.watching.server_timeout, settings.watching.inactivity_timeout = 4, 6


@on.probe()
async def tasks():
    return len(asyncio.all_tasks())


def step(old, new):
    return [it and it["spec"]["n"] for it in (old, new)]


@on.create(*WIDGETS)
@on.update(*WIDGETS)
async def awaited(name, uid, old, new, retry):
    with working("awaited", name):
        await asyncio.sleep(random.random() / 20)
        if not retry and new["spec"]["n"] % 7 == 0:
            raise trimtab.TemporaryError("once more", delay=0.2)
        note("handled", handler="awaited", uid=uid, step=step(old, new))
    return new["spec"]["n"]


@on.create(*WIDGETS)
@on.update(*WIDGETS)
def threaded(name, uid, old, new):
    with working("threaded", name):
        time.sleep(random.random() / 20)
        note("handled", handler="threaded", uid=uid, step=step(old, new))
    return new["spec"]["n"]


@on.delete(*WIDGETS)
async def deleted(name, uid):
    with working("deleted", name):
        note("deleted", uid=uid)


@on.timer(*WIDGETS, interval=2)
async def tick(name):
    with working("timer", name):
        await asyncio.sleep(0.1)
    # Its write races the pass's, and carries the standard status too.
    return random.randrange(2)


@on.daemon(*WIDGETS)
async def follow(name, stopped):
    with working("daemon", name):
        await stopped.wait()


@on.reconcile(*WIDGETS, owns=["configmaps"], status_prefix="converge")
async def converge(name, spec, children):
    """Child 0 is in another namespace, where no owner reference reaches."""
    with working("reconciler", name):
        for number in range(spec["n"] % 4):
            place = {} if number else {"namespace": os.environ["ELSEWHERE"]}
            metadata = {"name": f"{name}-{number}", **place}
            head = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}
            await children.ensure(head | {"data": {"n": str(spec["n"])}})
    return spec["n"]
