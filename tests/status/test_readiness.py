"""Which of other controllers' objects count as ready, by `wait_ready` on the real server."""

import pytest
from support.lab import crd, fields, manifest, unique_kind

from trimtab import NotReadyError, ReadyTimeoutError

GATEWAYS = "gateway.networking.k8s.io"
POD = {"containers": [{"name": "app", "image": "app"}]}
WORKLOAD = {
    "selector": {"matchLabels": {"app": "a"}},
    "template": {"metadata": {"labels": {"app": "a"}}, "spec": POD},
}


def conditions(observed=None, reason="Why", **statuses):
    dated = {} if observed is None else {"observedGeneration": observed}
    return {
        "conditions": [
            {"type": name, "status": str(it), "reason": reason, "message": f"{name} {it}"} | dated
            for name, it in statuses.items()
        ]
    }


def outcome(lab, body):
    try:
        lab.cluster.client.wait_ready(body, timeout=0)
    except NotReadyError as error:
        return "waiting" if isinstance(error, ReadyTimeoutError) else "failed"
    return "ready"


def check(lab, body, *cases):
    """Each case is a whole status, and what it amounts to."""
    address = ((body["apiVersion"], body["kind"]), body["metadata"]["name"])
    wrong = []
    for status, expected in cases:
        edit = [{"op": "add", "path": "/status", "value": status}]
        lab.cluster.client.patch(*address, edit, subresource="status")
        if (found := outcome(lab, body)) != expected:
            wrong.append(f"{status} is {found}, not {expected}")
    assert wrong == []


def test_only_an_equal_generation_counts(lab):
    """F31"""
    check(
        lab,
        lab.edit(lab.create(), size=2),
        ({"observedGeneration": 5} | conditions(Ready=True), "waiting"),
        ({"observedGeneration": 5, "ready": True}, "waiting"),
        ({"observedGeneration": "5", "ready": True}, "waiting"),
        ({"observedGeneration": 5, "phase": "Failed"} | conditions(Stalled=True), "waiting"),
        (conditions(5, Ready=True), "waiting"),
        (conditions(5, Stalled=True), "waiting"),
        ({"observedGeneration": 2} | conditions(5, Ready=True), "waiting"),
        ({"observedGeneration": 5} | conditions(2, Ready=True), "waiting"),
        ({"observedGeneration": 1} | conditions(2, Ready=True), "waiting"),
        ({"observedGeneration": "2", "ready": True}, "ready"),
        ({"observedGeneration": 2} | conditions(2, Ready=True), "ready"),
    )


def test_custom_objects_are_read_as_kstatus_reads_them(lab):
    """F32"""
    seen = {"observedGeneration": 1}
    widget = lab.create(finalizers=["test.example/hold"])
    assert outcome(lab, widget) == "waiting"
    check(
        lab,
        widget,
        (conditions(Ready=True, Reconciling=True), "waiting"),
        ({"ready": True} | conditions(Reconciling=True), "waiting"),
        (conditions(Ready=True, Stalled=True), "failed"),
        (conditions(Ready="Unknown"), "waiting"),
        (conditions(Ready=False, Available=True), "waiting"),
        (conditions(Available=True), "ready"),
        (seen | conditions(Available=False), "waiting"),
        (seen | conditions(Reconciling=False, Stalled=False), "ready"),
        (seen | conditions(Degraded=True), "waiting"),
        (seen | {"phase": "Provisioning"}, "waiting"),
        (seen, "waiting"),
        ({}, "waiting"),
        ({"conditions": [7, {"type": []}], "phase": 1, "parents": 2, "ancestors": [3]}, "waiting"),
        (conditions(Ready=True, Reconciling=False), "ready"),
    )
    lab.cluster.delete(widget)
    check(lab, widget, ({"phase": "Failed"} | conditions(Ready=True), "waiting"))
    lab.cluster.patch(widget, {"metadata": {"finalizers": None}})


@pytest.mark.parametrize(
    ("status", "subresource", "expected"),
    [
        (None, False, "ready"),
        ({"type": "object"}, True, "ready"),
        (fields(ready="boolean"), False, "waiting"),
    ],
)
def test_a_kind_with_no_status_is_ready_once_it_exists(lab, status, subresource, expected):
    """F32"""
    lab.cluster.apply(crd(kind := unique_kind(), status=status, subresource=subresource))
    assert outcome(lab, lab.create(kind=kind)) == expected


def test_a_pod_that_keeps_crashing_has_failed(lab):
    """F32"""

    def containers(reason, name="app"):
        state = {"waiting": {"reason": reason}}
        return [{"name": name, "image": "app", "imageID": "", "ready": False, "state": state}]

    spec = POD | {"initContainers": [{"name": "init", "image": "app"}]}
    crashing = "CrashLoopBackOff"
    check(
        lab,
        lab.core("Pod", "p", spec=spec),
        ({"phase": "Pending", "containerStatuses": containers("ImagePullBackOff")}, "waiting"),
        ({"phase": "Pending", "initContainerStatuses": containers(crashing, "init")}, "failed"),
        ({"phase": "Running", "containerStatuses": containers(crashing)}, "failed"),
        ({"phase": "Unknown"} | conditions(Ready=True), "waiting"),
        ({"phase": "Running"} | conditions(Ready=True), "ready"),
    )


def test_workloads_are_not_ready_before_kstatus_says_so(lab):
    """F32"""

    def workload(kind, name="w", **spec):
        return lab.cluster.client.create(manifest(kind, name, WORKLOAD | spec, "apps/v1"))

    def ones(*names):
        return dict.fromkeys(("observedGeneration", *names), 1)

    up = ones("replicas", "readyReplicas", "availableReplicas")
    rolled, done = up | ones("updatedReplicas"), "NewReplicaSetAvailable"
    check(
        lab,
        workload("Deployment"),
        (rolled | conditions(None, "ReplicaSetUpdated", Progressing=True), "waiting"),
        (rolled | conditions(None, done, Progressing=True, Available=False), "waiting"),
        (rolled | conditions(None, done, Progressing=True, Available=True), "ready"),
    )
    labelled = ones("fullyLabeledReplicas")
    check(
        lab,
        workload("ReplicaSet"),
        (ones("replicas", "readyReplicas") | labelled, "waiting"),
        (up, "waiting"),
        (up | labelled | conditions(ReplicaFailure=True), "waiting"),
        (up | labelled, "ready"),
    )
    settled = {"currentRevision": "a", "updateRevision": "a"}
    check(
        lab,
        workload("StatefulSet"),
        # A rollback makes the revisions equal while a pod still runs the one between.
        (up | settled, "waiting"),
        (rolled | settled | ones("currentReplicas"), "ready"),
    )
    check(
        lab,
        workload("StatefulSet", "unpartitioned", updateStrategy={"type": "RollingUpdate"}),
        (rolled | settled | {"updateRevision": "b"}, "waiting"),
        (rolled | settled | ones("currentReplicas"), "ready"),
    )
    placed = ones("desiredNumberScheduled", "currentNumberScheduled", "numberAvailable")
    check(
        lab,
        workload("DaemonSet", updateStrategy={"type": "OnDelete"}),
        (placed | ones("numberReady"), "waiting"),
        (placed | ones("numberReady", "updatedNumberScheduled"), "ready"),
    )


def test_the_gateway_apis_kinds_are_understood(lab):
    """F32"""

    def create(kind, spec):
        definition = crd(kind)
        definition["spec"]["group"] = GATEWAYS
        definition["metadata"] = {
            "name": f"{kind.lower()}s.{GATEWAYS}",
            "annotations": {"api-approved.kubernetes.io": "unapproved, for a test"},
        }
        lab.cluster.apply(definition)
        return lab.cluster.client.create(manifest(kind, "g", spec, f"{GATEWAYS}/v1"))

    def parent(name, **statuses):
        return {"parentRef": {"kind": "Gateway", "name": name}} | conditions(**statuses)

    check(
        lab,
        create("Gateway", {}),
        (conditions(1, Accepted=True, Programmed=True), "ready"),
        (conditions(1, Accepted=True), "waiting"),
        (conditions(1, Accepted=True, Programmed=False), "waiting"),
        (conditions(1, Accepted=False, Programmed=True), "waiting"),
        (conditions(2, Accepted=True, Programmed=True), "waiting"),
    )
    check(
        lab,
        create("GatewayClass", {}),
        (conditions(Accepted="Unknown"), "waiting"),
        (conditions(1, Accepted=True), "ready"),
    )
    first, good = parent("a", Accepted=True), {"Accepted": True, "ResolvedRefs": True}
    check(
        lab,
        create("HTTPRoute", {"parentRefs": [{"name": "a"}, {"name": "b"}]}),
        ({"parents": []}, "waiting"),
        ({"parents": [first]}, "waiting"),
        ({"parents": [first, parent("b", Accepted=True, ResolvedRefs=False)]}, "waiting"),
        ({"parents": [first, parent("b", observed=2, **good)]}, "waiting"),
        ({"parents": [first, parent("b", **good), parent("former", Accepted=False)]}, "ready"),
    )
    check(
        lab,
        create("BackendTLSPolicy", {}),
        ({"ancestors": [conditions(Accepted=True), conditions(Accepted=False)]}, "waiting"),
        ({"ancestors": [conditions(1, Accepted=True)]}, "ready"),
    )
