"""The webhook server and its certificates."""

import base64
import contextlib
import dataclasses
import http.client
import json
import socket
import ssl
from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

import pytest
from cryptography import x509
from hypothesis import given, settings
from hypothesis import strategies as st
from support.commands import ROOT, trimtab
from support.lab import GROUP, Health, crd, manifest, unique_kind

from trimtab.client.schemas import CRDS
from trimtab.testing.control_plane import spare_url
from trimtab.webhooks.certificates import Material, renewed

DAY = timedelta(days=1)


@contextlib.contextmanager
def connect(config, url=None):
    parts = urlsplit(url or config["url"])
    context = ssl.create_default_context(cadata=base64.b64decode(config["caBundle"]).decode())
    connection = http.client.HTTPSConnection(
        parts.hostname, parts.port, context=context, timeout=30
    )
    with contextlib.closing(connection):
        connection.connect()
        yield connection


def certificate(config, url=None):
    with connect(config, url) as connection:
        return x509.load_der_x509_certificate(connection.sock.getpeercert(binary_form=True))


@settings(max_examples=8)
@given(st.lists(st.integers(0, 29), min_size=40, max_size=40))
def test_renewal_never_needs_a_ca_that_was_not_published_before(days):
    now = datetime(2026, 1, 1, tzinfo=UTC)
    material = renewed(Material(), "127.0.0.1", now, 90 * DAY)
    for step in days:
        now += step * DAY
        before, material = material, renewed(material, "127.0.0.1", now, 90 * DAY)
        assert renewed(material, "127.0.0.1", now, 90 * DAY) == material
        for served in (before, material):
            own = x509.load_pem_x509_certificate(served.certificate)
            for trusted in (before, material):
                authorities = x509.load_pem_x509_certificates(trusted.authorities)
                [signer] = [it for it in authorities if it.subject == own.issuer]
                own.verify_directly_issued_by(signer)
                assert now < own.not_valid_after_utc <= signer.not_valid_after_utc


def secret_with_an_old_ca(operator, lifetime):
    """Its CA is about to get a successor, which a new one would after two lifetimes."""
    material = renewed(Material(), "127.0.0.1", datetime.now(UTC) - 1.7 * lifetime, lifetime)
    names = ("tls.crt", "tls.key", "ca.crt", "ca.key")
    data = dict(zip(names, map(bytes.decode, dataclasses.astuple(material)), strict=True))
    head = manifest("Secret", f"trimtab-{operator}-webhooks", None, "v1", namespace="default")
    return head | {"type": "kubernetes.io/tls", "stringData": data}


def test_replicas_share_a_certificate_and_renew_it_and_its_ca_with_no_failed_request(fleets, lab):
    seconds = 10  # Renewal begins with half of this left. A busy machine needs that much.

    def short_lived():
        from trimtab.webhooks import certificate_sources

        certificate_sources.LIFETIME = timedelta(seconds=seconds)

    name, urls = f"op-{fleets.kind.lower()}", [spare_url(), spare_url()]
    lab.cluster.apply(secret_with_an_old_ca(name, timedelta(seconds=seconds)))
    for url in urls:
        fleets.run(short_lived, "--name", name, "--webhook-url", url)
    fleets.create()
    lab.cluster.wait_until(
        lambda: len({certificate(fleets.client_config(), it) for it in urls}) == 1
    )

    issuers, serials = set(), set()

    def has_rotated():
        # A JSON patch, because the client does not repeat one that fails.
        edit = [{"op": "add", "path": "/spec/legacy", "value": str(datetime.now(UTC))}]
        fleets.client.patch(fleets.at("v1"), "f", edit)
        config = fleets.client_config()
        for served in (certificate(config, it) for it in urls):
            issuers.add(served.issuer)
            serials.add(served.serial_number)
        return len(issuers) > 1 and len(serials) > 2

    lab.cluster.wait_until(has_rotated, timeout=90)
    assert "PRIVATE" not in lab.operator.log


def test_mounted_files_are_used_and_reloaded(fleets, lab, tmp_path):
    def mount():
        material = renewed(Material(), "127.0.0.1", datetime.now(UTC), DAY)
        files = {
            "tls.key": material.key,
            "tls.crt": material.certificate,
            "ca.crt": material.authorities,
        }
        for name, pem in files.items():
            (tmp_path / name).write_bytes(pem.replace(b"\n", b"\r\n"))
        return x509.load_pem_x509_certificate(material.certificate)

    first = mount()
    fleets.run("", "--webhook-cert-dir", tmp_path)
    assert certificate(fleets.client_config()) == first
    second = mount()
    lab.cluster.wait_until(lambda: certificate(fleets.client_config()) == second)
    fleets.create()
    assert not [it for it in lab.relay.requests if "secrets" in it.path]


def test_it_answers_while_the_loop_is_blocked_and_refuses_what_is_no_review(fleets, lab):
    health = Health()
    fleets.run(
        """
        @on.create(V2, when=lambda name: name == "blocker")
        async def block():
            note("blocking")
            while not is_open("end"):
                time.sleep(0.02)
        """,
        *health.flag,
    )
    assert health.get("/readyz") == (200, {})
    fleets.create("blocker")
    lab.wait_notes("blocking")
    fleets.create()
    assert fleets.client.get(fleets.at("v1"), "f")["spec"]["image"] == "app:1"
    lab.open("end")

    config = fleets.client_config()
    path = urlsplit(config["url"]).path
    for target, body, headers, code in (
        (path, b"", {"Content-Length": str(2**30)}, 413),
        # F39: decoded, this would take gigabytes.
        (path, b'{"request":{"objects":[' + b"[]," * 10 * 2**20 + b"[]]}}", {}, 413),
        (path, b'{"text":"' + b"[]," * 2**20 + b'"}', {}, 200),
        (path, b"nonsense", {}, 400),
        (path, b"[" * 100_000, {}, 400),
        ("/other", b"{}", {}, 404),
        (path, b"{}", {}, 200),
    ):
        with connect(config) as connection:
            connection.request("POST", target, body, headers)
            response = connection.getresponse()
            assert response.status == code
            answer = response.read()
    assert json.loads(answer)["response"]["result"]["status"] == "Failure"

    fleets.client.patch(CRDS, fleets.name, [{"op": "remove", "path": "/spec/conversion"}])
    lab.cluster.wait_for(
        fleets.crd(), lambda it: it["spec"]["conversion"]["webhook"]["clientConfig"] == config
    )
    assert "Traceback" not in lab.operator.log


def test_it_serves_and_is_ready_before_startup_handlers_and_watches(fleets, lab):
    fleets.run(storage="v1")
    fleets.create()
    lab.operator.stop()
    health = Health()
    code = """
        @on.startup()
        async def migrate(client):
            note("read", count=len(await client.list(V2, all_namespaces=True)))
            await opened("end")

        @on.create(V2)
        def created(obj):
            note("created", tag=obj.spec.tag)
    """
    fleets.run(code, *health.flag, wait=False)
    lab.wait_notes("read", count=1)
    assert health.get("/readyz") == (200, {"down": {"operator": "starting"}})
    lab.open("end")
    lab.wait_notes("created", tag="1")


def test_a_standby_converts_at_once_and_handles_once_it_has_the_lease(fleets, lab):
    fleets.run(storage="v1")
    fleets.create()
    lab.operator.stop()
    marks = {"leases.trimtab/format": "1", "leases.trimtab/shards": "1"}
    lease = {
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {
            "name": "trimtab.standby.shard-0",
            "namespace": "default",
            "annotations": marks,
        },
        "spec": {"holderIdentity": "another", "leaseDurationSeconds": 600},
    }
    lab.cluster.apply(lease)
    code = "on.create(V2)(lambda obj: note('created', tag=obj.spec.tag))"
    fleets.run(code, "--name", "standby", "--leader-elect", storage="v1")
    assert fleets.client.get(fleets.at("v2"), "f")["spec"]["tag"] == "1"
    lab.wait_idle()
    assert lab.notes() == []
    lab.cluster.apply(lease | {"spec": {"holderIdentity": ""}})
    lab.wait_notes("created", tag="1")


def test_an_untyped_converter_wires_a_hand_written_crd_and_a_restart_writes_nothing(lab):
    kind = unique_kind()
    lab.cluster.apply(crd(kind, versions=("v1", "v2")))
    code = f"""
        @on.convert("{GROUP}", "{kind.lower()}s")
        def convert(body, desired_version):
            return body | {{"spec": {{"at": desired_version}}}}
    """
    lab.run(code, "--webhook-url", spare_url())
    lab.cluster.wait_until(
        lambda: (
            lab.cluster.client.apply(manifest(kind, "a", {}, f"{GROUP}/v2"))["spec"] == {"at": "v2"}
        )
    )
    writes = len(lab.relay.writes())
    lab.restart()
    assert len(lab.relay.writes()) == writes


def test_in_a_pod_it_uses_a_service(fleets, lab):
    port = urlsplit(spare_url()).port
    lab.environment = lambda _=None, own=lab.environment: (
        own()
        | {
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "_TRIMTAB_WEBHOOK_URL": "",
        }
    )
    fleets.run("", "--name", "shop", "--webhook-listen", f"127.0.0.1:{port}")
    config = fleets.client_config()
    service = {"namespace": "default", "name": "trimtab-shop-webhooks", "port": 443}
    assert config["service"] == service | {"path": f"/convert/{fleets.name}"}
    context = ssl.create_default_context(cadata=base64.b64decode(config["caBundle"]).decode())
    with socket.create_connection(("127.0.0.1", port)) as plain:
        context.wrap_socket(plain, server_hostname="trimtab-shop-webhooks.default.svc").close()
    fleets.client.delete(CRDS, fleets.name)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ((), "add --webhook-url"),
        (("--webhook-url", "http://127.0.0.1:1"), "takes a URL like"),
        (("--webhook-service", "a/b/c"), "[NAMESPACE/]NAME[:PORT]"),
        (("--webhook-url", "https://127.0.0.1:1", "--webhook-cert-dir", ROOT), "tls.crt"),
    ],
)
def test_a_wrong_address_is_explained(lab, flags, expected):
    source = ROOT / "examples/changing-versions/main.py"
    code, output = trimtab(
        "run", source, *flags, env=lab.environment() | {"KUBERNETES_SERVICE_HOST": ""}
    )
    assert code == 1
    assert expected in output
