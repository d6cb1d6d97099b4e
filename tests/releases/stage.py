"""A control plane of its own, whose objects can be saved and put back as etcd holds them.

States, digests and children's marks are bound to UIDs, and the API server gives a new one to each
object that is created through it. Going straight to etcd keeps the UIDs, and with them the
generations, `managedFields` and deletion times.
"""

import base64
import contextlib
import http.client
import json
from pathlib import Path
from urllib.parse import urlsplit

from support.lab import Health, Lab
from support.relay import Relay

from trimtab.testing import Cluster, ControlPlane

HERE = Path(__file__).parent
RELEASES = sorted(it for it in HERE.glob("v*") if (it / "scenario.py").exists())
# Only keys with this in them are saved. The scenarios' namespaces and API group start with it.
PREFIX = "released"


class Stage(Lab):
    def __init__(self, cluster, relay, folder, release):
        super().__init__(cluster, relay, folder)
        self.release = release
        self.health = Health()

    def start(self, program, *flags, **variables):
        """Run one of the release's programs, on whichever Trimtab is installed."""
        env = self.environment() | variables
        return self.cluster.run_operator(self.release / program, *flags, env=env)

    def save(self):
        """Less the events, and the webhooks' Secret, which holds private keys and expires."""
        everything = self._ask_etcd("range", key="/registry/", range_end="/registry0")["kvs"]
        values = {base64.b64decode(it["key"]).decode(): it["value"] for it in everything}
        return {
            key: base64.b64decode(value).decode()
            for key, value in values.items()
            if f".{PREFIX}" in key or f"/{PREFIX}" in key
            if not key.startswith(("/registry/events/", "/registry/apiregistration"))
            if not key.endswith("-webhooks")
        }

    def restore(self, saved):
        for key, value in saved.items():
            self._ask_etcd("put", key=key, value=value)

    def served(self):
        """The part of the public surface that only a running operator shows."""
        facts = {f"GET {it}": self.health.get(it)[0] for it in ("/healthz", "/readyz")}
        for sample in self.health.samples():
            is_ours = not sample.name.startswith(("process_", "python_"))
            if is_ours and not sample.name.endswith("_created"):
                facts[f"GET /metrics has {sample.name}"] = " ".join(sorted(sample.labels))
        for call in self.notes("kwargs"):
            facts |= {f"**kwargs of {call['of']} has {name}": True for name in call["names"]}
        return facts

    def _ask_etcd(self, verb, **fields):
        body = {name: base64.b64encode(it.encode()).decode() for name, it in fields.items()}
        address = urlsplit(self.cluster.control_plane.etcd_url).netloc
        with contextlib.closing(http.client.HTTPConnection(address, timeout=30)) as connection:
            connection.request("POST", f"/v3/kv/{verb}", json.dumps(body))
            reply = connection.getresponse()
            assert reply.status == 200, reply.read()
            return json.load(reply)


@contextlib.contextmanager
def open_stage(release, folder):
    # Built-in kinds are stored as protobuf otherwise, which no one could review.
    with (
        ControlPlane(apiserver_args=["--storage-media-type=application/json"]) as plane,
        Relay(plane, folder) as relay,
        Cluster(plane, PREFIX) as cluster,
    ):
        yield Stage(cluster, relay, folder, release)
