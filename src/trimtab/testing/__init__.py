"""Tests operators against a real API server. Installing Trimtab gives pytest the fixtures."""

from typing import TYPE_CHECKING, Any

from trimtab.testing.cluster import Cluster, WaitTimeoutError
from trimtab.testing.control_plane import ControlPlane
from trimtab.testing.converters import ConverterCheckError, check_converters
from trimtab.testing.nodes.facade import Nodes
from trimtab.testing.operators import OperatorProcess, RunOperator

if TYPE_CHECKING:
    from trimtab.cli.kopf_runner import KopfRunner
else:

    def __getattr__(name: str) -> Any:
        """It runs the commands, which use this package, so it is imported at first use."""
        if name != "KopfRunner":
            raise AttributeError(f"module 'trimtab.testing' has no attribute {name!r}")
        from trimtab.cli.kopf_runner import KopfRunner

        return KopfRunner


__all__ = [
    "Cluster",
    "ControlPlane",
    "ConverterCheckError",
    "KopfRunner",
    "Nodes",
    "OperatorProcess",
    "RunOperator",
    "WaitTimeoutError",
    "check_converters",
]
