"""Keeps credentials fresh: re-reads files, and reruns exec plugins when their answer expires.

A login that fails is an error, and never falls back to an anonymous request. The one exception is
a file that has become unusable: it is likely being replaced, so its last content is used meanwhile.
"""

import asyncio
import contextlib
import functools
import logging
import math
import ssl
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Final
from urllib.parse import urlsplit

from trimtab.client.auth.connection import Connection
from trimtab.client.auth.plugins import run_plugin
from trimtab.client.auth.tls import authorities_sharing_a_name, make_context, read_pem
from trimtab.client.errors import ConfigError
from trimtab.client.http.proxies import is_loopback

_REREAD_FILES: Final = 30.0
# After a failure or a 401, requests share one new attempt for this long.
_RETRY_AFTER: Final = 1.0

logger = logging.getLogger("trimtab.client")


@dataclass(slots=True)
class Credentials:
    headers: tuple[tuple[str, str], ...] = field(repr=False)
    tls: ssl.SSLContext
    good_until: float
    made: float = field(default_factory=time.time)


class _Trust:
    """The TLS contexts for one client certificate and one bundle of authorities."""

    def __init__(self, connection: Connection, client: tuple[bytes, bytes] | None) -> None:
        self.connection, self.client = connection, client
        # The context with which the server was last verified.
        self.context = self._whole = make_context(connection, client)

    @functools.cached_property
    def choices(self) -> list[ssl.SSLContext]:
        """A context for the whole bundle, and one for each authority that OpenSSL may overlook."""
        bundle = self.connection.authority
        singles = authorities_sharing_a_name(bundle) if isinstance(bundle, bytes) else []
        connections = (replace(self.connection, authority=it) for it in singles)
        return [self._whole, *(make_context(it, self.client) for it in connections)]


class Authenticator:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._lock = asyncio.Lock()
        self._current: Credentials | None = None
        self._failure: tuple[float, str] = (0, "")
        self._trust: _Trust | None = None
        self._authorization = connection.login.authorization
        # Why files were unusable at the last look.
        self._file_problems: list[str] = []
        url = urlsplit(connection.server)
        self._is_private = url.scheme == "https" or is_loopback(url.hostname or "")
        if not self._is_private:
            logger.warning("%s is not HTTPS, so no credentials are sent to it.", connection.server)

    async def get(self) -> Credentials:
        current = self._current
        if current is not None and time.time() < current.good_until:
            return current
        async with self._lock:
            if self._current is None or self._current is current:
                when, message = self._failure
                if time.time() < when + _RETRY_AFTER:
                    raise ConfigError(message)
                try:
                    self._current = await self._load()
                except ConfigError as error:
                    self._failure = (time.time(), str(error))
                    raise
            return self._current

    def reject(self, credentials: Credentials) -> None:
        """Stop using credentials to which the server has answered 401."""
        # Plugins are slow and may call an identity provider, so don't run them in a loop.
        earliest = credentials.made + _RETRY_AFTER if self._connection.login.plugin else 0
        credentials.good_until = min(credentials.good_until, earliest)

    def alternatives(self, credentials: Credentials) -> Iterator[Credentials]:
        """The same credentials with other authorities, for when the server was not verified."""
        for context in self._trust.choices if self._trust else ():
            if context is not credentials.tls:
                yield replace(credentials, tls=context)

    def prefer(self, credentials: Credentials) -> None:
        """From now on, use this alternative, which has verified the server."""
        if self._trust and self._current and credentials.tls in self._trust.choices:
            self._trust.context = credentials.tls
            self._current = replace(self._current, tls=credentials.tls)

    async def _load(self) -> Credentials:
        login, client, good_until = self._connection.login, None, math.inf
        problems: list[str] = []
        if login.token_file is not None:
            with _falling_back(problems, has_fallback=self._authorization is not None):
                self._authorization = f"Bearer {_read_token(login.token_file)}"
        authorization = self._authorization
        if login.plugin is not None and authorization is None and not login.certificate:
            status, expiry = await run_plugin(login.plugin)
            authorization, client = status.token and f"Bearer {status.token}", status.client
            good_until = _renewal_time(expiry)
        elif login.token_file or isinstance(login.certificate, Path):
            good_until = time.time() + _REREAD_FILES
        if authorization and not (authorization.isascii() and authorization.isprintable()):
            raise ConfigError(
                f"The token in {self._connection.source} holds a line break or another character "
                "that no token has. Copy it again."
            )
        headers = login.impersonation
        if authorization and self._is_private:
            headers = (("Authorization", authorization), *headers)
        with _falling_back(problems, has_fallback=self._trust is not None and client is None):
            self._read_trust(client)
        assert self._trust is not None
        for problem in set(problems) - set(self._file_problems):
            logger.warning("%s Going on with what was last read.", problem)
        self._file_problems = problems
        if problems and login.plugin is None:
            good_until = time.time() + _RETRY_AFTER
        return Credentials(headers, self._trust.context, good_until)

    def _read_trust(self, client: tuple[bytes, bytes] | None) -> None:
        connection, login, trust = self._connection, self._connection.login, self._trust
        if login.certificate and login.key:
            certificate = read_pem(login.certificate, "the client certificate")
            client = (certificate, read_pem(login.key, "the client key"))
        if connection.authority is not None:
            bundle = read_pem(connection.authority, "the certificate authority")
            connection = replace(connection, authority=bundle)
        # Pooled connections belong to their context, so a new one is made only for new files.
        if trust is None or (trust.connection, trust.client) != (connection, client):
            self._trust = _Trust(connection, client)


@contextlib.contextmanager
def _falling_back(problems: list[str], *, has_fallback: bool) -> Iterator[None]:
    """If there is something to fall back on, note a ConfigError in `problems`, and go on."""
    try:
        yield
    except ConfigError as error:
        if not has_fallback:
            raise
        problems.append(str(error))


def _read_token(file: Path) -> str:
    token = read_pem(file, "the token file").decode("utf-8-sig", "replace").strip()
    if not token:
        raise ConfigError(f"The token file {file} is empty.")
    return token


def _renewal_time(expiry: float | None) -> float:
    """A little before the expiry, so that no token expires while its request is on the way."""
    if expiry is None:
        return math.inf
    now = time.time()
    return now + max(_RETRY_AFTER, expiry - now - min(10.0, (expiry - now) / 5))
