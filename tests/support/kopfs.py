"""Runs Kopf itself."""

import contextlib
import os
import subprocess
import sys

from trimtab.testing import processes

BASELINE = "kopf.zalando.org/last-handled-configuration"
KOPF_FINALIZER = "kopf.zalando.org/KopfFinalizerMarker"


@contextlib.contextmanager
def real_kopf(lab, code, flags=("--standalone",)):
    environment = os.environ | lab.environment(lab.cluster.control_plane.kubeconfig)
    command = [sys.executable, "-m", "kopf", "run", *flags, "-n", lab.cluster.namespace]
    process = processes.start(
        [*command, lab.source(code)], env=environment, stdout=subprocess.DEVNULL
    )
    try:
        yield
    finally:
        processes.stop(process, 10)
