"""New manifests are applied while the pods of the old ones still run, and then the old again."""

import contextlib
import json
import socket
import threading
import zlib

import pytest
import yaml
from support.commands import trimtab
from support.lab import GROUP, manifest, unique_kind
from support.relay import write_kubeconfig

from trimtab import TrimtabError
from trimtab.kube.yaml.documents import parse_manifests
from trimtab.testing.cluster import skip_creation_delay
from trimtab.testing.control_plane import free_port

CLASSES = """
import trimtab

class SpecV1(trimtab.Model):
    replicas: int = 1

class SpecV2(trimtab.Model):
    size: int = 1

class V2(trimtab.CustomResource, group="test.example", version="v2", kind="KIND", storage=True):
    spec: SpecV2
"""
CONVERTERS = """
class V1(trimtab.CustomResource, group="test.example", version="v1", kind="KIND"):
    spec: SpecV1

@trimtab.on.convert
def up(old: V1) -> V2:
    return V2(spec=SpecV2(size=old.spec.replicas))

@trimtab.on.convert
def down(new: V2) -> V1:
    return V1(spec=SpecV1(replicas=new.spec.size))
"""
HOOKS = """
@trimtab.on.validate(V2, operations=OPERATIONS)
def check(spec):
    if spec["size"] > 9:
        raise trimtab.AdmissionError("too large")

@trimtab.on.validate("podtemplates", operations=OPERATIONS, ignore_failures=True)
def built_in(): pass
"""
OLD = CLASSES + CONVERTERS + HOOKS.replace("OPERATIONS", "['CREATE']")
NEW = CLASSES + HOOKS.replace("OPERATIONS", "['CREATE', 'UPDATE']")
# Or each wait for a pod's next look would take five seconds.
QUICK = "\nimport trimtab.webhooks.service\ntrimtab.webhooks.service._OTHERWISE *= 0.05\n"
# Reading the server's OpenAPI documents would be most of kubectl's work.
WITHOUT_SCHEMAS = ("--validate=false", "--openapi-patch=false")


class Rollouts:
    """There are no nodes, so this stands in for the kubelet and for the Service's proxy."""

    def __init__(self, lab):
        self.lab, self.cluster, self.flags, self.kind = lab, lab.cluster, (), unique_kind()
        self.name, self.namespace = self.kind.lower(), lab.cluster.namespace
        self.crd = manifest(
            "CustomResourceDefinition", f"{self.name}s.{GROUP}", None, "apiextensions.k8s.io/v1"
        )
        self.configuration = manifest(
            "ValidatingWebhookConfiguration",
            f"{self.name}.{self.namespace}.trimtab",
            None,
            "admissionregistration.k8s.io/v1",
        )
        self._proxy, self._pods, self._printed = socket.create_server(("127.0.0.1", 0)), {}, {}
        self._port = self._proxy.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        for pod in self._pods:
            pod.stop()
        self._proxy.shutdown(socket.SHUT_RDWR)
        self._proxy.close()
        for body in filter(self.cluster.get, (self.configuration, self.crd)):
            self.cluster.delete(body)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(
                    target=self._pass_on, args=self._proxy.accept(), daemon=True
                ).start()

    def _pass_on(self, near, _):
        def pump(source, sink):
            with contextlib.suppress(OSError):
                while data := source.recv(65536):
                    sink.sendall(data)
                sink.shutdown(socket.SHUT_RDWR)

        ports = [port for pod, port in list(self._pods.items()) if pod.exit_code is None]
        with near, contextlib.suppress(OSError, IndexError), socket.socket() as far:
            far.connect(("127.0.0.1", ports[-1]))
            threading.Thread(target=pump, args=(far, near), daemon=True).start()
            pump(near, far)

    def file(self, source):
        path = self.lab.folder / f"v{zlib.crc32(source.encode())}.py"
        path.write_text(source.replace("KIND", self.kind))
        return path

    def printed(self, source):
        if source not in self._printed:
            place = ("--name", self.name, "-n", self.namespace, "--namespaced")
            code, text = trimtab("manifests", self.file(source), "--image", "i", *place)
            assert code == 0, text
            self._printed[source] = text
        return self._printed[source]

    def apply(self, text):
        bodies = parse_manifests(text.replace("port: 443", f"port: {self._port}").encode(), "text")
        for service in (it for it in bodies if it["kind"] == "Service"):
            service["spec"] = {"type": "ExternalName", "externalName": "localhost"}
        listing = json.dumps({"apiVersion": "v1", "kind": "List", "items": bodies})
        self.cluster.kubectl("apply", *self.flags, *WITHOUT_SCHEMAS, "-f-", input=listing)

    def start(self, source):
        """It is an admin, so it is not held back by the rights that new manifests take away."""
        plane, port = self.cluster.control_plane, free_port()
        server, path = {"server": self.lab.relay.url}, self.lab.folder / f"{port}.kubeconfig"
        config = write_kubeconfig(path, server, {"token": plane.token}, self.namespace)
        service = f"trimtab-{self.name}-webhooks:{self._port}"
        pod = self.cluster.run_operator(
            *(self.file(source), "--name", self.name, "--webhook-service", service),
            *("--webhook-listen", f"127.0.0.1:{port}"),
            env={"KUBECONFIG": str(config)},
        )
        self._pods[pod] = port
        return pod

    def let_pods_look(self):
        """Until every pod has had the chance to undo what was applied."""

        def looks():
            return sum(
                "/validatingwebhookconfigurations/" in it.path for it in self.lab.relay.requests
            )

        goal = looks() + 3 * sum(it.exit_code is None for it in self._pods)
        self.cluster.wait_until(lambda: looks() >= goal, timeout=60)

    def state(self):
        """How the CRD converts, and each webhook's operations."""
        hooks = self.cluster.get(self.configuration)["webhooks"]
        operations = {it["name"].split(".")[0]: len(it["rules"][0]["operations"]) for it in hooks}
        return self.cluster.get(self.crd)["spec"]["conversion"]["strategy"], operations

    def wait_state(self, strategy, check, built_in):
        wanted = (strategy, {"check": check, "built-in": built_in})
        self.cluster.wait_until(lambda: self.state() == wanted, f"{wanted}")
        self.let_pods_look()
        assert self.state() == wanted

    def write(self, version, **spec):
        """What v2 makes of an object that is created at that version, or why it is refused."""
        body = manifest(self.kind, None, spec, f"{GROUP}/{version}", generateName="x-")
        skip_creation_delay(self.cluster.client, self.crd["metadata"]["name"])
        try:
            name = self.cluster.client.create(body)["metadata"]["name"]
            return self.cluster.client.get((GROUP, "v2", f"{self.name}s"), name)["spec"]["size"]
        except TrimtabError as error:
            return str(error)


@pytest.fixture
def rollouts(lab):
    with contextlib.closing(Rollouts(lab)) as rollouts:
        yield rollouts


def as_released(text):
    """The first release printed no annotations and no disruption budget."""
    bodies = [it for it in yaml.safe_load_all(text) if it["kind"] != "PodDisruptionBudget"]
    for body in bodies:
        body["metadata"].pop("annotations", None)
    return yaml.safe_dump_all(bodies)


@pytest.mark.long
@pytest.mark.parametrize("flags", [(), ("--server-side",)], ids=["client-side", "server-side"])
def test_an_upgrade_and_a_rollback_apply_cleanly_while_pods_of_both_run(rollouts, flags):
    """F47"""
    rollouts.flags = flags
    old, new = (rollouts.printed(it + QUICK) for it in (OLD, NEW))
    rollouts.apply(as_released(old))
    first = rollouts.start(OLD + QUICK)
    rollouts.wait_state("Webhook", 1, 1)

    rollouts.apply(new)
    rollouts.wait_state("None", 2, 1)
    second = rollouts.start(NEW + QUICK)
    rollouts.apply(new)
    rollouts.wait_state("None", 2, 2)

    # Back before the upgrade has ended, so that no new pod of the old version starts.
    rollouts.apply(old)
    rollouts.wait_state("Webhook", 1, 1)
    second.stop()
    rollouts.cluster.wait_until(lambda: rollouts.write("v1", replicas=3) == 3)
    assert "too large" in rollouts.write("v2", size=10)

    # An old pod that starts again may be a rollback, until it leaves.
    rollouts.apply(new)
    third = rollouts.start(NEW + QUICK)
    restarted = rollouts.start(OLD + QUICK)
    rollouts.apply(new)
    restarted.stop()
    first.stop()
    rollouts.wait_state("None", 2, 2)
    rollouts.cluster.wait_until(lambda: "too large" in str(rollouts.write("v2", size=10)))
    assert "Can't" not in first.log + second.log + third.log

    writes = len(rollouts.lab.relay.writes())
    rollouts.apply(new)
    third.stop()
    rollouts.start(NEW + QUICK)
    assert len(rollouts.lab.relay.writes()) == writes


def test_a_dropped_last_webhook_stays_gone_though_an_old_pod_makes_it_anew(rollouts):
    """F47"""
    cluster = rollouts.cluster
    rollouts.apply(rollouts.printed(OLD + QUICK))
    old = rollouts.start(OLD + QUICK)
    rollouts.start(CLASSES + CONVERTERS + QUICK)
    cluster.wait_until(
        lambda: any(
            it.method == "POST" and "webhookconf" in it.path for it in rollouts.lab.relay.writes()
        )
    )
    old.stop()
    cluster.wait_gone(rollouts.configuration)


def test_the_crd_as_printed_with_no_flags_never_stores_a_write_unconverted(rollouts):
    """F48"""
    cluster = rollouts.cluster
    # It never looks by itself, so only a watch can bring the repair.
    source = OLD + QUICK.replace("0.05", "1000")
    code, bare = trimtab("crd", rollouts.file(source))
    assert code == 0
    rollouts.apply(bare)
    cluster.wait_until(lambda: rollouts.write("v2") == 1)
    assert "has-not-started" in str(rollouts.write("v1", replicas=3))

    def converts():
        result = rollouts.write("v1", replicas=3)
        assert result != 1
        return result == 3

    def check_repairs():
        cluster.wait_until(converts)
        for command in (("apply",), ("apply", "--server-side"), ("replace",)):
            cluster.kubectl(*command, "-f-", input=bare)
            cluster.wait_for(rollouts.crd, lambda it: "has-not" not in str(it["spec"]))
            cluster.wait_until(converts)

    at_url = cluster.run_operator(rollouts.file(source))
    check_repairs()
    at_url.stop()
    service = manifest("Service", f"trimtab-{rollouts.name}-webhooks", None, "v1")
    cluster.apply(service | {"spec": {"type": "ExternalName", "externalName": "localhost"}})
    rollouts.start(source)
    check_repairs()
    cluster.patch(rollouts.crd, {"spec": {"conversion": None}})
    cluster.wait_for(rollouts.crd, lambda it: it["spec"]["conversion"]["webhook"])


def test_the_webhooks_of_a_pod_that_crashed_give_way_to_those_that_are_served(rollouts):
    """F47"""
    hasty = "\nimport trimtab.webhooks.configurations as c\nc._ASKS_AFTER, c._WAITS = 0.5, 4\n"
    old, new = (it + QUICK + hasty for it in (OLD, NEW))
    rollouts.apply(rollouts.printed(old))
    first = rollouts.start(old)
    second = rollouts.start(new)
    writes = len(rollouts.lab.relay.writes())
    rollouts.cluster.wait_until(lambda: len(rollouts.lab.relay.writes()) >= writes + 4)
    assert rollouts.state()[1] == {"check": 2, "built-in": 2}
    second.kill()
    rollouts.cluster.wait_until(lambda: rollouts.state()[1] == {"check": 1, "built-in": 1})

    # What was applied for the other version is not ours to undo.
    rollouts.apply(rollouts.printed(new))
    rollouts.start(new).kill()
    rollouts.cluster.wait_until(lambda: "kubectl rollout restart" in first.log)
    assert rollouts.state()[1] == {"check": 2, "built-in": 2}
