"""Diffs of lists, as handlers get them from the real server."""

import pytest
from support.lab import GROUP, OPEN, crd, fields, manifest, unique_kind
from support.relay import refusal

A, B, C = ({"name": f"type-{it}", "replicas": n} for it, n in (("a", 2), ("b", 4), ("c", 5)))
A3 = A | {"replicas": 3}

TABLE = [
    ([A3, B], None, [["change", ["spec", "types", "0", "replicas"], 2, 3]]),
    ([A3, B], "spec.types", [["change", ["0", "replicas"], 2, 3]]),
    ([A3, B], "spec.types.0.replicas", [["change", [], 2, 3]]),
    ([A3, B], "spec.types.1.replicas", None),
    ([A3, B], "spec.types[]", [["change", ["0"], A, A3]]),
    ([A3, B], "spec.types[].replicas", [["change", ["0"], 2, 3]]),
    ([C, A3, B], "spec.types[name=type-a].replicas", [["change", [], 2, 3]]),
    ([C, A], "spec.types[]", [["add", ["0"], None, C], ["remove", ["1"], B, None]]),
    ([B, A], "spec.types[]", [["move", ["0"], B, B]]),
]


def change(lab, body, **spec):
    """Make an edit, and wait until its handlers have run."""
    before = lab.wait_state(body)["metadata"]["annotations"]
    lab.edit(body, **spec)
    lab.cluster.wait_for(body, lambda it: it["metadata"]["annotations"] != before)


@pytest.mark.parametrize(("to", "field", "expected"), TABLE)
def test_each_row_of_the_table(lab, to, field, expected):
    lab.run(f"""
        @on.update(*WIDGETS, field={field!r})
        def changed(diff, old, new): note("changed", diff=diff, old=old, new=new)
    """)
    change(lab, lab.create({"types": [A, B]}), types=to)
    assert [it["diff"] for it in lab.notes()] == ([expected] if expected else [])
    if field and "[]" in field:
        assert [(it["old"], it["new"]) for it in lab.notes()] == [([A, B], to)]


def test_on_field_gets_every_item_at_creation_and_a_missing_list_is_empty(lab):
    lab.run("""
        @on.field(*WIDGETS, field="spec.types[].replicas")
        def changed(diff, old, new): note("changed", diff=diff, old=old, new=new)
    """)
    change(lab, lab.create({"types": [A, B]}), types=None)
    assert [(it["diff"], it["old"], it["new"]) for it in lab.notes()] == [
        ([["add", ["0"], None, 2], ["add", ["1"], None, 4]], [], [A, B]),
        ([["remove", ["0"], 2, None], ["remove", ["1"], 4, None]], [A, B], []),
    ]


def test_a_filter_holds_if_it_holds_for_some_item(lab):
    lab.run("""
        def declare(id, field="spec.types[].replicas", **filters):
            on.update(*WIDGETS, id=id, field=field, **filters)(lambda: note(id))
        declare("value", value=4)
        declare("old", old=2)
        declare("new", new=lambda n: n == 3)
        declare("no such value", value=9)
        declare("no such old", old=3)
        declare("added", field="spec.types[]", old=trimtab.ABSENT)
        declare("by name", field="spec.types[name=type-a].replicas", old=2, new=3)
    """)
    widget = lab.create({"types": [A, B]})
    change(lab, widget, types=[A3, B])
    assert [it["call"] for it in lab.notes()] == ["value", "old", "new", "by name"]
    change(lab, widget, types=[A3, B, C])
    assert len(lab.notes("added")) == 1


def test_options_override_the_setting(lab):
    lab.run("""
        @on.startup()
        def configure(settings): settings.diffs.lists = "whole"
        def declare(id, **options):
            on.update(*WIDGETS, id=id, field="spec.types", **options)(lambda diff: note(id, ops=[(it.op, it.path) for it in diff]))
        declare("default")
        declare("items", lists="items")
        declare("key", key=("zone", "replicas"))
    """)
    change(lab, lab.create({"types": [A | {"zone": "z"}]}), types=[A3 | {"zone": "z"}])
    assert {it["call"]: it["ops"] for it in lab.notes()} == {
        "default": [["change", []]],
        "items": [["change", ["0", "replicas"]]],
        "key": [["remove", ["0"]], ["add", ["0"]]],
    }


def test_data_of_the_wrong_shape_is_a_plain_change(lab):
    lab.run(
        "on.update(*WIDGETS, id='h', field='spec.types[].replicas')(lambda diff: note('h', diff=diff))"
    )
    widget = lab.create({"types": [A]})
    change(lab, widget, types={"not": "a list"})
    change(lab, widget, types=[A, A])
    change(lab, widget, types=[A, A3])
    assert [it["diff"] for it in lab.notes()] == [
        [["change", [], [A], {"not": "a list"}]],
        [["change", [], {"not": "a list"}, [A, A]]],
        [["change", ["1"], 2, 3]],
    ]


def test_built_in_kinds_use_their_own_list_keys(lab):
    def deployment(image, ports):
        containers = [
            {"name": "side", "image": "s"},
            {"name": "app", "image": image, "ports": ports},
        ]
        template = {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": containers}}
        return manifest(
            "Deployment",
            "d",
            {"selector": {"matchLabels": {"a": "b"}}, "template": template},
            "apps/v1",
        )

    lab.run("""
        APP = "spec.template.spec.containers[name=app]"
        on.update("deployments", id="image", field=f"{APP}.image")(lambda diff: note("image", diff=diff))
        on.update("deployments", id="ports", field=f"{APP}.ports")(lambda diff: note("ports", diff=diff))
    """)
    lab.wait_state(lab.cluster.apply(deployment("app:1", [{"containerPort": 80, "name": "old"}])))
    lab.cluster.apply(deployment("app:2", [{"containerPort": 80, "name": "new"}]))
    assert [it["diff"] for it in lab.wait_notes(count=2)] == [
        [["change", [], "app:1", "app:2"]],
        [["change", ["0", "name"], "old", "new"]],
    ]


KEYED = fields(
    types={
        "type": "array",
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["zone", "port"],
        "items": fields(zone="string", port="integer", name="string")
        | {"required": ["zone", "port"]},
    }
)
ITEM = {"zone": "z", "port": 1, "name": "old"}
BY_KEYS, BY_NAME = [("change", "z/1")], [("remove", "old"), ("add", "new")]


@pytest.mark.parametrize(
    ("forbidden", "expected"),
    [
        ((), BY_KEYS),
        (("customresourcedefinitions",), BY_KEYS),
        (("customresourcedefinitions", "openapi"), BY_NAME),
    ],
)
def test_list_keys_come_from_the_crd_or_the_openapi_document_or_else_the_next_rule_applies(
    lab, forbidden, expected
):
    lab.install("Keyed", spec=KEYED)
    account = lab.account("operator", (GROUP, "keyeds", "list watch patch")) if forbidden else None
    # Every user may read the OpenAPI document, so only the relay can forbid it to one.
    lab.relay.rule = lambda seen: (
        refusal(403) if "openapi" in forbidden and "openapi" in seen.path else None
    )
    lab.run(
        "on.item('keyeds', id='h', field='spec.types')(lambda op, key: note(op, key=key))",
        kubeconfig=account,
    )
    change(lab, lab.create({"types": [ITEM]}, kind="Keyed"), types=[ITEM | {"name": "new"}])
    assert [(it["call"], it["key"]) for it in lab.notes()[1:]] == expected
    assert not any(level in lab.operator.log for level in ("WARNING", "ERROR"))


def test_a_passing_error_delays_the_handler_rather_than_changing_identity(lab):
    lab.install("Keyed", spec=KEYED)
    lab.relay.rule = lambda seen: refusal(500) if "customresourcedefinitions" in seen.path else None
    lab.run("""
        @on.startup()
        def configure(settings): settings.networking.error_backoffs = ()
        on.item('keyeds', id='h', field='spec.types')(lambda op, key: note(op, key=key))
    """)
    lab.create({"types": [ITEM]}, kind="Keyed")
    lab.wait_log("Can't finish with it")
    lab.relay.rule = None
    assert lab.wait_notes() == [{"call": "add", "key": "z/1"}]


def test_keys_that_a_crd_gains_later_are_used(lab):
    kind = unique_kind()
    lab.cluster.apply(crd(kind, spec=OPEN))
    lab.run(
        f"on.update({kind!r}, id='h', field='spec.types[]')(lambda diff: note('h', ops=[it.op for it in diff]))"
    )
    body = lab.create({"types": [ITEM]}, kind=kind)
    change(lab, body, types=[ITEM | {"name": "second"}])
    watches = sum(it.is_watch for it in lab.relay.requests)
    lab.cluster.apply(crd(kind, spec=KEYED))
    lab.cluster.wait_until(lambda: sum(it.is_watch for it in lab.relay.requests) > watches)
    change(lab, body, types=[ITEM | {"name": "third"}])
    assert [it["ops"] for it in lab.notes()] == [["remove", "add"], ["change"]]


def test_diffs_are_in_the_debug_log(lab):
    lab.run("on.update(*WIDGETS, id='h')(lambda: None)", "--verbose")
    change(lab, lab.create({"types": [A, B]}), types=[A3])
    lab.wait_log("Handler 'h' gets: change spec.types.0.replicas: 2 -> 3; remove spec.types.1: {")
