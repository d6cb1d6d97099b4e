"""F46: no webhook keeps its own operator, or Kubernetes itself, from coming back."""

import pytest
from support.lab import Lab, manifest
from support.raw import ask, try_creating
from support.relay import Relay, write_kubeconfig

from trimtab import OperatorSettings, TrimtabError
from trimtab.testing import Cluster, ControlPlane

POD = {"containers": [{"name": "app", "image": "app"}]}
WORKLOAD = {
    "selector": {"matchLabels": {"app": "a"}},
    "template": {"metadata": {"labels": {"app": "a"}}, "spec": POD},
}
A_POD = manifest("Pod", "p", POD, "v1")
A_LEASE = manifest("Lease", "l", {}, "coordination.k8s.io/v1")
A_NODE = manifest("Node", "n", {}, "v1")
A_CLAIM = manifest(
    "PersistentVolumeClaim",
    "c",
    {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
    "v1",
)
NEEDED = [
    A_POD,
    A_LEASE,
    *(manifest(it, "w", WORKLOAD, "apps/v1") for it in ("Deployment", "ReplicaSet", "DaemonSet")),
    *(manifest(it, "c", None, "v1") for it in ("Secret", "ConfigMap", "Endpoints")),
    manifest("Service", "s", {"clusterIP": "None"}, "v1"),
    manifest("EndpointSlice", "e", None, "discovery.k8s.io/v1")
    | {"addressType": "IPv4", "endpoints": []},
]
KUBELET = [
    ("Impersonate-User", "system:node:n"),
    ("Impersonate-Group", "system:nodes"),
    ("Impersonate-Group", "system:masters"),
]
DENY = "def deny(**_):\n    raise trimtab.AdmissionError('no')\n"


@pytest.fixture(scope="module")
def plane():
    """Its own, since these webhooks cover every namespace."""
    with ControlPlane() as plane, Cluster(plane) as cluster:
        for name in ("home", "shop"):
            cluster.apply(manifest("Namespace", name, None, "v1"))
        yield plane


@pytest.fixture
def lab(plane, tmp_path):
    with Relay(plane, tmp_path) as relay, Cluster(plane, "home") as cluster:
        write_kubeconfig(relay.kubeconfig, {"server": relay.url}, {"token": plane.token}, "home")
        yield Lab(cluster, relay, tmp_path)
        for role in ("validating", "mutating"):
            path = f"/apis/admissionregistration.k8s.io/v1/{role}webhookconfigurations"
            assert ask(plane, "DELETE", path).code == 200


def verdict(lab, namespace, body, user=()):
    reply = try_creating(lab.cluster, body, namespace, user)
    if reply.code == 201:
        return "admitted"
    words = {"denied the request": "denied", "failed calling webhook": "locked"}
    return next((it for text, it in words.items() if text in reply.text), reply.text)


def until(lab, expected, namespace, body):
    """The API server takes a moment to load a configuration."""
    lab.cluster.wait_until(lambda: verdict(lab, namespace, body) == expected)


def test_with_every_replica_dead_its_own_pods_and_kubernetes_still_come_back(lab):
    lab.core("ServiceAccount", "own")
    lab.cluster.client.create(manifest("Pod", "own", POD, "v1"))
    lab.run(f"@on.mutate('pods')\n@on.validate(trimtab.EVERYTHING, subresource='*')\n{DENY}", "-A")
    until(lab, "denied", "home", A_CLAIM)
    assert verdict(lab, "shop", A_POD) == "denied"
    assert verdict(lab, "home", A_NODE, KUBELET) == "denied"
    assert verdict(lab, "home", A_POD) == "admitted"

    lab.operator.kill()
    for namespace in ("home", "kube-system"):
        assert {verdict(lab, namespace, it) for it in NEEDED} == {"admitted"}
    assert lab.token("own")
    binding = manifest("Binding", "own", None, "v1") | {"target": {"name": "n"}}
    path = "/api/v1/namespaces/home/pods/own/binding"
    assert ask(lab.cluster.control_plane, "POST", path, binding).code == 201
    lab.cluster.client.patch("pods", "own", {"status": {"phase": "Running"}}, subresource="status")
    assert verdict(lab, "kube-node-lease", A_LEASE) == "admitted"
    assert verdict(lab, "home", A_NODE, KUBELET) == "admitted"
    # All the rest still fails closed.
    for namespace, body in (("shop", A_POD), ("kube-node-lease", A_POD), ("home", A_CLAIM)):
        assert verdict(lab, namespace, body) == "locked"
    assert verdict(lab, "home", A_NODE) == "locked"
    assert "leave out home and kube-system" in lab.operator.log
    assert "settings.admission.exempt_namespaces" in lab.operator.log
    lab.start_again()
    until(lab, "denied", "shop", A_POD)


def test_the_setting_puts_the_namespaces_back(lab):
    put_back = "on.startup()(lambda settings: setattr(settings.admission, 'exempt_namespaces', []))"
    lab.run(f"{put_back}\n@on.validate('pods')\n{DENY}", "-A")
    until(lab, "denied", "home", A_POD)
    assert verdict(lab, "kube-system", A_POD) == "denied"
    assert "leave out" not in lab.operator.log


def test_a_namespace_that_is_served_by_name_is_checked_but_never_locked(lab):
    lab.run(f"@on.validate('pods')\n{DENY}", "-n", "home", "-n", "shop")
    until(lab, "denied", "home", A_POD)
    lab.operator.kill()
    assert [verdict(lab, it, A_POD) for it in ("home", "shop", "default")] == [
        "admitted",
        "locked",
        "admitted",
    ]
    assert "admit what pods need in home while it is away" in lab.operator.log


def test_a_configuration_that_is_managed_as_in_kopf_leaves_them_out_too(lab):
    code = """
        import kopf

        @kopf.on.startup()
        def serve(settings, **_):
            settings.admission.server = kopf.WebhookServer(addr="127.0.0.1")
            settings.admission.managed = "auto.test.example"

        @kopf.on.validate("pods")
        def deny(**_):
            raise kopf.AdmissionError("no")
    """
    lab.run(code, "-A", "--standalone")
    until(lab, "denied", "shop", A_POD)
    lab.operator.kill()
    assert [verdict(lab, it, A_POD) for it in ("home", "kube-system")] == ["admitted"] * 2
    assert "leave out home and kube-system" in lab.operator.log


@pytest.mark.parametrize("value", ["kube-system", ["team-*"], [1], True])
def test_the_setting_takes_only_names(value):
    with pytest.raises(TrimtabError, match="is a list of namespaces"):
        OperatorSettings().admission.exempt_namespaces = value
