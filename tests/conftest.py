import pytest
from hypothesis import HealthCheck, settings
from support import forks
from support.lab import Lab
from support.relay import Relay

from trimtab.testing import processes

pytest_plugins = ["pytester"]
pytest.register_assert_rewrite("chaos.arena")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=200,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _fork_commands(request, monkeypatch):
    if not request.node.get_closest_marker("fresh_interpreter"):
        monkeypatch.setattr(processes, "start", forks.start)


@pytest.fixture
def relay(control_plane, tmp_path):
    with Relay(control_plane, tmp_path) as relay:
        yield relay


@pytest.fixture
def lab(relay, cluster, tmp_path):
    return Lab(cluster, relay, tmp_path)
