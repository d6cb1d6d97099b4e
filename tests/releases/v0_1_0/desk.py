"""An operator under the Kopf profile. Each call is noted for the scenario."""

import kopf
from probe import note
from trouble import configure, misbehave

TICKETS = ("released.example", "v1", "tickets")

kopf.on.startup()(configure)


@kopf.on.create(*TICKETS)
def opened(name, retry, **_):
    note("opened", name=name, retry=retry)


@kopf.on.update(*TICKETS, field="spec.level")
def notify(name, old, new, retry, **_):
    note("notify", name=name, retry=retry, old=old, new=new)


@kopf.on.update(*TICKETS, field="spec.level")
def escalate(name, spec, old, new, retry, **_):
    note("escalate", name=name, retry=retry, old=old, new=new)
    misbehave(spec.get("escalate"), retry)


@kopf.on.delete(*TICKETS)
def closed(name, spec, retry, **_):
    note("closed", name=name, retry=retry)
    misbehave(spec.get("closed"), retry)
