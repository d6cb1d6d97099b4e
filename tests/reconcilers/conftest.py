import pytest
from support.lab import manifest
from support.probe import WIDGETS, note

import trimtab
from trimtab import on


def standard_status():
    trimtab.standard_status(*WIDGETS)


def obedient(owns):
    """It ensures the manifests in `spec.children`, and does what the rest of the spec says."""

    def handlers():
        @on.reconcile(*WIDGETS, owns=owns)
        async def converge(name, spec, children, report):
            note("converge", name=name)
            for child in spec.get("children", ()):
                await children.ensure(child, **child.pop("options", {}))
            if spec.get("fail"):
                raise trimtab.TemporaryError("not now", delay=600)
            if spec.get("wait"):
                report("waiting", ready=False)

    return handlers


class Parents:
    def __init__(self, lab):
        self.lab, self.cluster = lab, lab.cluster

    def run(self, handlers, *arguments, **options):
        functions = handlers if isinstance(handlers, list) else [handlers]
        return self.lab.run([standard_status, *functions], *arguments, **options)

    def obey(self, *owns, arguments=()):
        return self.run(obedient(list(owns or ["configmaps"])), *arguments)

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
