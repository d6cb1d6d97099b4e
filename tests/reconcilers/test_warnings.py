"""What the operator says about children that it can't put right by itself."""

from support.children import config_map
from support.lab import manifest
from support.probe import WIDGETS, is_open

import trimtab
from trimtab import on


def wait_warning(lab, parent, reason):
    def find():
        return [it["message"] for it in lab.events(parent) if it["reason"] == reason]

    [message] = lab.cluster.wait_until(find, f"the event {reason}")
    assert message in lab.operator.log
    return message


def test_the_children_of_a_reconciler_that_is_gone_are_named_once(parents, lab):
    """F45."""

    def reconcilers(reconciler_id, names):
        def handlers():
            @on.reconcile(*WIDGETS, id=reconciler_id, owns=["configmaps"])
            async def converge(children):
                for name in names:
                    await children.ensure(config_map(name))

            @on.reconcile(*WIDGETS, owns=["configmaps"], field="spec.idle", value=trimtab.ABSENT)
            async def filtered(children):
                await children.ensure(config_map("resting"))

        return handlers

    parents.run(reconcilers("before", ["stays", "dropped", "forgotten"]))
    parent = parents.wait(parents.create())
    lab.operator.stop()
    lab.edit(parent, idle=True)
    parents.run(reconcilers("after", ["stays"]))
    message, namespace = wait_warning(lab, parent, "ReconcilerGone"), lab.cluster.namespace
    assert message.endswith(f"ConfigMap {namespace}/dropped, ConfigMap {namespace}/forgotten")
    assert "id='before'" in message
    lab.edit(parent, again=True)
    parents.wait(parent)
    assert lab.operator.log.count("/dropped") == 1
    assert parents.names() == ["dropped", "forgotten", "resting", "stays"]


def test_a_fight_names_the_child_the_field_and_the_other_manager(parents, lab):
    """F45. The first warning does not depend on how fast the other manager is."""
    secret = manifest("Secret", "key", None, "v1") | {"stringData": {"a": "hunter2", "b": "calm"}}

    def handlers():
        @on.reconcile(*WIDGETS, owns=["secrets"])
        async def converge(spec, children):
            await children.ensure(spec["children"][0])

        @on.event("secrets")
        async def rival(body, client):
            if is_open("fight"):
                theirs = {
                    "apiVersion": "v1",
                    "kind": "Secret",
                    "metadata": {"name": "key"},
                    "data": {"a": "b3RoZXI="},
                }
                await client.apply(
                    theirs,
                    namespace=body["metadata"]["namespace"],
                    field_manager="rival",
                    force=True,
                )

    parents.run(handlers)
    parent = parents.wait(parents.create(secret))
    lab.open("fight")
    lab.label(secret, go="yes")
    for reason in ("ChildConflict", "ReconcileLoop"):
        message = wait_warning(lab, parent, reason)
        assert f"'rival' keeps changing data.a of Secret {lab.cluster.namespace}/key" in message
    assert not any(it in lab.operator.log for it in ("hunter2", "aHVudGVyMg", "b3RoZXI"))
