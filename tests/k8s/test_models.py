"""How the built-in kinds' models behave in code."""

import copy
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta, timezone

import pytest
from pydantic import ValidationError
from rich.pretty import pretty_repr

import trimtab
from trimtab.k8s.apps.v1 import Deployment, DeploymentSpec
from trimtab.k8s.coordination.v1 import Lease, LeaseSpec
from trimtab.k8s.core.v1 import (
    Container,
    ContainerPort,
    Pod,
    PodSpec,
    PodTemplateSpec,
    ResourceRequirements,
    Secret,
    Service,
    ServiceSpec,
    Taint,
    Volume,
)
from trimtab.k8s.meta.v1 import LabelSelector, ObjectMeta
from trimtab.k8s.networking.v1 import NetworkPolicy, NetworkPolicyIngressRule, NetworkPolicySpec
from trimtab.values.json import to_json


def deployment(**spec):
    container = Container(name="a", ports=[ContainerPort(container_port=80)], env=None)
    template = PodTemplateSpec(
        metadata=ObjectMeta(labels={"a": "b"}), spec=PodSpec(containers=[container])
    )
    return Deployment(
        metadata=ObjectMeta(name="web", namespace=None),
        spec=DeploymentSpec(selector=LabelSelector(), template=template, **spec),
    )


def test_only_fields_that_were_set_are_sent():
    pod = {"containers": [{"name": "a", "ports": [{"containerPort": 80}]}]}
    template = {"metadata": {"labels": {"a": "b"}}, "spec": pod}
    assert deployment(replicas=None).to_body() == {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "web"},
        "spec": {"selector": {}, "template": template},
    }


def test_what_is_set_to_zero_empty_or_its_default_is_sent():
    spec = deployment(replicas=0, paused=False).to_body()["spec"]
    assert (spec["replicas"], spec["paused"]) == (0, False)
    policy = NetworkPolicySpec(egress=[], ingress=[NetworkPolicyIngressRule(from_=[])])
    assert NetworkPolicy(spec=policy).to_body()["spec"] == {"egress": [], "ingress": [{"from": []}]}
    port = ContainerPort(container_port=1, protocol="TCP", host_ip="::1")
    assert to_json(port, "port") == {"containerPort": 1, "protocol": "TCP", "hostIP": "::1"}


def test_edits_are_sent_and_none_takes_a_field_away():
    made = deployment(replicas=2)
    made.spec.replicas, made.spec.paused = None, True
    made.metadata.labels["tier"] = "gold"
    made.spec.template.metadata.annotations["at"] = "noon"
    body = made.to_body()
    assert body["spec"].keys() == {"selector", "template", "paused"}
    assert body["metadata"]["labels"] == {"tier": "gold"}
    assert body["spec"]["template"]["metadata"]["annotations"] == {"at": "noon"}


def test_fields_and_values_from_a_later_server_survive_but_are_typos_in_code():
    container = {"name": "a", "imagePullPolicy": "Lazily", "future": {"a": None}}
    body = {"apiVersion": "v1", "kind": "Pod", "metadata": {}, "spec": {"containers": [container]}}
    assert Pod.from_body(body).to_body() == body
    with pytest.raises(ValidationError, match="'Always', 'IfNotPresent' or 'Never'"):
        Container(name="a", image_pull_policy="Lazily")
    with pytest.raises(TypeError, match="Did you mean image"):
        Container(name="a", imag="b")
    with pytest.raises(AttributeError, match="Did you mean replicas"):
        deployment().spec.replica = 3


def test_a_misfit_is_named_by_its_path():
    body = {"spec": {"containers": [{"name": "a", "ports": [{"containerPort": 2**31}]}]}}
    with pytest.raises(trimtab.ModelError, match=r"spec\.containers\.0\.ports\.0\.containerPort"):
        Pod.from_body(body)


def test_a_field_may_be_given_by_its_name_on_the_wire_or_as_a_dict():
    assert to_json(Volume(name="a", downwardAPI={}), "it") == {"name": "a", "downwardAPI": {}}
    spec = ServiceSpec(cluster_ips=["None"], ports=[{"port": 80, "targetPort": "80"}])
    assert spec.ports[0].target_port == "80"
    assert Service(spec=spec).to_body()["spec"]["clusterIPs"] == ["None"]


@pytest.mark.parametrize("quantity", [2, 0.5, "500m", "1e3"])
def test_a_quantity_stays_as_it_was_given(quantity):
    written = to_json(ResourceRequirements(limits={"cpu": quantity}), "it")["limits"]["cpu"]
    assert (written, type(written)) == (quantity, type(quantity))


@pytest.mark.parametrize("quantity", ["lots", "1 Gi", True, None, float("inf"), [1]])
def test_what_is_no_quantity_is_refused(quantity):
    with pytest.raises(ValidationError, match="not a quantity"):
        ResourceRequirements(limits={"cpu": quantity})


def test_times_are_written_as_the_server_keeps_them():
    noon = datetime(2030, 1, 2, 13, tzinfo=timezone(timedelta(hours=1)))
    lease = Lease(spec=LeaseSpec(renew_time=noon)).to_body()
    assert lease["spec"] == {"renewTime": "2030-01-02T12:00:00.000000Z"}
    taint = Taint(key="a", effect="NoExecute", time_added=noon.replace(microsecond=5))
    assert to_json(taint, "it")["timeAdded"] == "2030-01-02T12:00:00Z"
    assert Lease.from_body(lease).spec.renew_time == noon.astimezone(UTC)


def test_a_secret_decodes_its_values_and_never_shows_them():
    applied = {"kubectl.kubernetes.io/last-applied-configuration": "hunter2"}
    secret = Secret(
        metadata=ObjectMeta(name="login", annotations=applied),
        data={"password": "aHVudGVyMg==", "binary": "/2h1bnRlcjI="},
        string_data={"token": "hunter2!"},
    )
    assert (secret.text("password"), secret.text("token")) == ("hunter2", "hunter2!")
    with pytest.raises(KeyError, match="It has: binary, password, token"):
        secret.text("other")
    with pytest.raises(ValueError, match="not base64 of UTF-8") as binary:
        secret.text("binary")
    assert binary.value.__context__ is None
    with pytest.raises(ValidationError) as misfit:
        Secret(string_data={"token": ["hunter2"]})
    for shown in (repr(secret), str(secret), pretty_repr([secret]), str(misfit.value)):
        assert "token" in shown
        assert "hunter2" not in shown and "aHVudGVy" not in shown


def test_models_can_be_copied_pickled_and_subclassed():
    class Sidecar(Container):
        name: str = "sidecar"

    made = deployment()
    assert pickle.loads(pickle.dumps(made)) == copy.deepcopy(made) == made
    pod = PodSpec(containers=[Sidecar(name="log", resources={"limits": {"cpu": 1}})])
    assert to_json(pod, "it")["containers"] == [
        {"name": "log", "resources": {"limits": {"cpu": 1}}}
    ]


def test_threads_that_first_use_a_class_together_get_the_same_one():
    def first_use(_):
        from trimtab.k8s.flowcontrol.v1 import FlowSchemaSpec

        return type(FlowSchemaSpec(priority_level_configuration={"name": "a"}))

    with ThreadPoolExecutor(8) as threads:
        assert len(set(threads.map(first_use, range(8)))) == 1


def test_nothing_is_made_until_it_is_used():
    code = """
import sys, trimtab
assert not [it for it in sys.modules if it.startswith(("trimtab.k8s", "pydantic"))]
from trimtab.k8s.apps.v1 import Deployment
from trimtab.k8s.core import v1
assert "Volume" in dir(v1) and not hasattr(v1, "Volum")
pod = {"containers": [{"name": "a"}]}
Deployment.from_body({"spec": {"selector": {}, "template": {"spec": pod}}})
assert "Container" in vars(v1) and "NFSVolumeSource" not in vars(v1)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
