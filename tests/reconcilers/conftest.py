import textwrap

import pytest
from support.lab import manifest

HELPERS = """
trimtab.standard_status(*WIDGETS)

def config(name, namespace=None, **data):
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}
"""
# It ensures the manifests in `spec.children`, and does what the rest of the spec says.
OBEDIENT = """
@on.reconcile(*WIDGETS, owns={owns})
async def converge(name, spec, children, report):
    note("converge", name=name)
    for child in spec.get("children", ()):
        await children.ensure(child, **child.pop("options", {{}}))
    if spec.get("fail"):
        raise trimtab.TemporaryError("not now", delay=600)
    if spec.get("wait"):
        report("waiting", ready=False)
"""


class Parents:
    def __init__(self, lab):
        self.lab, self.cluster = lab, lab.cluster

    def run(self, code, *arguments, **options):
        return self.lab.run(HELPERS + textwrap.dedent(code), *arguments, **options)

    def obey(self, *owns, arguments=()):
        return self.run(OBEDIENT.format(owns=list(owns or ["configmaps"])), *arguments)

    def create(self, *children, name="w", **spec):
        return self.lab.create({"children": children, **spec}, name)

    def wait(self, body, phase="Reconciling", text=""):
        def holds(it):
            status = it["status"]
            is_current = status["observedGeneration"] == it["metadata"]["generation"]
            return is_current and status["phase"] == phase and text in status.get("message", "")

        return self.cluster.wait_for(body, holds)

    def names(self, kind="configmaps"):
        return sorted(it["metadata"]["name"] for it in self.cluster.client.list(kind))

    @staticmethod
    def config(name, data=None, **options):
        return manifest("ConfigMap", name, None, "v1") | {
            "data": data or {"a": "1"},
            "options": options,
        }


@pytest.fixture
def parents(lab):
    return Parents(lab)
