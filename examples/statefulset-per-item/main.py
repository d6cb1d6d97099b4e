"""Runs one StatefulSet for each item of `spec.types`."""

import trimtab

trimtab.permit("statefulsets.apps", verbs=["create", "patch", "delete"])


@trimtab.on.item("example.com", "v1", "clusters", field="spec.types")
async def node_group(op, key, new, body, client):
    name = f"{body.meta.name}-{key}"
    if op == "remove":
        await client.delete("statefulsets.apps", name, missing_ok=True)
        return None
    await client.apply(statefulset(name, new["replicas"], body), force=True)
    return {"statefulSet": name, "replicas": new["replicas"]}


def statefulset(name, replicas, cluster):
    labels = {"example.com/node-group": name}
    owner = {
        "apiVersion": cluster["apiVersion"],
        "kind": cluster["kind"],
        "name": cluster.meta.name,
        "uid": cluster.meta.uid,
        "controller": True,
    }
    return {
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        # The owner reference has Kubernetes delete it along with the cluster.
        "metadata": {"name": name, "ownerReferences": [owner]},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": labels},
            "template": {
                "metadata": {"labels": labels},
                "spec": {"containers": [{"name": "node", "image": "registry.k8s.io/pause:3.10"}]},
            },
        },
    }
