import contextlib
import textwrap

import pytest
from support.lab import Health
from support.relay import Relay

WORKING = "import os\nfrom spans import working\n"
QUICK = """
@on.startup()
def quick(settings):
    election = settings.election
    election.lease_duration, election.renew_deadline, election.retry_period = 5, 3, 0.4
"""


class Replicas:
    """Each has its own relay and health port. Their Leases are in the test's namespace."""

    def __init__(self, lab, stack):
        self.lab, self._stack = lab, stack

    def start(self, code, *flags, quick=True, rule=None):
        lab, health = self.lab, Health()
        folder = lab.folder / health.flag[1].split(":")[2].split("/")[0]
        folder.mkdir()
        relay = self._stack.enter_context(Relay(lab.cluster.control_plane, folder))
        relay.rule = rule
        where = f"on.startup()(lambda settings: setattr(settings.election, 'namespace', {lab.cluster.namespace!r}))\n"
        code = WORKING + where + QUICK * quick + textwrap.dedent(code)
        replica = lab.run(code, *flags, *health.flag, kubeconfig=relay.kubeconfig)
        self._stack.callback(replica.kill)
        replica.relay, replica.health = relay, health
        return replica

    def wait_held(self, wanted, timeout=30):
        def held():
            return {it: it.health.metric("trimtab_shards_held") for it in wanted}

        self.lab.cluster.wait_until(
            lambda: held() == wanted, "the shards to settle", timeout=timeout
        )

    def leases(self):
        return {it["metadata"]["name"]: it for it in self.lab.cluster.client.list("leases")}


@pytest.fixture
def replicas(lab):
    with contextlib.ExitStack() as stack:
        yield Replicas(lab, stack)
