"""F52 and F53: plugins that talk to their user, files that are being replaced, and CA bundles."""

import asyncio
import contextlib
import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.balancer import Balancer
from support.network import Certificate, tunnel
from support.relay import refusal, write_kubeconfig

import trimtab

NAMESPACES = trimtab.Resource("", "v1", "namespaces", "Namespace", namespaced=False)
# It says whether it was told that it may ask, and gives what it reads as the token.
ASKING = """
case "$KUBERNETES_EXEC_INFO" in *'"interactive":true'*) told=may;; *) told=may-not;; esac
echo "Password ($told ask):" >&2
read token || token=$FALLBACK
"""


def with_plugin(plane, folder, script, **options):
    """The script sets `token`."""
    version = "client.authentication.k8s.io/v1beta1"
    answer = {"apiVersion": version, "kind": "ExecCredential", "status": {"token": "%s"}}
    (folder / "plugin").write_text(
        f"#!/bin/sh\ncd '{folder}'\n{script}\nprintf '{json.dumps(answer)}' \"$token\"\n"
    )
    (folder / "plugin").chmod(0o755)
    user = {"exec": {"apiVersion": version, "command": "./plugin", **options}}
    cluster = {"server": plane.url, "certificate-authority": str(plane.certificate_authority)}
    return write_kubeconfig(folder / "config", cluster, user)


def client_for(path):
    settings = trimtab.OperatorSettings()
    settings.networking.error_backoffs = ()
    return trimtab.Client(path, settings=settings)


async def read(client):
    return (await client.get(NAMESPACES, "default"))["metadata"]["name"]


@pytest.mark.parametrize(
    ("mode", "has_terminal", "prompt"),
    [
        (None, True, "may"),
        ("IfAvailable", True, "may"),
        ("Always", True, "may"),
        ("Never", True, "may-not"),
        ("IfAvailable", False, "may-not"),
        ("Always", False, None),
        ("Sometimes", True, None),
    ],
)
def test_a_plugin_may_ask_its_user_when_it_may_under_kubectl(
    control_plane, tmp_path, mode, has_terminal, prompt
):
    plane = control_plane
    fallback = [{"name": "FALLBACK", "value": "wrong" if prompt == "may" else plane.token}]
    path = with_plugin(plane, tmp_path, ASKING, interactiveMode=mode, env=fallback)
    for command in (
        [plane.kubectl, "get", "--raw", "/api/v1/namespaces/default"],
        [sys.executable, "-m", "trimtab", "explain", "namespace/default"],
    ):
        keyboard, terminal = pty.openpty() if has_terminal else reversed(os.pipe())
        with os.fdopen(keyboard, "wb", buffering=0) as keys, os.fdopen(terminal, "rb") as stdin:
            keys.write(f"{plane.token if prompt == 'may' else 'wrong'}\n".encode())
            done = subprocess.run(
                command,
                env=os.environ | {"KUBECONFIG": str(path)},
                stdin=stdin,
                capture_output=True,
                text=True,
                check=False,
            )
        assert (done.returncode == 0) == (prompt is not None), done.stderr
        assert (f"Password ({prompt} ask):" if prompt else "interactive") in done.stderr


@pytest.mark.parametrize("redirection", [">/dev/null", "2>/dev/null"], ids=["stderr", "stdout"])
async def test_a_plugins_child_may_keep_its_output_open(control_plane, tmp_path, redirection):
    script = f"sleep 60 {redirection} & echo $! >child; token={control_plane.token}"
    try:
        async with client_for(with_plugin(control_plane, tmp_path, script)) as client:
            async with asyncio.timeout(20):
                assert await read(client) == "default"
    finally:
        os.kill(int((tmp_path / "child").read_text()), signal.SIGKILL)


@pytest.mark.parametrize("stream", [1, 2])
async def test_a_plugin_that_prints_too_much_is_stopped(control_plane, tmp_path, stream):  # F39
    script = f"head -c 100000000 /dev/zero | tr '\\0' x >&{stream}; token={control_plane.token}"
    async with client_for(with_plugin(control_plane, tmp_path, script)) as client:
        with pytest.raises(trimtab.ConfigError, match="printed over 4 MiB"):
            await read(client)


@pytest.mark.parametrize(
    "damage", [lambda it: it.write_text(""), Path.unlink], ids=["empty", "gone"]
)
@pytest.mark.parametrize("name", ["token", "balancer.pem"])
async def test_while_a_file_is_being_replaced_its_last_content_serves(
    relay, tmp_path, caplog, name, damage
):
    def refuse_once(_):  # A 401 has the files read again.
        relay.rule = None
        return refusal(401)

    (tmp_path / "token").write_text(relay.plane.token)
    with Balancer(relay, tmp_path) as balancer:
        async with client_for(balancer.write_kubeconfig(user={"tokenFile": "token"})) as client:
            await read(client)
            damage(tmp_path / name)
            relay.rule = refuse_once
            with pytest.raises(trimtab.UnauthorizedError):
                await read(client)
            assert await read(client) == "default"
            (tmp_path / "token").write_text("the-next-token")
            relay.rule = refuse_once
            with pytest.raises(trimtab.UnauthorizedError):
                await read(client)
    assert relay.requests[-1].headers["Authorization"] == "Bearer the-next-token"
    assert len(caplog.messages) == 1 and relay.plane.token not in caplog.text


@pytest.mark.parametrize("is_proxied", [False, True])
@pytest.mark.parametrize("key_ids", [(False, True), (False, False), (True, True)])
async def test_a_bundle_may_hold_authorities_of_one_name(relay, tmp_path, key_ids, is_proxied):
    older, newer = (Certificate("kubernetes", has_key_id=it) for it in key_ids)
    stranger = Certificate("kubernetes")
    for signer, bundle in [
        (newer, (older, newer)),
        (newer, (newer, older)),
        (older, (Certificate("other"), older, newer)),
        (stranger, (older, newer)),
    ]:
        own = Certificate("server", issuer=signer, address="127.0.0.1")
        with Balancer(relay, tmp_path, own.pem + own.key) as balancer:
            (tmp_path / "balancer.pem").write_bytes(b"".join(it.pem for it in bundle))
            async with tunnel() as (port, _):
                path = balancer.write_kubeconfig(f"http://127.0.0.1:{port}" if is_proxied else None)
                with (
                    pytest.raises(trimtab.UnreachableError, match="Can't trust")
                    if signer is stranger
                    else contextlib.nullcontext()
                ):
                    async with client_for(path) as client:
                        names = await asyncio.gather(read(client), read(client))
                        assert [*names, await read(client)] == ["default"] * 3
            if not is_proxied:
                command = [relay.plane.kubectl, f"--kubeconfig={path}", "get", "--raw", "/version"]
                done = subprocess.run(command, capture_output=True, check=False)
                assert (done.returncode == 0) == (signer is not stranger)
