"""Built-in kinds wherever a resource is named, and their shapes inside a CRD."""

import json
from typing import Annotated

import pytest
from support.commands import trimtab as command
from support.lab import GROUP, manifest
from support.models import model, resource, schema_of_spec
from support.probe import WIDGETS, note

import trimtab
from trimtab import on
from trimtab.k8s.apiextensions.v1 import JSONSchemaProps
from trimtab.k8s.apps.v1 import Deployment
from trimtab.k8s.autoscaling.v1 import Scale
from trimtab.k8s.core.v1 import (
    ConfigMap,
    EnvVar,
    PersistentVolumeClaim,
    PodTemplateSpec,
    ResourceRequirements,
    Secret,
    ServicePort,
)
from trimtab.k8s.meta.v1 import LabelSelector, ObjectMeta
from trimtab.testing import check_converters


def test_a_spec_that_holds_a_whole_pod_template_is_checked_and_kept_by_the_server(cluster):
    made = resource(
        model(
            template=(PodTemplateSpec, ...),
            resources=(ResourceRequirements | None, None),
            env=(list[EnvVar], []),
            claim=(PersistentVolumeClaim | None, None),
            checks=(Annotated[JSONSchemaProps, trimtab.Schemaless] | None, None),
        )
    )
    cluster.kubectl("apply", "-f", "-", input=json.dumps(made.crd()))
    cluster.apply(made.crd())
    container = {"name": "a", "ports": [{"containerPort": 80, "protocol": "TCP"}]}
    container |= {"readinessProbe": {"httpGet": {"port": "web"}}, "lifecycle": {}}
    spec = {
        "template": {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [container]}},
        "resources": {"limits": {"cpu": 2, "memory": "1Gi"}, "requests": {"cpu": 0.5}},
        "env": [{"name": "A"}],
        "claim": manifest("PersistentVolumeClaim", "data", {"volumeName": "a"}, "v1"),
        "checks": {"not": {"type": "string"}},
    }
    body = cluster.client.create(manifest(made.__name__, "a", spec))
    assert body["spec"] == spec
    assert cluster.client.get(made, "a").to_body()["spec"] == spec
    for mistake, named in (
        ({"resources": {"limits": {"cpu": "lots"}}}, "limits.cpu"),
        ({"resources": {"limits": {"cpu": {"a": 1}}}}, "limits.cpu"),
        ({"template": {"spec": {"containers": [container] * 2}}}, "Duplicate value"),
        ({"template": {"spec": {"restartPolicy": "Often"}}}, "restartPolicy"),
    ):
        with pytest.raises(trimtab.APIError, match=named):
            cluster.patch(body, {"spec": mistake})


def test_an_embedded_shape_keeps_its_keys_and_has_no_nulls_or_prose():
    spec = model(template=(PodTemplateSpec, ...), port=(ServicePort, ...), of=(LabelSelector, ...))
    fields = schema_of_spec(resource(spec))["properties"]
    containers = fields["template"]["properties"]["spec"]["properties"]["containers"]
    ports = containers["items"]["properties"]["ports"]
    assert containers["x-kubernetes-list-map-keys"] == ["name"]
    assert ports["x-kubernetes-list-map-keys"] == ["containerPort", "protocol"]
    assert ports["items"]["properties"]["containerPort"] == {"type": "integer", "format": "int32"}
    assert fields["port"]["properties"]["targetPort"] == {"x-kubernetes-int-or-string": True}
    assert fields["of"]["x-kubernetes-map-type"] == "atomic"
    assert "description" not in json.dumps(fields)


def test_the_client_takes_and_returns_them(cluster):
    client, metadata = cluster.client, ObjectMeta(name="a", labels={"a": "b"})
    made = client.apply(Secret(metadata=metadata, string_data={"password": "ü"}))
    assert made.text("password") == "ü"
    assert client.list(Secret, labels={"a": "b"}) == [made] == [client.get(Secret, "a")]
    assert client.patch(Secret, "a", {"immutable": True}).immutable
    assert cluster.get(made)["immutable"]
    client.delete(Secret, "a")
    assert client.list(Secret) == []

    template = {
        "metadata": {"labels": {"a": "b"}},
        "spec": {"containers": [{"name": "a", "image": "a"}]},
    }
    spec = {"selector": {"matchLabels": {"a": "b"}}, "template": template}
    [owner] = client.apply(Deployment(metadata=metadata, spec=spec)).metadata.managedFields
    assert owner["fieldsV1"]["f:spec"].keys() == {"f:selector", "f:template"}
    scale = client.get("deployments.apps", "a", subresource="scale")
    assert Scale.from_body(scale).to_body() == scale


def typed_operator():
    class Lease(trimtab.CustomResource, group="coordination.k8s.io", version="v1", external=True):
        pass

    class Endpoints(trimtab.CustomResource, group="", version="v1", external=True):
        pass

    class Job(trimtab.CustomResource, group="batch", version="v1", external=True):
        pass

    trimtab.permit(Deployment, verbs=["get"])
    for kind in (Lease, Endpoints, Job):
        on.event(kind, id=kind.__name__)(lambda obj: note("event", body=obj.to_body()))

    @on.create(Secret)
    def seen(obj: Secret):
        note("seen", text=obj.text("key"))

    @on.reconcile(*WIDGETS, owns=[ConfigMap])
    async def converge(name, children):
        child = await children.ensure(ConfigMap(metadata=ObjectMeta(name=name), data={"a": "b"}))
        note("ensured", kind=type(child).__name__, uid=child.metadata.uid)


def test_decorators_and_children_take_them_and_a_built_in_group_can_be_declared(lab):
    lab.run(typed_operator)
    lab.core("Secret", "a", stringData={"key": "value"})
    lab.core("Endpoints", "a")
    lab.create()
    assert lab.wait_notes("seen")[0]["text"] == "value"
    assert lab.wait_notes("event")[0]["body"]["apiVersion"] == "v1"
    [ensured, *_] = lab.wait_notes("ensured", kind="ConfigMap")
    assert lab.cluster.client.get(ConfigMap, "w").metadata.uid == ensured["uid"]


def test_manifests_grant_rights_to_them_and_make_no_crd_of_them(lab):
    code, output = command(
        "manifests",
        *(lab.source(typed_operator), "--name", "a", "--image", "a", "-n", "a"),
        env=lab.environment(),
    )
    assert code == 0, output
    assert "CustomResourceDefinition" not in output
    for name in ("secrets", "configmaps", "deployments", "jobs", "endpoints", "leases", GROUP):
        assert f"- {name}\n" in output


def test_only_an_external_kind_may_have_a_group_with_no_dot():
    with pytest.raises(trimtab.DeclarationError, match="at least one dot"):

        class Mine(trimtab.CustomResource, group="apps", version="v1"):
            pass


def test_converters_carry_embedded_shapes_and_keep_those_that_a_version_lacks():
    class Old(trimtab.Model):
        template: PodTemplateSpec

    class New(trimtab.Model):
        pods: PodTemplateSpec
        resources: ResourceRequirements | None = None

    names = {"group": "shapes.example.com", "kind": "App", "external": True}

    class V1(trimtab.CustomResource, version="v1", storage=True, **names):
        spec: Old

    class V2(trimtab.CustomResource, version="v2", **names):
        spec: New

    def up(old: V1) -> V2:
        return V2(spec=New(pods=old.spec.template))

    def down(new: V2) -> V1:
        return V1(spec=Old(template=new.spec.pods))

    converter = trimtab.conversion.Converter(up, down)
    # As in a server-side apply, required fields are missing.
    pods = {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"image": "a", "env": []}]}}
    spec = {"pods": pods, "resources": {"limits": {"cpu": 0.5}}}
    body = manifest("App", "a", spec, "shapes.example.com/v2")
    old = converter.convert(body, "v1")
    assert old["spec"] == {"template": pods}
    assert converter.convert(old, "v2")["spec"] == spec
    check_converters(converter, examples=3)
