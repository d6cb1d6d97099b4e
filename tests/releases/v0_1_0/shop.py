"""An operator that stores all that Trimtab can store. Each call is noted for the scenario."""

import asyncio
from typing import Annotated

import pydantic
from probe import note
from trouble import HOUR, IS_BEFORE_UPGRADE, configure, misbehave

import trimtab
from trimtab import on

GROUP = "released.example"
ORDERS = (GROUP, "v1", "orders")
SITES = (GROUP, "v1", "sites")

trimtab.standard_status(*ORDERS)
trimtab.standard_status(*SITES)
on.startup()(configure)


@on.create(*ORDERS)
async def network(name, retry):
    note("network", name=name, retry=retry)
    return {"network": "made"}


@on.create(*ORDERS)
async def server(name, spec, retry, report):
    note("server", name=name, retry=retry)
    misbehave(spec.get("server"), retry)
    if IS_BEFORE_UPGRADE and spec.get("server") == "hanging":
        await asyncio.sleep(HOUR)
    if spec.get("server") == "unready":
        report("warming up", version="16.4", ready=False)


@on.update(*ORDERS, field="spec.size")
async def bill(name, old, new, retry):
    note("bill", name=name, retry=retry, old=old, new=new)


@on.update(*ORDERS, field="spec.size")
async def resize(name, spec, old, new, retry):
    note("resize", name=name, retry=retry, old=old, new=new)
    misbehave(spec.get("resize"), retry)


@on.update(*ORDERS, field="spec.zones")
async def spread(new):
    for zone in new:

        @trimtab.subhandler(id=zone, param=zone)
        async def in_zone(name, param, retry):
            note(f"zone {param}", name=name, retry=retry)
            misbehave(param, retry)


@on.update(*ORDERS, field="spec.notes")
async def annotate(name, old, new, retry):
    note("annotate", name=name, retry=retry, old=len(old), new=len(new))


@on.item(*ORDERS, field="spec.members")
async def member(name, op, key, old, new, retry):
    note(f"{op} {key}", name=name, retry=retry, old=old and old["n"], new=new and new["n"])
    misbehave((new or old).get(op), retry)
    return new and {"n": new["n"]}


@on.delete(*ORDERS)
async def back_up(name, retry):
    note("back_up", name=name, retry=retry)


@on.delete(*ORDERS)
async def release(name, spec, retry):
    note("release", name=name, retry=retry)
    misbehave(spec.get("release"), retry)


@on.resume(*ORDERS, when=lambda name: name.startswith("idle"))
async def resumed(name):
    note("resumed", name=name)


@on.create("secrets", labels={"watched": "yes"})
@on.update("secrets", labels={"watched": "yes"})
async def rotate(name, diff, retry):
    changes = [[".".join(it.path), it.old is trimtab.UNKNOWN] for it in diff]
    note("rotate", name=name, retry=retry, changes=changes)


@on.reconcile(*SITES, owns=["configmaps", "secrets", "persistentvolumeclaims", "deployments"])
async def converge(name, spec, children):
    for child in spec["children"]:
        await children.ensure(child["manifest"], keep=child.get("keep", False))
    note("converged", name=name)


class Pool(trimtab.Model):
    name: str


class SpotPool(Pool):
    spot: bool = False


class SpecV1(trimtab.Model):
    replicas: int = pydantic.Field(1, le=9)
    pools: Annotated[list[Pool], trimtab.ListMap("name")] = pydantic.Field(default_factory=list)

    @pydantic.field_validator("replicas")
    @classmethod
    def is_odd(cls, replicas):
        if replicas % 2 == 0:
            raise ValueError("a quorum needs an odd number")
        return replicas


class SpecV2(trimtab.Model):
    size: int = 1
    notes: str | None = None
    pools: Annotated[list[SpotPool], trimtab.ListMap("name")] = pydantic.Field(default_factory=list)


class StatusV2(trimtab.StandardStatus):
    leader: str | None = None


class FleetV1(trimtab.CustomResource, group=GROUP, version="v1", kind="Fleet", storage=True):
    spec: SpecV1
    status: trimtab.StandardStatus | None = None


class FleetV2(trimtab.CustomResource, group=GROUP, version="v2", kind="Fleet"):
    spec: SpecV2
    status: StatusV2 | None = None


@on.convert
def up(old: FleetV1) -> FleetV2:
    pools = [SpotPool(name=it.name) for it in old.spec.pools]
    return FleetV2(spec=SpecV2(size=old.spec.replicas, pools=pools))


@on.convert
def down(new: FleetV2) -> FleetV1:
    pools = [Pool(name=it.name) for it in new.spec.pools]
    return FleetV1(spec=SpecV1(replicas=min(new.spec.size, 9), pools=pools))


@on.create(FleetV1)
@on.update(FleetV1)
async def launch(obj, reason, retry):
    note(f"{reason} fleet", name=obj.metadata.name, retry=retry)


def kwargs_noter(decorator):
    def noter(**kwargs):
        note("kwargs", of=decorator, names=sorted(kwargs))

    return noter


# What `**kwargs` gets is public too. These handlers leave no mark on an object that they succeed on.
for decorator in (on.resume, on.event, on.timer, on.daemon):
    options = {"interval": HOUR} if decorator is on.timer else {}
    title = f"on.{decorator.__name__}"
    decorator(*ORDERS, id=title, labels={"kwargs": "yes"}, **options)(kwargs_noter(title))
on.startup(id="kwargs")(kwargs_noter("on.startup"))
