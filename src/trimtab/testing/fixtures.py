"""The pytest plugin."""

import secrets
from collections.abc import Iterator

import pytest

from trimtab.testing.cluster import Cluster
from trimtab.testing.control_plane import ControlPlane, running_nodes
from trimtab.testing.nodes.facade import Nodes
from trimtab.testing.operators import RunOperator


@pytest.fixture(scope="session")
def control_plane() -> Iterator[ControlPlane]:
    """A real etcd and kube-apiserver, shared by all tests."""
    with ControlPlane() as plane:
        yield plane


@pytest.fixture
def cluster(control_plane: ControlPlane) -> Iterator[Cluster]:
    """The shared control plane, with a fresh namespace as the default."""
    with Cluster(control_plane, f"test-{secrets.token_hex(5)}") as cluster:
        cluster.apply(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": cluster.namespace}}
        )
        yield cluster


@pytest.fixture
def namespace(cluster: Cluster) -> str:
    """The name of this test's namespace."""
    return cluster.namespace


@pytest.fixture
def nodes(cluster: Cluster) -> Iterator[Nodes]:
    """Simulated nodes for this test, on which pods become ready though no container runs."""
    with running_nodes(cluster.control_plane) as nodes:
        yield nodes


@pytest.fixture
def run_operator(cluster: Cluster) -> RunOperator:
    """Starts `trimtab run` with the given arguments. It is stopped when the test ends."""
    return cluster.run_operator
