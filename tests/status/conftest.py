import re

import pytest
from support.shop import Shop

from trimtab import TrimtabError


class Shops:
    """Objects with the standard status, as kubectl and a watch see them."""

    def __init__(self, lab):
        self.lab, self.cluster = lab, lab.cluster
        lab.install(Shop)

    def create(self, name="s", **spec):
        return self.lab.create(spec, name, "Shop")

    def wait(self, body, phase, **fields):
        def holds(it):
            status = it["status"]
            is_current = status["observedGeneration"] == it["metadata"]["generation"]
            return is_current and (status | fields | {"phase": phase}) == status

        return self.cluster.wait_for(body, holds)

    def rows(self):
        """READY and PHASE in `kubectl get`, by name."""
        rows = map(str.split, self.cluster.kubectl("get", "shops", "--no-headers").splitlines())
        return {it[0]: tuple(it[1:3]) for it in rows}

    def failing_kubectl_wait(self):
        """The names of those for which `kubectl wait` would go on waiting."""
        try:
            self.cluster.kubectl("wait", "--for=condition=Ready", "shops", "--all", "--timeout=0")
        except TrimtabError as error:
            return set(re.findall(r"shops/(\w+)", str(error)))
        return set()


@pytest.fixture
def shops(lab):
    return Shops(lab)
