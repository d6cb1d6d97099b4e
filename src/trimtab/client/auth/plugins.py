"""Runs a kubeconfig's exec plugin, as kubectl does, and reads the credential that it prints."""

import asyncio
import contextlib
import os
import sys
from datetime import datetime
from typing import Final

import msgspec

from trimtab.client.auth.connection import ExecPlugin
from trimtab.client.errors import ConfigError
from trimtab.values.json import encode
from trimtab.values.text import printable_lines, shorten

_TIMEOUT: Final = 120.0
_MAX_OUTPUT: Final = 4 * 2**20
# A plugin may leave a child behind, such as a browser, which keeps the pipes open.
_PIPES_CLOSE_WITHIN: Final = 0.25
_STDIN, _STDOUT, _STDERR = 0, 1, 2


class ExecStatus(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: str | None = None

    @property
    def client(self) -> tuple[bytes, bytes] | None:
        """A certificate and its key."""
        certificate, key = self.client_certificate_data, self.client_key_data
        return (certificate.encode(), key.encode()) if certificate and key else None

    def __repr__(self) -> str:
        return "ExecStatus(...)"


class _ExecCredential(msgspec.Struct):
    status: ExecStatus


class _Output(asyncio.SubprocessProtocol):
    def __init__(self) -> None:
        self.printed = {_STDOUT: bytearray(), _STDERR: bytearray()}
        self.is_too_long = False
        self.ended, self.closed = asyncio.Event(), asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if self.is_too_long or len(self.printed[fd]) + len(data) > _MAX_OUTPUT:
            self.is_too_long = True
            self.ended.set()
            return
        self.printed[fd] += data
        if fd == _STDERR:  # It is passed on, since a plugin may say there where to sign in.
            text = data.decode(errors="replace").replace("\r\n", "\n")
            with contextlib.suppress(OSError, ValueError):
                print(printable_lines(text), end="", file=sys.stderr, flush=True)

    def process_exited(self) -> None:
        self.ended.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()


async def run_plugin(plugin: ExecPlugin) -> tuple[ExecStatus, float | None]:
    """The credential, and when it expires."""
    title = f"The credential plugin {plugin.command!r}"
    printed = await _run(plugin, title)
    try:
        status = msgspec.json.decode(printed, type=_ExecCredential).status
        if status.client or (status.token and not status.client_certificate_data):
            expiry = status.expiration_timestamp
            return status, datetime.fromisoformat(expiry).timestamp() if expiry else None
    except (ValueError, RecursionError):
        pass
    raise ConfigError(
        f"{title} did not print an ExecCredential with a token, or a certificate and a key. "
        "Run it by hand to see why."
    )


async def _run(plugin: ExecPlugin, title: str) -> bytearray:
    is_interactive = plugin.interactive_mode != "Never" and os.isatty(_STDIN)
    if plugin.interactive_mode == "Always" and not is_interactive:
        raise ConfigError(f"{title} needs a terminal (interactiveMode: Always), and there is none.")
    spec = {"interactive": is_interactive} | ({"cluster": plugin.cluster} if plugin.cluster else {})
    info = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    try:
        process, output = await asyncio.get_running_loop().subprocess_exec(
            _Output,
            plugin.command,
            *plugin.args,
            env={**os.environ, **plugin.env, "KUBERNETES_EXEC_INFO": encode(info).decode()},
            stdin=None if is_interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=None if is_interactive else asyncio.subprocess.PIPE,
        )
    except OSError as error:
        hint = plugin.install_hint.strip() or "Install it, or correct `command` in the kubeconfig."
        raise ConfigError(f"{title} can't be run: {error.strerror}. {hint}") from None
    except ValueError:
        raise ConfigError(
            f"{title} can't be run: `args` or `env` holds a NUL character, or a name in `env` "
            "holds `=`. Remove it."
        ) from None
    try:
        async with asyncio.timeout(_TIMEOUT):
            await output.ended.wait()
        await _wait_for_pipes(output)
        code = process.get_returncode()
    except TimeoutError:
        raise ConfigError(f"{title} gave no answer in {_TIMEOUT:g} s.") from None
    finally:
        process.close()  # This kills the plugin, if it still runs.
        await _wait_for_pipes(output)
    if output.is_too_long:
        raise ConfigError(
            f"{title} printed over {_MAX_OUTPUT // 2**20} MiB. Run it by hand to see why."
        )
    if code != 0:
        why = shorten(output.printed[_STDERR].decode(errors="replace").strip(), 500)
        why = why or ("see what it printed" if is_interactive else "no message")
        raise ConfigError(f"{title} failed with exit code {code}: {why}")
    return output.printed[_STDOUT]


async def _wait_for_pipes(output: _Output) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_PIPES_CLOSE_WITHIN):
            await output.closed.wait()
