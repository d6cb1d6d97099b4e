"""The keys of lists, as the real server's schemas give them."""

import pytest
from support.lab import GROUP, OPEN, crd, fields, manifest, unique_kind
from support.probe import note
from support.relay import refusal

from trimtab import on


def change(lab, body, **spec):
    """Make an edit, and wait until its handlers have run."""
    before = lab.wait_state(body)["metadata"]["annotations"]
    lab.edit(body, **spec)
    lab.cluster.wait_for(body, lambda it: it["metadata"]["annotations"] != before)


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

    def handlers():
        APP = "spec.template.spec.containers[name=app]"
        on.update("deployments", id="image", field=f"{APP}.image")(
            lambda diff: note("image", diff=diff)
        )
        on.update("deployments", id="ports", field=f"{APP}.ports")(
            lambda diff: note("ports", diff=diff)
        )

    lab.run(handlers)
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

    def handlers():
        on.item("keyeds", id="h", field="spec.types")(lambda op, key: note(op, key=key))

    lab.run(
        handlers,
        kubeconfig=account,
    )
    change(lab, lab.create({"types": [ITEM]}, kind="Keyed"), types=[ITEM | {"name": "new"}])
    assert [(it["call"], it["key"]) for it in lab.notes()[1:]] == expected
    assert not any(level in lab.operator.log for level in ("WARNING", "ERROR"))


def test_a_passing_error_delays_the_handler_rather_than_changing_identity(lab):
    lab.install("Keyed", spec=KEYED)
    lab.relay.rule = lambda seen: refusal(500) if "customresourcedefinitions" in seen.path else None

    def handlers():
        @on.startup()
        def configure(settings):
            settings.networking.error_backoffs = ()

        on.item("keyeds", id="h", field="spec.types")(lambda op, key: note(op, key=key))

    lab.run(handlers)
    lab.create({"types": [ITEM]}, kind="Keyed")
    lab.wait_log("Can't finish with it")
    lab.relay.rule = None
    assert lab.wait_notes() == [{"call": "add", "key": "z/1"}]


def test_keys_that_a_crd_gains_later_are_used(lab):
    kind = unique_kind()
    lab.cluster.apply(crd(kind, spec=OPEN))

    def handlers():
        on.update(kind, id="h", field="spec.types[]")(
            lambda diff: note("h", ops=[it.op for it in diff])
        )

    lab.run(handlers)
    body = lab.create({"types": [ITEM]}, kind=kind)
    change(lab, body, types=[ITEM | {"name": "second"}])
    watches = sum(it.is_watch for it in lab.relay.requests)
    lab.cluster.apply(crd(kind, spec=KEYED))
    lab.cluster.wait_until(lambda: sum(it.is_watch for it in lab.relay.requests) > watches)
    change(lab, body, types=[ITEM | {"name": "third"}])
    assert [it["ops"] for it in lab.notes()] == [["remove", "add"], ["change"]]
