"""Which fields and which objects are ours, however they came to be."""

import json

from support.lab import fields, manifest
from support.probe import WIDGETS, note
from support.shop import Shop, ShopSpec, User

import trimtab
from trimtab import on

ADOPT = {"options": {"adopt": True}}
CLEAR = [{"op": "add", "path": "/metadata/managedFields", "value": [{}]}]


def config(name, **data):
    return manifest("ConfigMap", name, None, "v1") | ({"data": data} if data else {})


def secret(name, **data):
    return manifest("Secret", name, None, "v1") | {"stringData": data}


def deployment(*containers, **pod):
    template = {"metadata": {"labels": {"app": "a"}}, "spec": {"containers": containers} | pod}
    spec = {"selector": {"matchLabels": {"app": "a"}}, "template": template}
    return manifest("Deployment", "app", spec, "apps/v1")


def make(lab, how, *bodies):
    listed = {"apiVersion": "v1", "kind": "List", "items": bodies}
    lab.cluster.kubectl(*how.split(), "-f", "-", input=json.dumps(listed))


def test_a_dropped_field_goes_and_one_never_named_stays_however_the_child_became_ours(parents, lab):
    """F41."""
    cluster = lab.cluster
    ways = {
        "client": "apply",
        "server": "apply --server-side",
        "created": "create",
        "helm": "create --field-manager=helm",
    }
    for name, how in ways.items():
        make(lab, how, config(name, a="1", b="2", c="3"), secret(name, a="1", b="2", c="3"))
    make(lab, "create", config("cleared", c="3"), config("edited", c="3"))
    names = [*ways, "cleared", "edited"]

    def wanted(**data):
        return [
            it | ADOPT
            for it in (*(config(it, **data) for it in names), *(secret(it, **data) for it in ways))
        ]

    def keys():
        return [sorted(cluster.get(it).get("data", ())) for it in wanted()]

    parents.obey("configmaps", "secrets")
    parent = parents.wait(parents.create(*wanted(a="1", b="2")))
    assert len(lab.relay.writes("client")) == 4
    cluster.client.patch("configmaps", "cleared", CLEAR)
    cluster.wait_for(config("cleared"), lambda it: it["metadata"]["managedFields"])

    # Someone takes the field just before it is dropped, so that it is never repaired.
    lab.edit(parent, children=[], wait=True)
    parents.wait(parent, "Progressing")
    cluster.patch(config("edited"), {"data": {"b": "theirs"}})
    lab.edit(parent, children=wanted(a="1"), wait=None)
    parents.wait(parent)
    assert keys() == [["a", "c"]] * 10

    lab.operator.stop()
    lab.edit(parent, children=wanted())
    lab.start_again()
    parents.wait(parent)
    assert keys() == [["c"]] * 10


def test_what_the_server_filled_into_a_dropped_part_goes_with_it(parents, lab):
    """F41. Whoever creates an object is on record as the owner of its defaults."""
    backup = fields(schedule="string", enabled={"type": "boolean", "default": True})
    lab.install("Vault", spec=fields(size="integer", backup=backup))
    app = {"name": "app", "image": "app"}
    probe = {"httpGet": {"port": 80}}
    ours = app | {"livenessProbe": probe, "readinessProbe": probe, "env": [{"name": "A"}]}
    ours |= {
        "resources": {"limits": {"cpu": "1"}},
        "ports": [{"containerPort": 53, "protocol": "UDP"}],
    }
    theirs = ours | {"env": [{"name": "A"}, {"name": "THEIRS"}], "workingDir": "/theirs"}
    theirs |= {"resources": {"limits": {"cpu": "1", "memory": "1Gi"}}}
    theirs |= {"readinessProbe": probe | {"periodSeconds": 3}}
    sidecar = {"name": "sidecar", "image": "sidecar"}
    pod = {"serviceAccountName": "admin", "volumes": [{"name": "v", "configMap": {"name": "c"}}]}
    vault = manifest("Vault", "v", {"size": 1, "backup": {"schedule": "daily"}})
    make(lab, "apply", deployment(theirs, sidecar, **pod), vault)
    parents.obey("deployments.apps", "vaults")
    parent = parents.wait(parents.create(deployment(ours, sidecar, **pod) | ADOPT, vault | ADOPT))

    volumes = [{"name": "v", "emptyDir": {}}]
    smaller = deployment(app | {"ports": [{"containerPort": 53}]}, volumes=volumes)
    lab.edit(parent, children=[smaller, manifest("Vault", "v", {"size": 1})])
    parents.wait(parent)
    live = lab.cluster.get(smaller)["spec"]["template"]["spec"]
    [container] = live["containers"]
    assert container.keys().isdisjoint({"livenessProbe", "readinessProbe"})
    assert (container["env"], container["workingDir"]) == ([{"name": "THEIRS"}], "/theirs")
    assert container["resources"] == {"limits": {"memory": "1Gi"}}
    assert container["ports"] == [{"containerPort": 53, "protocol": "TCP"}]
    assert (live["volumes"], live.get("serviceAccountName")) == (volumes, None)
    assert lab.cluster.get(vault)["spec"] == {"size": 1}

    # Dropping `replicas` is how it is handed to an autoscaler, whose number then stays.
    lab.edit(parent, children=[smaller | {"spec": smaller["spec"] | {"replicas": 2}}])
    parents.wait(parent)
    lab.edit(parent, children=[], wait=True)
    parents.wait(parent, "Progressing")
    lab.cluster.client.patch("deployments", "app", {"spec": {"replicas": 7}}, subresource="scale")
    lab.edit(parent, children=[smaller], wait=None)
    parents.wait(parent)
    assert lab.cluster.get(smaller)["spec"]["replicas"] == 7

    # So does ours, if another manager has come to share it.
    lab.edit(parent, children=[smaller | {"spec": smaller["spec"] | {"replicas": 5}}])
    parents.wait(parent)
    handover = json.dumps(manifest("Deployment", "app", {"replicas": 5}, "apps/v1"))
    flags = ("--server-side", "--field-manager=handover", "--validate=false")
    lab.cluster.kubectl("apply", *flags, "-f-", input=handover)
    lab.edit(parent, children=[smaller])
    parents.wait(parent)
    assert lab.cluster.get(smaller)["spec"]["replicas"] == 5


def test_a_renamed_operator_leaves_nothing_of_its_former_name(parents, lab):
    """F41."""
    cluster = lab.cluster

    def abroad(name):
        return manifest("ConfigMap", f"{cluster.namespace}-{name}", None, "v1", namespace="default")

    parents.obey(arguments=("--name", "old"))
    children = (config("c", a="1", b="2", z="9"), config("gone"), abroad("stays"), abroad("gone"))
    parent = parents.wait(parents.create(*children))
    leaving = parents.wait(parents.create(abroad("leaves"), name="leaving"))
    cluster.patch(config("c"), {"data": {"theirs": "1"}})
    lab.operator.stop()
    lab.edit(parent, children=[config("c", a="1", b="2"), abroad("stays")])
    cluster.delete(leaving)
    parents.obey(arguments=("--formerly", "old"))
    parents.wait(parent)
    assert cluster.get(config("c"))["data"] == {"a": "1", "b": "2", "theirs": "1"}
    lab.edit(parent, children=[config("c", a="1"), abroad("stays")])
    parents.wait(parent)
    assert cluster.get(config("c"))["data"] == {"a": "1", "theirs": "1"}
    cluster.wait_gone(leaving)
    assert [cluster.get(it) for it in (config("gone"), abroad("gone"), abroad("leaves"))] == [
        None
    ] * 3
    for body in (config("c"), abroad("stays"), parent):
        text = json.dumps(cluster.get(body))
        assert "old.trimtab" not in text
        assert body is parent or "trimtab-old" not in text


def test_an_adopted_child_that_is_to_be_kept_loses_its_reference_to_the_parent(parents, lab):
    parent = parents.create(config("c") | {"options": {"keep": True}})
    reference = {"apiVersion": parent["apiVersion"], "kind": "Widget", "name": "w"}
    reference |= {"uid": parent["metadata"]["uid"], "controller": True}
    child = lab.core("ConfigMap", "c", {"ownerReferences": [reference]})
    parents.obey()
    parents.wait(parent)
    assert "ownerReferences" not in lab.cluster.get(child)["metadata"]


def test_an_unset_field_of_a_model_is_ours_only_if_the_server_has_no_such_default(parents, lab):
    """F42."""
    lab.install(Shop)
    lab.install("Stall", spec=fields(size={"type": "integer", "default": 2}, mode="string"))

    def handlers():
        class StallSpec(trimtab.Model):
            size: int = 1
            mode: str = "ok"

        def plain(kind, name, spec):
            return {
                "apiVersion": "test.example/v1",
                "kind": kind,
                "metadata": {"name": name},
                "spec": spec,
            }

        @on.reconcile(*WIDGETS, owns=[Shop, "stalls"])
        async def converge(spec, children):
            own = ShopSpec(mode="ok", users=[User(name="ann")], **spec["set"])
            shop = await children.ensure(Shop(metadata=trimtab.ObjectMeta(name="typed"), spec=own))
            await children.ensure(plain("Shop", "nested", ShopSpec()))
            await children.ensure(plain("Stall", "stall", StallSpec()))
            note("converge", size=shop.spec.size)

    parents.run(handlers)
    parent = parents.wait(parents.create(set={}))
    typed, nested = manifest("Shop", "typed"), manifest("Shop", "nested")
    assert lab.cluster.get(manifest("Stall", "stall"))["spec"] == {"size": 1, "mode": "ok"}
    users = [{"name": "ann", "readOnly": True}]
    lab.cluster.patch(nested, {"spec": {"size": 7}})
    lab.cluster.patch(typed, {"spec": {"size": 7, "mode": "theirs", "users": users}})
    live = lab.cluster.wait_for(typed, lambda it: it["spec"]["mode"] == "ok")
    assert (live["spec"]["size"], live["spec"]["users"]) == (7, users)
    lab.wait_idle()
    writes, runs = len(lab.relay.writes()), len(lab.notes())
    lab.restart()
    assert lab.wait_notes(count=runs + 1)[-1]["size"] == 7
    assert (len(lab.relay.writes()), lab.cluster.get(nested)["spec"]["size"]) == (writes, 7)

    lab.edit(parent, set={"size": 1})
    lab.cluster.wait_for(typed, lambda it: it["spec"]["size"] == 1)


def test_a_child_with_a_generated_name_is_ours_again_under_each_new_parent(parents, lab):
    """F43."""
    cluster, kind = lab.cluster, "persistentvolumeclaims"
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}

    def claim(stem, keep=True, **labels):
        body = manifest("PersistentVolumeClaim", None, spec, "v1", generateName=stem, labels=labels)
        return body | {"options": {"keep": keep}}

    def uids():
        return {it["metadata"]["name"]: it["metadata"]["uid"] for it in cluster.client.list(kind)}

    def replace(parent, *children):
        cluster.delete(parent)
        cluster.wait_gone(parent)
        return parents.wait(parents.create(*children))

    # One has a name that only looks generated, and two have stems that are cut to the same.
    lookalike = manifest("PersistentVolumeClaim", "data-20240101", spec, "v1")
    others = [claim("x" * 60 + "a"), claim("x" * 60 + "b"), claim("cache-", keep=False)]
    parents.obey(kind)
    parents.wait(parents.create(claim("data-"), name="neighbour"))
    neighbours = uids().keys()
    parent = parents.wait(
        parents.create(claim("data-", old="yes"), *others, lookalike | {"options": {"keep": True}})
    )
    first = uids()
    assert len(first) == 6
    [data] = (it for it in first.keys() - neighbours - {"data-20240101"} if it.startswith("data-"))
    [cache] = (it for it in first if it.startswith("cache-"))
    # As the garbage collector does for `--cascade=orphan`.
    lab.operator.stop()
    cluster.client.patch(kind, cache, {"metadata": {"ownerReferences": None}})
    cluster.delete(parent)
    lab.start_again()
    parent = parents.wait(parents.create(claim("data-"), *others))
    assert uids() == first
    assert cluster.client.get(kind, data)["metadata"]["labels"] == {
        "default.trimtab/owner": parent["metadata"]["uid"]
    }

    cluster.client.patch(kind, data, {"metadata": {"labels": None, "annotations": None}})
    cluster.wait_until(lambda: cluster.client.get(kind, data)["metadata"].get("labels"))
    lab.wait_idle()
    writes, runs = len(lab.relay.writes()), len(lab.notes())
    lab.restart()
    lab.wait_notes(count=runs + 2)
    lab.wait_idle()
    assert len(lab.relay.writes()) == writes
    parent = replace(parent, claim("data-"), *others[:2])
    lab.edit(parent, children=[claim("data-", keep=False)])
    parents.wait(parent)
    assert uids() == first
