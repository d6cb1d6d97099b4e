"""A kube-controller-manager that runs some of Kubernetes' controllers against a control plane."""

import os
import subprocess
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Final

from trimtab.testing import processes
from trimtab.testing.binaries import ControlPlaneError, launch, log_tail

PROGRAM: Final = "kube-controller-manager"


class NoControllerManagerError(ControlPlaneError):
    """The folder of programs has none, as is usual for one from `setup-envtest`."""


class ControllerManager:
    """Any thread may start and stop it. Its log is beside the kubeconfig."""

    def __init__(
        self,
        binaries: Path,
        kubeconfig: Path,
        controllers: Sequence[str],
        flags: Sequence[str] = (),
    ) -> None:
        self._program = binaries / PROGRAM
        self._log = kubeconfig.with_name(f"{PROGRAM}-{controllers[0]}.log")
        self._flags = (
            f"--kubeconfig={kubeconfig}",
            f"--controllers={','.join(controllers)}",
            "--leader-elect=false",
            "--secure-port=0",
            # The default of 20 requests a second is meant to protect a server that others share.
            "--kube-api-qps=1000",
            "--kube-api-burst=1000",
            *flags,
        )
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.RLock()

    def start(self, purpose: str) -> None:
        """Start it, unless it runs. `purpose` begins the error if there is no such program."""
        if not os.access(self._program, os.X_OK):
            raise NoControllerManagerError(f"{purpose} needs {PROGRAM} in {self._program.parent}.")
        with self._lock:
            self._process = self._process or launch(self._program, self._flags, self._log)

    def stop(self) -> None:
        with self._lock:
            if self._process is not None:
                processes.stop(self._process)
                self._process = None

    def restart_if_running(self) -> None:
        with self._lock:
            if self._process is not None:
                self.stop()
                self._process = launch(self._program, self._flags, self._log)

    def check(self) -> None:
        """Raise ControlPlaneError if it has exited by itself."""
        with self._lock:
            if self._process is not None and self._process.poll() is not None:
                raise ControlPlaneError(f"{PROGRAM} exited:\n{log_tail(self._log)}")
