"""Every helper that takes an object takes a typed one."""

import kubernetes.client
import pytest
from support.lab import GROUP

import trimtab


class Template(trimtab.Model):
    metadata: trimtab.ObjectMeta | None = None


class Spec(trimtab.Model):
    size: int = 1
    pod_template: Template | None = None


class Widget(trimtab.CustomResource, group=GROUP, version="v1", external=True):
    spec: Spec


METADATA = {"name": "parent", "namespace": "shop", "uid": "1", "labels": {"app": "shop"}}
OWNER = {"apiVersion": f"{GROUP}/v1", "kind": "Widget", "metadata": METADATA, "spec": {}}


@pytest.mark.parametrize(
    "edit",
    [
        lambda child, owner: trimtab.adopt([[child]], owner, nested="spec.podTemplate"),
        lambda child, owner: trimtab.adopt(child, owner, strict=True),
        lambda child, owner: (
            trimtab.adopt(child, owner, strict=True),
            trimtab.harmonize_naming(child, "other", forced=True),
            trimtab.append_owner_reference(child, owner),
            trimtab.adjust_namespace(child, "elsewhere", forced=True),
            trimtab.label(child, {"tier": "gold"}),
        ),
        lambda child, owner: (
            trimtab.append_owner_reference(child, owner),
            trimtab.remove_owner_reference(child, owner),
        ),
    ],
)
def test_f56_a_typed_child_and_owner_end_up_as_their_bodies_would(edit):
    child = Widget(spec=Spec(pod_template=Template()))
    body = child.to_body()
    edit(child, Widget.from_body(OWNER))
    edit(body, OWNER)
    assert child.to_body() == Widget.from_body(body).to_body()


def test_f56_references_and_loggers_name_a_typed_object_or_another_clients_model(caplog):
    metadata = kubernetes.client.V1ObjectMeta(**METADATA)
    theirs = kubernetes.client.V1Pod(api_version=f"{GROUP}/v1", kind="Widget", metadata=metadata)
    for obj in (Widget.from_body(OWNER), theirs):
        assert trimtab.build_owner_reference(obj) == trimtab.build_owner_reference(OWNER)
        trimtab.ObjectLogger(body=obj, settings=trimtab.OperatorSettings()).warning("Hello.")
    assert [it.k8s_ref for it in caplog.records] == [trimtab.build_object_reference(OWNER)] * 2
    with pytest.raises(TypeError, match="A str is no Kubernetes object"):
        trimtab.build_object_reference("parent")


def test_f56_a_cluster_takes_typed_objects(lab):
    cluster, widget = lab.cluster, Widget(metadata={"name": "w"}, spec=Spec(size=2))
    assert cluster.apply(widget) == cluster.get(widget)
    cluster.patch(widget, {"spec": {"size": 3}})
    cluster.wait_for(widget, lambda it: it["spec"]["size"] == 3)
    with pytest.raises(AssertionError, match="Widget w to go"):
        cluster.wait_gone(widget, timeout=0)
    cluster.delete(widget)
    cluster.wait_gone(widget)


POSTING = """
    import {framework} as framework
    class Widget(trimtab.CustomResource, group="test.example", version="v1", external=True):
        spec: dict
    @framework.on.startup()
    def configure(settings):
        settings.posting.loggers, settings.posting.level = True, 30
    @framework.on.create(Widget)
    def created(obj, body, logger):
        framework.warn(obj, reason="One")
        framework.event([obj, body], type="Error", reason="Chosen")
        framework.exception(obj, exc=KeyError("size"))
        logger.error("Oh no.")
"""


@pytest.mark.parametrize(("framework", "of_errors"), [("trimtab", "Warning"), ("kopf", "Error")])
def test_f56_events_are_about_typed_objects_and_an_error_is_a_warning(lab, framework, of_errors):
    lab.run(POSTING.format(framework=framework))
    body = lab.create()
    lab.cluster.wait_until(lambda: len(lab.events(body)) == 4, "four events")
    assert {it["reason"]: it["type"] for it in lab.events(body)} == {
        "One": "Warning",
        "Chosen": "Error",
        "KeyError": of_errors,
        "Logging": of_errors,
    }
