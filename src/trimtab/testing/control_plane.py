"""A private etcd and kube-apiserver on loopback."""

import contextlib
import functools
import http.client
import json
import os
import random
import re
import secrets
import socket
import ssl
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Final, Self

from trimtab.testing import processes
from trimtab.testing.binaries import ControlPlaneError, find_binaries, launch, log_tail
from trimtab.testing.controller_manager import ControllerManager
from trimtab.testing.nodes.facade import Nodes, restoring_rules, simulated_nodes

_HOST: Final = "127.0.0.1"
_START_TIMEOUT: Final = 90.0
_ATTEMPTS: Final = 4


class ControlPlane:
    """A real etcd and kube-apiserver on loopback. Use it as a context manager.

    `apiserver_args` are more flags for the server. Owned objects outlive their owners unless
    `garbage_collector=True`. Pods are stored and stay pending, unless `nodes=True` adds simulated
    nodes, Kubernetes' workload controllers and the garbage collector. No container ever runs.
    """

    def __init__(
        self,
        *,
        garbage_collector: bool = False,
        nodes: bool = False,
        apiserver_args: Sequence[str] = (),
    ) -> None:
        self._wants_collector = garbage_collector
        self._wants_nodes = nodes
        self._apiserver_args = apiserver_args
        self._collector: ControllerManager | None = None
        # Whether the collector was asked for, rather than started along with the nodes.
        self._keeps_collector = False
        self._nodes: Nodes | None = None
        self._own_nodes = contextlib.ExitStack()
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._folder: Path | None = None
        self.token = secrets.token_hex(16)
        self.url = self.etcd_url = ""

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def kubeconfig(self) -> Path:
        """The path of an administrator's kubeconfig, while it runs."""
        return self._path("kubeconfig")

    @property
    def kubectl(self) -> Path:
        """The path of the kubectl that comes with it, once it has started."""
        return self._binaries / "kubectl"

    @property
    def certificate_authority(self) -> Path:
        """The path of the certificate by which to verify the server, while it runs."""
        return self._path("apiserver.crt")

    @property
    def nodes(self) -> Nodes:
        """Its simulated nodes, while they run. Raises TrimtabError if it has none."""
        if self._nodes is None:
            raise ControlPlaneError("No nodes are running. Start a ControlPlane(nodes=True).")
        return self._nodes

    def start(self) -> None:
        """Start it, and wait until it answers. The first use may download the programs."""
        self._binaries = find_binaries()
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                return self._start()
            except BaseException as error:
                self.stop()
                # Another process may take a port between our look and the server's bind.
                if attempt == _ATTEMPTS or "address already in use" not in str(error):
                    raise
        return None

    def stop(self) -> None:
        """End its processes, and delete all its data."""
        try:
            self._own_nodes.close()
        finally:
            if self._collector is not None:
                self._collector.stop()
            self._collector, self._keeps_collector = None, False
            while self._processes:  # Nothing in them is worth an orderly exit.
                processes.stop(self._processes.popitem()[1])
            if self._folder is not None:
                processes.remove_folder(self._folder)
                self._folder = None

    def start_garbage_collector(self) -> None:
        """Also empties deleted namespaces. Install CRDs first: a later one takes it 40 s to see."""
        self._garbage_collector().start("The garbage collector")
        self._keeps_collector = True

    def restart_apiserver(self) -> None:
        """Kill it and start it again, on the same port and with the same data."""
        processes.stop(self._processes.pop("kube-apiserver"))
        self._start_apiserver()

    def _start(self) -> None:
        self._folder = processes.make_folder()
        self.etcd_url, peer_url = (f"http://{_HOST}:{free_port()}" for _ in range(2))
        self._port = free_port()
        self.url = f"https://{_HOST}:{self._port}"
        self._launch(
            "etcd",
            f"--data-dir={self._path('etcd')}",
            f"--listen-client-urls={self.etcd_url}",
            f"--advertise-client-urls={self.etcd_url}",
            f"--listen-peer-urls={peer_url}",
            f"--initial-advertise-peer-urls={peer_url}",
            f"--initial-cluster=default={peer_url}",
            "--heartbeat-interval=100",
            "--election-timeout=500",
        )
        self._path("tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        self._path("accounts.key").write_bytes(_signing_key())
        self._start_apiserver()
        cluster = {"server": self.url, "certificate-authority": str(self.certificate_authority)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "trimtab", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": self.token}}],
            "contexts": [{"name": "trimtab", "context": {"cluster": "trimtab", "user": "admin"}}],
            "current-context": "trimtab",
        }
        self.kubeconfig.touch(0o600)
        self.kubeconfig.write_text(json.dumps(config, indent=2))
        if self._wants_collector:
            self.start_garbage_collector()
        if self._wants_nodes:
            self._own_nodes.enter_context(running_nodes(self))

    def _garbage_collector(self) -> ControllerManager:
        kubeconfig, controllers = self.kubeconfig, ("garbagecollector", "namespace")
        self._collector = self._collector or ControllerManager(
            self._binaries, kubeconfig, controllers
        )
        return self._collector

    @contextlib.contextmanager
    def _running_nodes(self, garbage_collector: bool) -> Iterator[Nodes]:
        if self._nodes is not None:
            with restoring_rules(self._nodes) as nodes:
                yield nodes
            return
        collector = self._garbage_collector()
        # The collector would take 40 s to notice a new CRD, but it finds them all as it starts.
        with simulated_nodes(
            self._binaries, self.kubeconfig, collector.restart_if_running
        ) as nodes:
            self._nodes = nodes
            try:
                if garbage_collector:
                    collector.start("The garbage collector")
                yield nodes
            finally:
                self._nodes = None
                if not self._keeps_collector:
                    collector.stop()

    def _start_apiserver(self) -> None:
        self._launch(
            "kube-apiserver",
            f"--etcd-servers={self.etcd_url}",
            f"--cert-dir={self._folder}",
            f"--secure-port={self._port}",
            f"--bind-address={_HOST}",
            f"--advertise-address={_HOST}",
            "--endpoint-reconciler-type=none",
            f"--token-auth-file={self._path('tokens.csv')}",
            "--authorization-mode=RBAC",
            "--service-cluster-ip-range=10.0.0.0/16",
            f"--service-account-key-file={self._path('accounts.key')}",
            f"--service-account-signing-key-file={self._path('accounts.key')}",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--disable-admission-plugins=ServiceAccount",
            # No simulated node has such an address, so `kubectl logs` fails at once instead of
            # having the server dial a kubelet that does not exist.
            "--kubelet-preferred-address-types=InternalDNS",
            *(["--insecure-port=0"] if _opens_plain_port(self._binaries) else []),
            *self._apiserver_args,
        )
        deadline = time.monotonic() + _START_TIMEOUT
        while not (self._answers("/readyz") and self._answers("/api/v1/namespaces/default")):
            for name, process in self._processes.items():
                if process.poll() is not None:
                    raise ControlPlaneError(f"{name} exited at its start:\n{self._log_tail(name)}")
            if time.monotonic() > deadline:
                tail = self._log_tail("kube-apiserver")
                raise ControlPlaneError(
                    f"kube-apiserver was not ready in {_START_TIMEOUT:g} s:\n{tail}"
                )
            time.sleep(0.1)

    def _answers(self, path: str) -> bool:
        try:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.load_verify_locations(self.certificate_authority)
            connection = http.client.HTTPSConnection(_HOST, self._port, timeout=2, context=context)
            with contextlib.closing(connection):
                connection.request("GET", path, headers={"Authorization": f"Bearer {self.token}"})
                return connection.getresponse().status == 200
        except (OSError, http.client.HTTPException):
            return False

    def _launch(self, name: str, *args: str) -> None:
        self._processes[name] = launch(self._binaries / name, args, self._path(f"{name}.log"))

    def _log_tail(self, name: str) -> str:
        return log_tail(self._path(f"{name}.log"))

    def _path(self, name: str) -> Path:
        if self._folder is None:
            raise ControlPlaneError("The control plane is not running. Call start() first.")
        return self._folder / name


def running_nodes(
    plane: ControlPlane, *, garbage_collector: bool = True
) -> contextlib.AbstractContextManager[Nodes]:
    """Nodes for a while. If the plane has some already, only the rules set meanwhile are undone."""
    return plane._running_nodes(garbage_collector)  # noqa: SLF001


@functools.cache
def _opens_plain_port(binaries: Path) -> bool:
    """Before 1.20, a server also answers on port 8080, to anyone."""
    if not os.environ.get("KUBEBUILDER_ASSETS"):
        return False
    asked = subprocess.run([binaries / "kube-apiserver", "--version"], capture_output=True)
    return re.search(rb"v1\.1?\d\.", asked.stdout) is not None


def free_port() -> int:
    """One below the range that the system gives to outgoing connections."""
    while True:
        port = random.SystemRandom().randrange(15000, 32000)
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind((_HOST, port))
            return port


def spare_url() -> str:
    """One at which an operator's webhooks can listen."""
    return f"https://{_HOST}:{free_port()}"


def _signing_key() -> bytes:
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    return ec.generate_private_key(ec.SECP256R1()).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
