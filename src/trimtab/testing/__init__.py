"""Tests operators against a real API server. Installing Trimtab gives pytest the fixtures."""

from trimtab.testing.cluster import Cluster, WaitTimeoutError
from trimtab.testing.control_plane import ControlPlane
from trimtab.testing.converters import ConverterCheckError, check_converters
from trimtab.testing.operators import OperatorProcess, RunOperator

__all__ = [
    "Cluster",
    "ControlPlane",
    "ConverterCheckError",
    "OperatorProcess",
    "RunOperator",
    "WaitTimeoutError",
    "check_converters",
]
