"""Handlers that build something outside the cluster, bit by bit, going only by what changed.

Each bit is a note, so the test can replay them into a model of that world. A gate named after the
object holds the handler after its first bit, and `spec.pause` is the time that each bit takes.
"""

import asyncio
import os
import time

from probe import WIDGETS, is_open, note

import trimtab
from trimtab import on


@on.startup()
def configure(settings):
    settings.process.grace_period = 0.1
    if os.environ.get("WRITE_AHEAD"):
        settings.persistence.write_ahead = True


async def build(name, spec, part, old, new):
    """Make the difference between two sets of things. Doing it twice does no harm."""
    old, new = set(old or ()), set(new or ())
    note("begin", name=name, part=part, old=sorted(old), new=sorted(new))
    for thing in sorted(old ^ new, key=lambda it: (it in old, it)):
        note("bit", name=name, thing=f"{part}:{thing}", exists=thing in new)
        await asyncio.sleep(spec.get("pause", 0))
        while is_open(f"hold-{name}"):
            await asyncio.sleep(0.02)


@on.field(*WIDGETS, field="spec.tags", status_prefix="tags")
async def tags(name, spec, old, new):
    await build(name, spec, "tags", old, new)
    return new or []


@on.item(*WIDGETS, field="spec.users")
async def users(name, spec, op, key, old, new):
    """A user takes its roles along when it is removed."""
    if op == "remove":
        note("bit", name=name, thing=f"user {key}:", exists=False, is_whole=True)
        return None
    await build(name, spec, f"user {key}", old and ["", *old["roles"]], ["", *new["roles"]])
    return new["roles"]


@on.field(*WIDGETS, field="spec.zones")
async def zones(name, spec):
    for part in ("east", "west"):

        @trimtab.subhandler(id=part, param=part)
        async def in_part(param, old, new):
            await build(name, spec, param, old, new)


@on.item(*WIDGETS, field="spec.busy")
async def busy(name, op, key):
    """It never gives the event loop a turn."""
    note("bit", name=name, thing=f"busy:{key}", exists=op != "remove")
    time.sleep(0.03 if op == "add" else 0)
