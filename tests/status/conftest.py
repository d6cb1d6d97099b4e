import pytest
from support.shop import Shop


class Shops:
    """Objects with the standard status, as kubectl and a watch see them."""

    def __init__(self, lab):
        self.lab, self.cluster = lab, lab.cluster
        lab.install(Shop)

    def run(self, code, *arguments):
        return self.lab.run(code, *arguments, imports="from shop import Shop, ShopStatus")

    def create(self, name="s", **spec):
        return self.lab.create(spec, name, "Shop")

    def wait(self, body, phase, **fields):
        def holds(it):
            status = it["status"]
            is_current = status["observedGeneration"] == it["metadata"]["generation"]
            return is_current and (status | fields | {"phase": phase}) == status

        return self.cluster.wait_for(body, holds)

    def row(self, body):
        """READY and PHASE in `kubectl get`."""
        name = body["metadata"]["name"]
        return self.cluster.kubectl("get", "shops", name, "--no-headers").split()[1:3]

    def passes_kubectl_wait(self, body):
        target = f"shop/{body['metadata']['name']}"
        return self.lab.succeeds("wait", "--for=condition=Ready", target, "--timeout=0")


@pytest.fixture
def shops(lab):
    return Shops(lab)
