"""The fixture `nodes` leaves a shared control plane as it found it."""

import psutil
import pytest
from support.workloads import claim, pod, waiting

from trimtab import TrimtabError
from trimtab.testing import Cluster, ControlPlane
from trimtab.testing.control_plane import running_nodes


def managers_of(plane):
    flag = f"--kubeconfig={plane.kubeconfig}"
    children = (it.as_dict(["cmdline"])["cmdline"] or () for it in psutil.Process().children())
    return sum(flag in it for it in children)


def test_nodes_come_and_go_and_their_rules_are_forgotten():
    with ControlPlane() as plane, Cluster(plane) as cluster:
        with running_nodes(plane) as nodes:
            nodes.set("shop:1", "crash")
            first = cluster.wait_for(cluster.apply(pod("first")), waiting)
        assert managers_of(plane) == 0
        assert (
            cluster.client.list("nodes")
            == cluster.client.list("replicasets", all_namespaces=True)
            == []
        )
        assert "storageClassName" not in cluster.apply(claim("data"))["spec"]
        with pytest.raises(TrimtabError, match="have stopped"):
            nodes.set("shop:1", "ready")
        with pytest.raises(TrimtabError, match=r"ControlPlane\(nodes=True\)"):
            plane.nodes.set("shop:1", "ready")

        second = cluster.apply(pod("second"))
        with running_nodes(plane):
            for each in (first, second):
                cluster.wait_for(each, lambda it: it["status"]["containerStatuses"][0]["ready"])
            plane.start_garbage_collector()
        cluster.wait_until(
            lambda: managers_of(plane) == 1, "the collector that was asked for to stay"
        )
