"""Kubeconfigs as people have them give the same user that kubectl gets."""

import asyncio
import base64
import json
import os
import shutil
import sys

import pytest
from support.lab import manifest
from support.network import Certificate, tunnel
from support.relay import Relay, refusal, write_kubeconfig

import trimtab
from trimtab.client.auth import kubeconfig as kubeconfigs
from trimtab.client.http.proxies import proxy_from_environment
from trimtab.testing import Cluster, ControlPlane

AUTHORITY = Certificate("clients")
ALICE = Certificate("alice", "system:masters", AUTHORITY)
REVIEW = manifest("SelfSubjectReview", "me", None, "authentication.k8s.io/v1")


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    authority = tmp_path_factory.mktemp("authority") / "ca.pem"
    authority.write_bytes(AUTHORITY.pem)
    with ControlPlane(apiserver_args=[f"--client-ca-file={authority}"]) as plane:
        yield plane


@pytest.fixture
def config(plane, tmp_path):
    """Writes a kubeconfig in a folder that is not the current one, with relative paths."""
    shutil.copy(plane.certificate_authority, tmp_path / "ca.crt")

    def write(user=None, **cluster):
        cluster = {"server": plane.url, "certificate-authority": "ca.crt"} | {
            key.replace("_", "-"): value for key, value in cluster.items()
        }
        return write_kubeconfig(tmp_path / "config", cluster, user or {"token": plane.token})

    return write


def encoded(data):
    return base64.b64encode(data).decode()


async def name_of(client):
    return (await client.create(REVIEW))["status"]["userInfo"]["username"]


async def whoami(path=None):
    settings = trimtab.OperatorSettings()
    settings.networking.error_backoffs = ()
    async with trimtab.Client(path, settings=settings) as client:
        return await name_of(client)


async def both(plane, path):
    """Who we are, which must be who kubectl is."""
    kubectl = await asyncio.create_subprocess_exec(
        *(plane.kubectl, "auth", "whoami", "-o", "jsonpath={.status.userInfo.username}"),
        env=os.environ | {"KUBECONFIG": str(path)},
        stdout=asyncio.subprocess.PIPE,
    )
    theirs = (await kubectl.communicate())[0].decode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBECONFIG", str(path))
        assert await whoami() == theirs
    return theirs


def plugin(folder, code, **options):
    script = folder / "plugin"
    script.write_text(
        f"#!{sys.executable}\nimport json, os, sys\nos.chdir({str(folder)!r})\n{code}\n"
        "print(json.dumps({'apiVersion': 'client.authentication.k8s.io/v1', 'kind': 'ExecCredential', 'status': status}))"
    )
    script.chmod(0o755)
    return {
        "exec": {
            "apiVersion": "client.authentication.k8s.io/v1",
            "command": "./plugin",
            "interactiveMode": "Never",
            **options,
        }
    }


async def test_a_token_a_token_file_and_relative_paths(plane, config, tmp_path):
    assert await both(plane, config()) == "admin"
    (tmp_path / "token").write_text(f"{plane.token}\r\n")
    assert await both(plane, config({"tokenFile": "token"})) == "admin"


async def test_client_certificates_in_files_or_inline(plane, config, tmp_path):
    (tmp_path / "c.pem").write_bytes(ALICE.pem)
    (tmp_path / "k.pem").write_bytes(ALICE.key)
    assert (
        await both(plane, config({"client-certificate": "c.pem", "client-key": "k.pem"})) == "alice"
    )
    inline = {"client-certificate-data": encoded(ALICE.pem), "client-key-data": encoded(ALICE.key)}
    authority = encoded(plane.certificate_authority.read_bytes())
    assert (
        await both(
            plane, config(inline, certificate_authority=None, certificate_authority_data=authority)
        )
        == "alice"
    )


async def test_impersonation(plane, config):
    assert (
        await both(plane, config({"token": plane.token, "as": "bob", "as-groups": ["a", "b"]}))
        == "bob"
    )


async def test_of_several_files_the_first_to_define_a_name_wins(plane, config, tmp_path):
    first = tmp_path / "elsewhere" / "first"
    first.parent.mkdir()
    (first.parent / "token").write_text(plane.token)
    first.write_bytes(
        b"\xef\xbb\xbf# mine\r\nusers:\r\n- name: u\r\n  user: {tokenFile: token, as: carol}\r\n"
    )
    (tmp_path / "empty").touch()
    files = [first, tmp_path / "absent", "", tmp_path / "empty", config({"token": "wrong"})]
    assert await both(plane, os.pathsep.join(map(str, files))) == "carol"


async def test_tls_is_verified_unless_turned_off(plane, config):
    assert await both(plane, config(tls_server_name="kubernetes.default")) == "admin"
    assert (
        await both(plane, config(certificate_authority=None, insecure_skip_tls_verify=True))
        == "admin"
    )
    for bad in ({"tls_server_name": "wrong.test"}, {"certificate_authority": None}):
        with pytest.raises(trimtab.UnreachableError, match="Can't trust the API server"):
            await whoami(config(**bad))


@pytest.mark.parametrize("route", ["http", "socks5", "HTTPS_PROXY"])
async def test_proxies(plane, config, monkeypatch, route):
    behind = {"server": plane.url.replace("127.0.0.1", "api.test"), "tls_server_name": "kubernetes"}
    async with tunnel() as (port, asked):
        if route == "HTTPS_PROXY":
            monkeypatch.setenv("HTTPS_PROXY", f"127.0.0.1:{port}")
            monkeypatch.setenv("NO_PROXY", "other.test,10.0.0.0/8")
        else:
            behind["proxy_url"] = f"{route}://127.0.0.1:{port}"
        assert await both(plane, config(**behind)) == "admin"
        assert len(asked) >= 2
        assert set(asked) == {"api.test"}


@pytest.mark.parametrize(
    ("host", "no_proxy", "is_direct"),
    [
        ("a.test", "", False),
        ("127.0.0.1", "", True),
        ("a.test", "*", True),
        ("a.test", "b.test, A.test", True),
        ("x.a.test", "a.test", True),
        ("xa.test", "a.test", False),
        ("a.test", ".a.test", False),
        ("x.a.test", "*.a.test", True),
        ("a.test", "a.test:6443", True),
        ("a.test", "a.test:443", False),
        ("10.1.2.3", "10.0.0.0/8", True),
        ("[fd00::1]", "fd00::/8", True),
    ],
)
def test_no_proxy_follows_kubectls_rules(host, no_proxy, is_direct):
    environ = {"https_proxy": "proxy.test:1", "no_proxy": no_proxy}
    assert proxy_from_environment(f"https://{host}:6443", environ) == (
        None if is_direct else "http://proxy.test:1"
    )


async def test_a_server_url_with_a_path(plane, tmp_path):
    with Relay(plane, tmp_path, prefix="/k8s/clusters/c-1") as relay:
        assert await whoami(relay.kubeconfig) == "admin"


async def test_an_exec_plugin_gets_its_arguments_and_may_return_a_certificate(
    plane, config, tmp_path
):
    code = f"""
info = json.loads(os.environ["KUBERNETES_EXEC_INFO"])
assert (sys.argv[1:], os.environ["WHO"], info["spec"]["cluster"]["server"]) == (["a b"], "x", {plane.url!r})
status = {{"clientCertificateData": {ALICE.pem.decode()!r}, "clientKeyData": {ALICE.key.decode()!r}}}"""
    user = plugin(
        tmp_path, code, args=["a b"], env=[{"name": "WHO", "value": "x"}], provideClusterInfo=True
    )
    assert await both(plane, config(user)) == "alice"


async def test_an_exec_plugin_reruns_on_expiry_and_its_failure_is_never_anonymous(plane, tmp_path):
    code = f"""
from datetime import *
if os.path.exists("broken"): sys.exit("your session has expired")
open("runs", "a").write("x")
status = {{"token": {plane.token!r}, "expirationTimestamp": (datetime.now(UTC) + timedelta(seconds=3)).isoformat()}}"""
    with Relay(plane, tmp_path) as relay:
        write_kubeconfig(relay.kubeconfig, {"server": relay.url}, plugin(tmp_path, code))
        async with trimtab.Client(relay.kubeconfig) as client, asyncio.timeout(60):
            assert await asyncio.gather(*(name_of(client) for _ in range(5))) == ["admin"] * 5
            assert (tmp_path / "runs").read_text() == "x"
            while (tmp_path / "runs").read_text() == "x":
                await name_of(client)
            (tmp_path / "broken").touch()
            with pytest.raises(trimtab.ConfigError, match="exit code 1: your session has expired"):
                while True:
                    await name_of(client)
        assert all("Authorization" in it.headers for it in relay.requests)


async def test_in_a_pod_a_rotated_token_is_picked_up(plane, tmp_path, monkeypatch):
    shutil.copy(plane.certificate_authority, tmp_path / "ca.crt")
    (tmp_path / "namespace").write_text("home")
    monkeypatch.setattr(kubeconfigs, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", plane.url.rpartition(":")[2])
    with Cluster(plane) as cluster:
        accounts = [
            cluster.apply(manifest("ServiceAccount", it, None, "v1")) for it in ("old", "new")
        ]
        (tmp_path / "token").write_text(cluster.kubectl("create", "token", "old"))
        async with trimtab.Client() as client, asyncio.timeout(60):
            assert (client.namespace, await name_of(client)) == (
                "home",
                "system:serviceaccount:default:old",
            )
            (tmp_path / "token").write_text(cluster.kubectl("create", "token", "new"))
            cluster.delete(accounts[0])
            while await name_of(client) != "system:serviceaccount:default:new":
                await asyncio.sleep(0.1)


def test_an_operator_goes_on_when_its_token_file_is_replaced(lab):
    rules = ("test.example", "widgets widgets/status", "list watch patch")
    lab.account("operator", rules)
    old, new, file = lab.token("operator"), lab.cluster.control_plane.token, lab.folder / "token"
    file.write_text(old)
    path = write_kubeconfig(
        lab.folder / "config", {"server": lab.relay.url}, {"tokenFile": "token"}
    )
    lab.run("on.create(*WIDGETS, id='created')(lambda: 1)", "--debug", kubeconfig=path)
    file.write_text(new)
    lab.relay.rule = lambda seen: refusal(401) if old in seen.headers["Authorization"] else None
    lab.cluster.wait_for(lab.create(), status={"created": 1})
    assert not any(text in lab.operator.log for text in (old, new, "ERROR"))


@pytest.mark.parametrize(
    ("user", "cluster", "message"),
    [
        ({"token": "s3cret\nx"}, {}, "holds a line break"),
        ({"tokenFile": "absent"}, {}, "Can't read the token file .*absent"),
        ({"client-key": "k"}, {}, "needs both client-certificate and client-key"),
        ({"client-certificate-data": "s3cret!", "client-key-data": "eA=="}, {}, "is not base64"),
        (
            {
                "client-certificate-data": encoded(ALICE.pem),
                "client-key-data": encoded(AUTHORITY.key),
            },
            {},
            "not a matching",
        ),
        ({"auth-provider": {"name": "oidc"}}, {}, "Switch to an exec plugin"),
        (
            {"exec": {"apiVersion": "v", "command": "no-such-plugin", "installHint": "Get it."}},
            {},
            "can't be run.*Get it",
        ),
        (
            {"exec": {"apiVersion": "v", "command": "echo", "args": ["s3cret"]}},
            {},
            "did not print an ExecCredential",
        ),
        ({"token": ["s3cret"]}, {}, "`token` must be a string"),
        (None, {"server": ""}, "`server` must be a URL"),
        (None, {"certificate_authority": "config"}, "not a PEM certificate"),
        (None, {"insecure_skip_tls_verify": True}, "Drop one"),
        (None, {"proxy_url": "ftp://me:s3cret@127.0.0.1"}, "must be an http://"),
    ],
)
async def test_a_bad_kubeconfig_names_the_cause_and_no_secret(config, user, cluster, message):
    with pytest.raises(trimtab.ConfigError, match=message) as caught:
        await whoami(config(user, **cluster))
    assert "s3cret" not in str(caught.value)


async def test_a_context_may_be_chosen_and_a_missing_one_lists_the_others(config):
    path = config()
    path.write_text(json.dumps(json.loads(path.read_text()) | {"current-context": "prod"}))
    with pytest.raises(trimtab.ConfigError, match=r"no context 'prod'.*It has: x"):
        await whoami(path)
    async with trimtab.Client(path, context="x") as client:
        assert await name_of(client) == "admin"


async def test_writes_verify_tls_too(config):
    accounts = trimtab.Resource("", "v1", "serviceaccounts", "ServiceAccount")
    async with trimtab.Client(config(tls_server_name="wrong.test")) as client:
        with pytest.raises(trimtab.UnreachableError, match="Can't trust the API server"):
            await client.patch(accounts, "default", {})
