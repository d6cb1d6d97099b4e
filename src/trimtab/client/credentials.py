"""Keeps credentials fresh: re-reads files, and reruns exec plugins when their answer expires.

A login that fails is an error. It never falls back to an anonymous request.
"""

import asyncio
import logging
import math
import os
import ssl
import sys
import time
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Final
from urllib.parse import urlsplit

from trimtab.client.connection import Connection, ExecPlugin
from trimtab.client.errors import ConfigError
from trimtab.client.proxies import is_loopback
from trimtab.client.tls import make_context, read_pem
from trimtab.core.text import shorten
from trimtab.core.values import Json, decode, encode

_REREAD_FILES: Final = 30.0
_PLUGIN_TIMEOUT: Final = 120.0
# After a failure or a 401, requests share one new attempt for this long.
_QUIET: Final = 1.0

logger = logging.getLogger("trimtab.client")


@dataclass(slots=True)
class Credentials:
    headers: tuple[tuple[str, str], ...] = field(repr=False)
    tls: ssl.SSLContext
    good_until: float
    made: float = field(default_factory=time.time)


class Authenticator:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._lock = asyncio.Lock()
        self._current: Credentials | None = None
        self._failure: tuple[float, str] = (0, "")
        self._tls: tuple[object, ssl.SSLContext] | None = None
        url = urlsplit(connection.server)
        self._private = url.scheme == "https" or is_loopback(url.hostname or "")
        if not self._private:
            logger.warning("%s is not HTTPS, so no credentials are sent to it.", connection.server)

    async def get(self) -> Credentials:
        current = self._current
        if current is not None and time.time() < current.good_until:
            return current
        async with self._lock:
            if self._current is None or self._current is current:
                when, message = self._failure
                if time.time() < when + _QUIET:
                    raise ConfigError(message)
                try:
                    self._current = await self._load()
                except ConfigError as error:
                    self._failure = (time.time(), str(error))
                    raise
            return self._current

    def reject(self, credentials: Credentials) -> None:
        """The server answered 401 to these."""
        # Plugins are slow and may call an identity provider, so don't run them in a loop.
        earliest = credentials.made + _QUIET if self._connection.login.plugin else 0
        credentials.good_until = min(credentials.good_until, earliest)

    async def _load(self) -> Credentials:
        login = self._connection.login
        authorization, client, good_until = login.authorization, None, math.inf
        if login.token_file is not None:
            token = read_pem(login.token_file, "the token file").decode("utf-8-sig", "replace")
            if not token.strip():
                raise ConfigError(f"The token file {login.token_file} is empty.")
            authorization = f"Bearer {token.strip()}"
        if login.certificate and login.key:
            certificate = read_pem(login.certificate, "the client certificate")
            client = (certificate, read_pem(login.key, "the client key"))
        if login.plugin is not None and authorization is None and client is None:
            status, good_until = await _run_plugin(login.plugin)
            authorization = f"Bearer {status['token']}" if status.get("token") else None
            if status.get("clientCertificateData"):
                client = (
                    status["clientCertificateData"].encode(),
                    status["clientKeyData"].encode(),
                )
        elif login.token_file or isinstance(login.certificate, Path):
            good_until = time.time() + _REREAD_FILES
        if authorization and not (authorization.isascii() and authorization.isprintable()):
            raise ConfigError(
                f"The token in {self._connection.source} holds a line break or another character "
                "that no token has. Copy it again."
            )
        headers = login.impersonation
        if authorization and self._private:
            headers = (("Authorization", authorization), *headers)
        return Credentials(headers, self._context(client), good_until)

    def _context(self, client: tuple[bytes, bytes] | None) -> ssl.SSLContext:
        # Pooled connections belong to their context, so a new one is made only for new files.
        authority = self._connection.authority
        inputs = (client, authority and read_pem(authority, "the certificate authority"))
        if self._tls is None or self._tls[0] != inputs:
            self._tls = (inputs, make_context(self._connection, client))
        return self._tls[1]


async def _run_plugin(plugin: ExecPlugin) -> tuple[Json, float]:
    """The credential's status, and the time until which to use it."""
    title = f"The credential plugin {plugin.command!r}"
    if plugin.needs_terminal and not sys.stdin.isatty():
        raise ConfigError(f"{title} needs a terminal (interactiveMode: Always), and there is none.")
    spec = {"interactive": plugin.needs_terminal} | (
        {"cluster": plugin.cluster} if plugin.cluster else {}
    )
    info = {"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec}
    try:
        process = await asyncio.create_subprocess_exec(
            plugin.command,
            *plugin.args,
            env={**os.environ, **plugin.env, "KUBERNETES_EXEC_INFO": encode(info).decode()},
            stdin=None if plugin.needs_terminal else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=None if plugin.needs_terminal else asyncio.subprocess.PIPE,
        )
    except OSError as error:
        hint = plugin.install_hint.strip() or "Install it, or correct `command` in the kubeconfig."
        raise ConfigError(f"{title} can't be run: {error.strerror}. {hint}") from None
    try:
        async with asyncio.timeout(_PLUGIN_TIMEOUT):
            output, complaints = await process.communicate()
    except TimeoutError:
        raise ConfigError(f"{title} gave no answer in {_PLUGIN_TIMEOUT:g} s.") from None
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode != 0:
        why = shorten((complaints or b"").decode(errors="replace").strip(), 500) or "no message"
        raise ConfigError(f"{title} failed with exit code {process.returncode}: {why}")
    try:
        return _parse_credential(output)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise ConfigError(
            f"{title} did not print an ExecCredential with a token, or a certificate and a key. "
            "Run it by hand to see why."
        ) from None


def _parse_credential(output: bytes) -> tuple[Json, float]:
    status = decode(output)["status"]
    has_certificate = status.get("clientCertificateData") and status["clientKeyData"]
    if not (status.get("token") or has_certificate):
        raise ValueError
    if not status.get("expirationTimestamp"):
        return status, math.inf
    now = time.time()
    left = datetime.fromisoformat(status["expirationTimestamp"]).timestamp() - now
    # Renew a little early, so that no request leaves with a token that dies on the way.
    return status, now + max(_QUIET, left - min(10.0, left / 5))
