"""Each kind of handler: when it runs, and with what."""

import asyncio

from support.lab import FINALIZER, manifest
from support.probe import WIDGETS, note

import trimtab
from trimtab import on


def lifecycle():
    def seen(reason, old, new, diff):
        note(reason, old=old, new=new, diff=diff)

    @on.create(*WIDGETS)
    def created(reason, old, new, diff):
        seen(reason, old, new, diff)

    @on.update(*WIDGETS)
    async def updated(reason, old, new, diff):
        seen(reason, old, new, diff)

    @on.resume(*WIDGETS)
    def resumed(reason, old, new, diff):
        seen(reason, old, new, diff)

    @on.delete(*WIDGETS)
    async def deleted(reason, old, new, diff):
        seen(reason, old, new, diff)


def test_an_object_is_created_updated_resumed_and_deleted(lab):
    lab.run(lifecycle)
    widget = lab.create({"n": 1})
    assert lab.wait_state(widget)["metadata"]["finalizers"] == [FINALIZER]
    lab.edit(widget, n=2)
    lab.wait_notes("update")
    lab.restart()
    lab.wait_notes("resume")
    lab.cluster.delete(widget)
    lab.cluster.wait_gone(widget)
    one, two = {"spec": {"n": 1}}, {"spec": {"n": 2}}
    assert lab.notes() == [
        {"call": "create", "old": None, "new": one, "diff": [["add", [], None, one]]},
        {"call": "update", "old": one, "new": two, "diff": [["change", ["spec", "n"], 1, 2]]},
        {"call": "resume", "old": two, "new": two, "diff": []},
        {"call": "delete", "old": two, "new": two, "diff": []},
    ]


def test_kwargs_get_kopfs_arguments_and_not_the_client(lab):
    def handlers():
        @on.startup()
        def start(memo):
            memo.shared = "from the start"

        @on.create(*WIDGETS, param="p")
        def created(**kw):
            note(
                "create",
                keys=sorted(kw),
                **{
                    k: kw[k]
                    for k in (
                        "name",
                        "namespace",
                        "uid",
                        "labels",
                        "annotations",
                        "spec",
                        "status",
                        "param",
                        "retry",
                        "memo",
                    )
                },
                kind=kw["body"]["kind"],
                meta_name=kw["meta"].name,
                plural=kw["resource"].plural,
                aware=kw["started"].tzinfo is not None,
                runtime=kw["runtime"].total_seconds() < 20,
            )

    lab.run(handlers)
    widget = lab.create({"n": 1}, labels={"a": "b"})
    [seen] = lab.wait_notes()
    assert seen.pop("keys") == sorted(
        [
            "body",
            "spec",
            "meta",
            "status",
            "uid",
            "name",
            "namespace",
            "labels",
            "annotations",
            "resource",
            "logger",
            "patch",
            "memo",
            "param",
            "retry",
            "started",
            "runtime",
            "reason",
            "old",
            "new",
            "diff",
        ]
    )
    assert seen == {
        "call": "create",
        "name": "w",
        "namespace": lab.cluster.namespace,
        "uid": widget["metadata"]["uid"],
        "labels": {"a": "b"},
        "annotations": {},
        "spec": {"n": 1},
        "status": {},
        "param": "p",
        "retry": 0,
        "memo": {"shared": "from the start"},
        "kind": "Widget",
        "meta_name": "w",
        "plural": "widgets",
        "aware": True,
        "runtime": True,
    }


def test_each_object_has_its_own_memo(lab):
    def handlers():
        @on.create(*WIDGETS)
        @on.update(*WIDGETS)
        def count(memo):
            memo.calls = memo.get("calls", 0) + 1
            return memo.calls

    lab.run(handlers)
    a = lab.wait_state(lab.create(name="a"))
    lab.edit(a, n=1)
    lab.cluster.wait_for(a, status={"count": 2})
    lab.cluster.wait_for(lab.create(name="b"), status={"count": 1})


def test_the_client_argument_blocks_in_def_and_is_awaited_in_async_def(lab):
    def handlers():
        @on.create(*WIDGETS)
        def blocking(client, name):
            client.create(
                {
                    "apiVersion": "v1",
                    "kind": "ConfigMap",
                    "metadata": {"name": name},
                    "data": {"a": "b"},
                }
            )
            return next(client.watch("configmaps"))["type"]

        @on.create(*WIDGETS)
        async def awaited(client, name):
            return (await client.get("configmaps", name))["data"]

    lab.run(handlers)
    lab.cluster.wait_for(lab.create(), status={"blocking": "ADDED", "awaited": {"a": "b"}})


def test_watching_all_of_metadata_comes_to_rest(lab):
    def handlers():
        @on.field(*WIDGETS, field="metadata")
        def changed():
            note("changed")

        @on.delete(*WIDGETS)
        def deleted():
            pass

    lab.run(handlers)
    lab.wait_state(lab.create())
    lab.wait_idle()
    assert len(lab.notes()) == 1


def test_event_handlers_see_every_event_in_order_and_store_nothing(lab):
    listed = lab.create({"n": 0})

    def handlers():
        @on.event(*WIDGETS)
        def broken():
            raise ValueError("ignored")

        @on.event(*WIDGETS)
        async def raw(type, event, spec):
            await asyncio.sleep(0.01)
            note(
                "event",
                type=type,
                n=spec["n"],
                same=event["type"] == type and event["object"]["spec"] == spec,
            )

    lab.run(handlers)
    for n in range(1, 11):
        lab.edit(listed, n=n)
    lab.cluster.delete(listed)
    lab.wait_notes(type="DELETED")
    lab.create({"n": 11})
    seen = [(it["type"], it["n"]) for it in lab.wait_notes(count=13, same=True)]
    assert seen == [
        (None, 0),
        *(("MODIFIED", n) for n in range(1, 11)),
        ("DELETED", 10),
        ("ADDED", 11),
    ]
    assert lab.relay.writes() == []


def test_every_way_to_name_a_resource_selects_it(lab):
    lab.install("Gizmo", shortNames=["gz"], categories=["gadgetry"])

    def handlers():
        ways = [
            (("test.example", "v1", "gizmos"), {}),
            (("test.example/v1", "gizmos"), {}),
            (("test.example", "gizmo"), {}),
            (("gizmos.test.example",), {}),
            (("gizmos.v1.test.example",), {}),
            (("Gizmo",), {}),
            (("gz",), {}),
            ((), {"kind": "Gizmo", "group": "test.example"}),
            ((), {"category": "gadgetry"}),
            (("test.example", "v1", trimtab.EVERYTHING), {}),
            ((lambda resource: resource.plural == "gizmos",), {}),
        ]
        for number, (args, kwargs) in enumerate(ways):
            on.create(*args, **kwargs, id=f"h{number}")(lambda: True)

    lab.run(handlers)
    lab.cluster.wait_for(lab.create(kind="Gizmo"), status={f"h{n}": True for n in range(11)})


def test_built_in_and_cluster_scoped_kinds_are_handled(lab):
    child = f"{lab.cluster.namespace}-child"
    lab.core("ConfigMap", "listed", data={"a": "1"})

    def handlers():
        @on.create("v1", "configmaps")
        def listed(body):
            note("listed", kind=body["kind"], api=body["apiVersion"])

        @on.create("namespaces", when=lambda name: name == child)
        def created(namespace, patch):
            note("namespace", namespace=namespace)
            patch.metadata.labels["seen"] = "yes"

    lab.run(handlers)
    space = lab.cluster.apply(manifest("Namespace", child, None, "v1"))
    lab.cluster.wait_for(space, lambda it: it["metadata"]["labels"]["seen"])
    assert lab.notes("namespace") == [{"call": "namespace", "namespace": None}]
    assert lab.wait_notes("listed") == [{"call": "listed", "kind": "ConfigMap", "api": "v1"}]


def test_the_edit_that_adds_an_update_handlers_label_reaches_it(lab):
    def handlers():
        on.update(*WIDGETS, id="h", labels={"x": "y"})(lambda old: note("h", old=old))

    lab.run(handlers)
    lab.cluster.patch(lab.create({"n": 1}), {"metadata": {"labels": {"x": "y"}}, "spec": {"n": 2}})
    assert lab.wait_notes() == [{"call": "h", "old": {"spec": {"n": 1}}}]
