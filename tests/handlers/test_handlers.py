"""Each kind of handler: when it runs, and with what."""

import pytest
from support.lab import FINALIZER, manifest

LIFECYCLE = """
    def seen(reason, old, new, diff): note(reason, old=old, new=new, diff=diff)
    @on.create(*WIDGETS)
    def created(reason, old, new, diff): seen(reason, old, new, diff)
    @on.update(*WIDGETS)
    async def updated(reason, old, new, diff): seen(reason, old, new, diff)
    @on.resume(*WIDGETS)
    def resumed(reason, old, new, diff): seen(reason, old, new, diff)
    @on.delete(*WIDGETS)
    async def deleted(reason, old, new, diff): seen(reason, old, new, diff)
"""


def test_an_objects_whole_life(lab):
    lab.run(LIFECYCLE)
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


def test_an_object_made_while_the_operator_was_down_is_created_not_resumed(lab):
    widget = lab.create()
    lab.run(LIFECYCLE)
    lab.wait_state(widget)
    lab.rest(widget)
    assert [it["call"] for it in lab.notes()] == ["create"]


def test_an_operator_that_only_resumes_stores_nothing(lab):
    widget = lab.create()
    lab.run("""
        @on.resume(*WIDGETS)
        def resumed(name): note("resume", name=name)
    """)
    later = lab.create(name="later")
    lab.wait_notes("resume")
    lab.rest(widget, later)
    assert lab.notes() == [{"call": "resume", "name": "w"}]
    assert lab.relay.writes() == []


def test_stacked_decorators_call_a_function_once_for_one_occasion(lab):
    lab.run("""
        @on.create(*WIDGETS)
        @on.update(*WIDGETS)
        @on.resume(*WIDGETS)
        def handle(reason): note(reason)
    """)
    widget = lab.wait_state(lab.create())
    lab.operator.stop()
    lab.edit(widget, n=1)
    lab.start_again()
    lab.wait_notes("update")
    lab.rest(widget)
    assert [it["call"] for it in lab.notes()] == ["create", "update"]


def test_kwargs_get_kopfs_arguments_and_not_the_client(lab):
    lab.run("""
        @on.startup()
        def start(memo): memo.shared = "from the start"
        @on.create(*WIDGETS, param="p")
        def created(**kw):
            note("create", keys=sorted(kw), **{k: kw[k] for k in ("name", "namespace", "uid", "labels", "annotations", "spec", "status", "param", "retry", "memo")},
                 kind=kw["body"]["kind"], meta_name=kw["meta"].name, plural=kw["resource"].plural,
                 aware=kw["started"].tzinfo is not None, runtime=kw["runtime"].total_seconds() < 20)
    """)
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


def test_a_handler_that_scribbles_on_its_arguments_harms_nobody(lab):
    lab.run("""
        @on.create(*WIDGETS)
        @on.update(*WIDGETS)
        def vandal(spec, new, old):
            spec["list"].append("x"); new["spec"]["list"].clear()
            if old: old["spec"].clear()
        @on.update(*WIDGETS)
        def victim(spec, old, new): note("update", spec=spec, old=old["spec"], new=new["spec"])
    """)
    widget = lab.wait_state(lab.create({"list": [1]}))
    lab.edit(widget, list=[2])
    lab.wait_notes()
    lab.rest(widget)
    assert lab.notes() == [
        {"call": "update", "spec": {"list": [2]}, "old": {"list": [1]}, "new": {"list": [2]}}
    ]


def test_each_object_has_its_own_memo(lab):
    lab.run("""
        @on.create(*WIDGETS)
        @on.update(*WIDGETS)
        def count(memo):
            memo.calls = memo.get("calls", 0) + 1
            return memo.calls
    """)
    a = lab.wait_state(lab.create(name="a"))
    lab.edit(a, n=1)
    lab.cluster.wait_for(a, status={"count": 2})
    lab.cluster.wait_for(lab.create(name="b"), status={"count": 1})


def test_the_client_argument_blocks_in_def_and_is_awaited_in_async_def(lab):
    lab.run("""
        @on.create(*WIDGETS)
        def blocking(client, name):
            client.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"a": "b"}})
            return next(client.watch("configmaps"))["type"]
        @on.create(*WIDGETS)
        async def awaited(client, name):
            return (await client.get("configmaps", name))["data"]
    """)
    lab.cluster.wait_for(lab.create(), status={"blocking": "ADDED", "awaited": {"a": "b"}})


def test_field_handlers_fire_at_creation_and_updates_of_a_field_do_not(lab):
    lab.run("""
        @on.field(*WIDGETS, field="spec.a")
        def field(old, new, diff): note("field", old=old, new=new, diff=diff)
        @on.update(*WIDGETS, field="spec.a")
        def update(old, new): note("update", old=old, new=new)
    """)
    widget = lab.wait_state(lab.create({"a": 1}))
    lab.edit(widget, other=1)
    lab.edit(widget, a=None)
    lab.wait_notes("update")
    assert lab.notes() == [
        {"call": "field", "old": None, "new": 1, "diff": [["add", [], None, 1]]},
        {"call": "field", "old": 1, "new": None, "diff": [["remove", [], 1, None]]},
        {"call": "update", "old": 1, "new": None},
    ]


def test_a_field_that_was_absent_at_creation_is_an_update_when_it_comes(lab):
    lab.run("""
        @on.update(*WIDGETS, field="spec.a")
        def update(old, new): note("update", old=old, new=new)
    """)
    widget = lab.wait_state(lab.create())
    lab.operator.stop()
    lab.edit(widget, a=1)
    lab.start_again()
    assert lab.wait_notes() == [{"call": "update", "old": None, "new": 1}]


def test_handlers_chain_through_status_and_a_patch_lands_despite_an_error(lab):
    lab.run("""
        @on.create(*WIDGETS)
        def first(patch):
            note("first")
            patch.status["step"] = "one"
            patch.metadata.labels["step"] = "one"
            raise trimtab.PermanentError("stop")
        @on.field(*WIDGETS, field="status.step", new="one")
        def second(): return "ran"
    """)
    widget = lab.create()
    done = lab.cluster.wait_for(widget, status={"step": "one", "second/status.step": "ran"})
    lab.rest(widget)
    assert done["metadata"]["labels"] == {"step": "one"}
    assert len(lab.notes("first")) == 1


def test_watching_all_of_metadata_comes_to_rest(lab):
    lab.run("""
        @on.field(*WIDGETS, field="metadata")
        def changed(): note("changed")
        @on.delete(*WIDGETS)
        def deleted(): pass
    """)
    widget = lab.wait_state(lab.create())
    lab.rest(widget)
    assert len(lab.notes()) == 1


def test_filters(lab):
    lab.run("""
        def declare(id, **filters):
            on.create(*WIDGETS, id=id, param=id, **filters)(lambda name, param: note(param, name=name))
        declare("all")
        declare("label", labels={"tier": "gold"})
        declare("present", labels={"tier": trimtab.PRESENT})
        declare("absent", labels={"tier": trimtab.ABSENT})
        declare("function", annotations={"size": lambda value, **_: value is None})
        declare("when", when=lambda spec: spec["n"] > 1)
        declare("value", field="spec.n", value=1)
        declare("no field", field="spec.x", value=trimtab.ABSENT)
        declare("combined", when=trimtab.all_([lambda spec: spec["n"] == 2, trimtab.not_(lambda name, **_: name == "a")]))
    """)
    a = lab.create({"n": 1, "x": 0}, name="a", labels={"tier": "gold"}, annotations={"size": "s"})
    b = lab.create({"n": 2}, name="b")
    lab.wait_state(a), lab.wait_state(b)
    assert [it["call"] for it in lab.notes(name="a")] == ["all", "label", "present", "value"]
    assert [it["call"] for it in lab.notes(name="b")] == [
        "all",
        "absent",
        "function",
        "when",
        "no field",
        "combined",
    ]


def test_a_skipped_change_advances_the_baseline(lab):
    lab.run("""
        @on.update(*WIDGETS, field="spec.n", new=lambda n: n % 2 == 0)
        def even(old, new): note("even", old=old, new=new)
    """)
    widget = lab.wait_state(lab.create({"n": 1}))
    lab.edit(widget, n=3)
    lab.wait_state(widget, lambda state: state["values"] == [{"spec": {"n": 3}}])
    lab.edit(widget, n=4)
    assert lab.wait_notes() == [{"call": "even", "old": 3, "new": 4}]


def test_an_object_is_left_unmarked_until_it_matches_and_is_created_then(lab):
    lab.run("""
        @on.create(*WIDGETS, when=lambda spec: spec.get("on"))
        def created(): note("create")
        @on.update(*WIDGETS, when=lambda spec: spec.get("on"))
        def updated(): note("update")
    """)
    widget = lab.create()
    lab.rest(widget)
    assert lab.relay.writes() == []
    lab.edit(widget, on=True)
    lab.wait_state(widget)
    lab.rest(widget)
    assert lab.notes() == [{"call": "create"}]


def test_the_edit_that_makes_an_update_handlers_filter_hold_reaches_it(lab):
    lab.run("""
        def is_big(spec):
            note("asked")
            return spec["n"] > 5
        @on.update(*WIDGETS, when=is_big)
        def updated(diff): note("update", diff=diff)
    """)
    widget = lab.create({"n": 1})
    lab.wait_notes("asked")
    lab.edit(widget, n=7)
    assert lab.wait_notes("update")[0]["diff"] == [["change", ["spec", "n"], 1, 7]]


def test_a_filter_that_raises_holds_only_its_own_handler_and_loses_nothing(lab):
    lab.run("""
        @on.update(*WIDGETS, when=lambda spec: 1 / spec["n"])
        def fragile(old, new): note("fragile", old=old["spec"]["n"], new=new["spec"]["n"])
        @on.update(*WIDGETS)
        def sturdy(): note("sturdy")
    """)
    widget = lab.wait_state(lab.create({"n": 1}))
    lab.edit(widget, n=0)
    lab.wait_notes("sturdy")
    lab.wait_log("its filter raised ZeroDivisionError")
    lab.edit(widget, n=2)
    assert lab.wait_notes("fragile") == [{"call": "fragile", "old": 1, "new": 2}]


def test_event_handlers_see_every_event_in_order_and_store_nothing(lab):
    listed = lab.create({"n": 0})
    lab.run("""
        @on.event(*WIDGETS)
        def broken(): raise ValueError("ignored")
        @on.event(*WIDGETS)
        async def raw(type, event, spec):
            await asyncio.sleep(0.01)
            note("event", type=type, n=spec["n"], same=event["type"] == type and event["object"]["spec"] == spec)
    """)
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


def test_every_way_to_name_a_resource(lab):
    lab.install("Gizmo", shortNames=["gz"], categories=["gadgetry"])
    lab.run("""
        ways = [
            (("test.example", "v1", "gizmos"), {}), (("test.example/v1", "gizmos"), {}),
            (("test.example", "gizmo"), {}), (("gizmos.test.example",), {}), (("gizmos.v1.test.example",), {}),
            (("Gizmo",), {}), (("gz",), {}), ((), {"kind": "Gizmo", "group": "test.example"}),
            ((), {"category": "gadgetry"}), (("test.example", "v1", trimtab.EVERYTHING), {}),
            ((lambda resource: resource.plural == "gizmos",), {}),
        ]
        for number, (args, kwargs) in enumerate(ways):
            on.create(*args, **kwargs, id=f"h{number}")(lambda: True)
    """)
    lab.cluster.wait_for(lab.create(kind="Gizmo"), status={f"h{n}": True for n in range(11)})


def test_built_in_and_cluster_scoped_kinds(lab):
    name = f"{lab.cluster.namespace}-child"
    lab.core("ConfigMap", "listed", data={"a": "1"})
    lab.run(f"""
        @on.create("v1", "configmaps")
        def listed(body): note("listed", kind=body["kind"], api=body["apiVersion"])
        @on.create("namespaces", when=lambda name: name == {name!r})
        def created(namespace, patch):
            note("namespace", namespace=namespace)
            patch.metadata.labels["seen"] = "yes"
    """)
    space = lab.cluster.apply(manifest("Namespace", name, None, "v1"))
    lab.cluster.wait_for(space, lambda it: it["metadata"]["labels"]["seen"])
    assert lab.notes("namespace") == [{"call": "namespace", "namespace": None}]
    assert lab.wait_notes("listed") == [{"call": "listed", "kind": "ConfigMap", "api": "v1"}]


def test_two_functions_may_share_an_id(lab):
    lab.run("""
        @on.create(*WIDGETS, id="db")
        def a(): note("a"); return {"a": 1}
        @on.create(*WIDGETS, id="db")
        def b(retry):
            if not retry: raise trimtab.TemporaryError("later", delay=0)
            return {"b": 1}
    """)
    lab.cluster.wait_for(lab.create(), status={"db": {"a": 1, "b": 1}})
    assert len(lab.notes()) == 1


@pytest.mark.parametrize(
    "filters", ["value=2", "when=trimtab.all_([lambda old, new: old and new > old])"]
)
def test_an_update_handler_gets_the_first_edit_that_it_wants_across_a_restart(lab, filters):
    lab.run(
        f"on.update(*WIDGETS, id='h', field='spec.n', {filters})(lambda old: note('h', old=old))"
    )
    widget = lab.wait_state(lab.create({"n": 1}))
    lab.operator.stop()
    lab.edit(widget, n=2)
    lab.start_again()
    assert lab.wait_notes() == [{"call": "h", "old": 1}]


def test_the_edit_that_adds_an_update_handlers_label_reaches_it(lab):
    lab.run("on.update(*WIDGETS, id='h', labels={'x': 'y'})(lambda old: note('h', old=old))")
    lab.cluster.patch(lab.create({"n": 1}), {"metadata": {"labels": {"x": "y"}}, "spec": {"n": 2}})
    assert lab.wait_notes() == [{"call": "h", "old": {"spec": {"n": 1}}}]
