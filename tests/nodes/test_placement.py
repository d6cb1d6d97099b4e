"""Which node a pod goes to. No server takes part."""

import pytest
from support.workloads import pod

from trimtab.testing.nodes import inventory
from trimtab.testing.nodes.placement import Layout, choose_node

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
ZONE = "topology.kubernetes.io/zone"


def db(namespace="a", **spec):
    body = pod("db", labels={"app": "db"}, **spec)
    body["metadata"]["namespace"] = namespace
    return body


def choose(body, pods=(), **node_spec):
    """With that spec for the first node."""
    nodes = {it: inventory.node(it, "", 0) | {"spec": {}} for it in inventory.NODE_IPS}
    nodes["node-1"]["spec"] = node_spec
    nodes["node-3"]["metadata"]["labels"]["cores"] = "8"
    node, reason = choose_node(body, Layout(nodes, pods, lambda name: {"name": name}))
    return node or reason


def about_dbs(kind, **term):
    term |= {"labelSelector": {"matchLabels": {"app": "db"}}, "topologyKey": ZONE}
    return {kind: {REQUIRED: [term]}}


@pytest.mark.parametrize(
    ("key", "operator", "values", "node"),
    [
        (ZONE, "In", ["zone-b"], "node-2"),
        (ZONE, "NotIn", ["zone-a", "zone-b"], "node-3"),
        ("cores", "Exists", [], "node-3"),
        ("cores", "DoesNotExist", [], "node-1"),
        ("cores", "Gt", ["4"], "node-3"),
        ("cores", "Lt", ["4"], "0/3"),
    ],
)
def test_node_affinity_is_required(key, operator, values, node):
    terms = [{}, {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}]
    affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}
    assert choose(db(affinity=affinity)).startswith(node)


def test_a_taint_or_a_cordon_keeps_off_pods_that_do_not_tolerate_it():
    taints = [{"key": "for", "value": "db", "effect": "NoSchedule"}]
    assert choose(db(), unschedulable=True) == choose(db(), taints=taints) == "node-2"
    assert choose(db(tolerations=[{"key": "for", "value": "web"}]), taints=taints) == "node-2"
    assert choose(db(tolerations=[{"key": "for", "value": "db"}]), taints=taints) == "node-1"
    assert choose(db(tolerations=[{"operator": "Exists"}]), unschedulable=True) == "node-1"
    assert choose(db(nodeSelector={ZONE: "zone-a"}), taints=taints) == (
        "0/3 nodes are available: 1 node(s) had untolerated taint {for: db}, "
        "2 node(s) didn't match Pod's node affinity/selector."
    )


def test_a_fourth_replica_that_wants_a_zone_of_its_own_finds_none():
    apart = about_dbs("podAntiAffinity")
    placed = [db(nodeName=it, affinity=apart) for it in inventory.NODE_IPS]
    assert choose(db(affinity=apart), placed[:2]) == "node-3"
    assert "3 node(s) didn't match pod anti-affinity rules" in choose(db(affinity=apart), placed)
    assert "existing pods anti-affinity" in choose(db(), placed)
    assert choose(db("b", affinity=apart), placed) == "node-1"
    everywhere = about_dbs("podAntiAffinity", namespaceSelector={})
    assert choose(db("b", affinity=everywhere), placed).startswith("0/3")


def test_pods_that_want_to_be_together_follow_the_first():
    together = db(affinity=about_dbs("podAffinity"))
    assert choose(together) == "node-1"
    assert choose(together, [db(nodeName="node-3")]) == "node-3"
