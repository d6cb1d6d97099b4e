"""Small manifests of pods and of what runs them."""


def container(image, name="main", **fields):
    return {"name": name, "image": image, **fields}


def pod(name, image="shop:1", labels=None, **spec):
    metadata = {"name": name, "labels": labels or {}}
    spec = {"containers": [container(image)]} | spec
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def workload(kind, name, image="shop:1", pod_spec=None, **spec):
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": pod(name, image, **pod_spec or {})["spec"]}
    spec = {"selector": {"matchLabels": labels}, "template": template} | spec
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def job(name, image, policy="Never", **spec):
    spec["template"] = {"spec": pod(name, image, restartPolicy=policy)["spec"]}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}


def claim(name, size="1Gi", **spec):
    spec |= {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}
    kind = "PersistentVolumeClaim"
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def condition(body, name):
    return {it["type"]: it for it in body["status"]["conditions"]}[name]


def waiting(body, key="containerStatuses"):
    """Why the pod's first container waits."""
    return body["status"][key][0]["state"]["waiting"]
