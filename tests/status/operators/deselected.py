"""Handlers of each sort that end as `spec.outcome` says, and select only objects that are on."""

from probe import WIDGETS, note

import trimtab
from trimtab import on

trimtab.standard_status(*WIDGETS)


def is_on(sort):
    return lambda spec: spec["sort"] == sort and spec["on"]


def work(name, spec, report):
    note("work", name=name)
    if spec["outcome"] == "failed":
        raise trimtab.PermanentError("no")
    if spec["outcome"] == "retrying":
        raise trimtab.TemporaryError("not yet", delay=0.3)
    report(ready=spec["outcome"] != "unready")


on.reconcile(*WIDGETS, id="reconciler", when=is_on("reconciler"))(work)
on.reconcile(*WIDGETS, id="by_field", field="spec.field", value="on")(work)
on.create(*WIDGETS, id="creation", when=is_on("creation"))(work)
on.timer(*WIDGETS, id="timer", interval=600, when=is_on("timer"))(work)


@on.item(*WIDGETS, field="spec.items", labels={"items": "on"})
def each(name, spec, report):
    work(name, spec, report)


on.item(*WIDGETS, id="item", field="spec.items", when=is_on("item"))(work)
on.reconcile(*WIDGETS, id="old_tier", labels={"tier": "old"})(work)
on.reconcile(*WIDGETS, id="new_tier", labels={"tier": "new"})(lambda: None)


@on.reconcile(*WIDGETS, labels={"second": "yes"})
def second(spec):
    if spec.get("broken"):
        raise trimtab.PermanentError("broken")


@on.update(*WIDGETS, labels={"shared": "yes"})
@on.create(*WIDGETS, labels={"shared": "yes"})
def bystander():
    pass


@on.reconcile(*WIDGETS, when=lambda spec: spec["sort"] == "successor")
def successor():
    pass
