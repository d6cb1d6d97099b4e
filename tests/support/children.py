"""A child for the reconcilers under test to ensure."""


def config_map(name, namespace=None, **data):
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}
