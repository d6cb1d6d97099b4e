"""The API server ignores a finalizer that is added while a deletion is under way."""

from concurrent.futures import ThreadPoolExecutor

from support.children import config_map
from support.lab import FINALIZER
from support.probe import WIDGETS, note, opened

from trimtab import on


def keeping():
    ours = {"ours": "yes"}

    @on.reconcile(*WIDGETS, owns=["configmaps"], labels=ours)
    async def converge(namespace, name, children):
        await children.ensure(config_map(f"{namespace}-{name}", "default"))

    @on.delete(*WIDGETS, labels=ours)
    def leave(name):
        note("leave", name=name)


def holding():
    @on.validate(*WIDGETS, operation="DELETE")
    async def hold(name, dryrun):
        note("asked", dryrun=dryrun)
        if not dryrun:
            await opened("delete")


def selecting():
    @on.startup()
    def configure(settings):
        settings.watching.label_selectors["widgets"] = "watched"

    @on.event(*WIDGETS)
    def seen(type, name):
        note("event", type=type, name=name)


COMPLAINT = "Its deletion handlers did not run"


def child_of(lab, name):
    metadata = {"name": f"{lab.cluster.namespace}-{name}", "namespace": "default"}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}


def test_its_children_elsewhere_are_deleted_and_the_skipped_handlers_are_reported(parents, lab):
    parents.run([keeping, holding])
    parent, child = parents.create(), child_of(lab, "w")
    # The API server takes a moment to load a webhook.
    dry_run = ("delete", "widgets.test.example", "w", "--dry-run=server")
    lab.cluster.wait_until(lambda: lab.succeeds(*dry_run) and lab.notes("asked"))
    with ThreadPoolExecutor() as pool:
        deletion = pool.submit(lab.cluster.kubectl, *dry_run[:3], "--wait=false")
        lab.wait_notes("asked", dryrun=False)
        lab.label(parent, ours="yes")
        lab.cluster.wait_for(child)
        assert lab.cluster.get(parent)["metadata"]["finalizers"] == [FINALIZER]
        lab.open("delete")
        deletion.result()
    assert lab.cluster.get(parent) is None
    lab.cluster.wait_until(lambda: lab.cluster.get(child) is None, "the child to go")
    lab.wait_log(COMPLAINT)
    assert f"Its uid was {parent['metadata']['uid']}." in lab.operator.log
    assert lab.notes("leave") == []
    assert lab.operator.stop() == 0


def test_leaving_a_watchs_selector_or_an_orderly_deletion_is_not_mistaken_for_it(parents, lab):
    parents.run([keeping, selecting])
    labels = {"ours": "yes", "watched": "yes"}
    strays, leaves = (lab.create(name=it, labels=labels) for it in ("strays", "leaves"))
    parents.wait(strays)
    parents.wait(leaves)
    lab.label(strays, watched=None)
    lab.cluster.delete(leaves)
    lab.wait_notes("event", 2, type="DELETED")
    lab.wait_idle()
    assert lab.cluster.get(child_of(lab, "strays"))
    assert lab.cluster.get(child_of(lab, "leaves")) is None
    assert COMPLAINT not in lab.operator.log
