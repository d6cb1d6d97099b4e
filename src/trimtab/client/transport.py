"""Sends requests, and repeats those that are safe to repeat, a bounded number of times."""

import asyncio
import functools
import itertools
import logging
import random
import re
import ssl
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, Final, TypeVar
from urllib.parse import quote, urlencode

import aiohttp
from yarl import URL

from trimtab.client.connection import Connection, Login
from trimtab.client.credentials import Authenticator, Credentials
from trimtab.client.direct import DirectPool, NotConnectedError
from trimtab.client.errors import (
    APIError,
    ConfigError,
    ServerError,
    TooManyRequestsError,
    UnauthorizedError,
    UnreachableError,
    from_reply,
    hide_values,
)
from trimtab.client.tenure import check_tenure
from trimtab.core.meter import End, Meter
from trimtab.core.settings import OperatorSettings

_T = TypeVar("_T")

JSON: Final = "application/json"
JSON_PATCH: Final = "application/json-patch+json"
MERGE_PATCH: Final = "application/merge-patch+json"
APPLY_PATCH: Final = "application/apply-patch+yaml"

_LONGEST_RETRY_AFTER: Final = 300.0
_WATCH_OPENS_WITHIN: Final = 30.0
_MAX_REQUESTS: Final = 100
_MAX_LINE: Final = 64 * 2**20
_NETWORK_ERRORS: Final = (aiohttp.ClientError, OSError, EOFError)
_NOT_LOGGED_IN: Final = Connection("", "the login handlers", Login())

logger = logging.getLogger("trimtab.client")


@dataclass(slots=True)
class Request:
    method: str
    path: str
    params: Mapping[str, object] | None = None
    body: bytes | None = None
    content_type: str = JSON
    accept: str = JSON
    etag: str | None = None
    # If not, it is repeated only when the server has surely not acted on it.
    repeatable: bool = True
    max_retries: int | None = None
    log_warnings: bool = True
    # In place of the settings'.
    backoffs: float | Iterable[float] | None = None

    def target(self) -> str:
        if not self.params:
            return self.path
        given = {key: value for key, value in self.params.items() if value is not None}
        return f"{self.path}?{urlencode(given, quote_via=quote)}"

    def headers(self, credentials: Credentials) -> list[tuple[str, str]]:
        # The server names the manager of our fields after the agent.
        headers = [("User-Agent", "trimtab"), ("Accept", self.accept), *credentials.headers]
        if self.body is not None:
            headers.append(("Content-Type", self.content_type))
        if self.etag:
            headers.append(("If-None-Match", self.etag))
        return headers


@dataclass(slots=True)
class Reply:
    code: int
    data: bytes
    etag: str | None


class Transport:
    """It connects at the first request, so that startup handlers can change settings first."""

    def __init__(self, find: Callable[[], Connection], settings: OperatorSettings) -> None:
        self.settings = settings
        self._find = find
        # If set, it gives the connection, and another one for one that was refused.
        self.login: Callable[[Connection | None], Awaitable[Connection]] | None = None
        self.meter: Meter | None = None
        # The transport whose loop a login handler's own session belongs to, if it is not this one.
        self.home: tuple[Transport, asyncio.AbstractEventLoop] | None = None
        self._connection: Connection | None = None
        self._link: _Link | None = None
        self._slots = asyncio.Semaphore(_MAX_REQUESTS)
        self._warned: set[str] = set()

    @property
    def connection(self) -> Connection:
        if self._connection is None:
            self._connection = _NOT_LOGGED_IN if self.login else self._find()
        return self._connection

    async def log_in(self, refused: Connection | None = None) -> None:
        if self.login is None or (connection := await self.login(refused)) is self._connection:
            return
        before, self._connection, link = self._connection, connection, self._link
        if link and before and _route(before) == _route(connection):
            link.authenticator = Authenticator(connection)  # So that its watches stay open.
        else:
            await self.close()

    async def close(self) -> None:
        link, self._link = self._link, None
        if link is not None:
            link.direct.close()
            await link.session.close()

    async def send(self, request: Request) -> Reply:
        if self.home is not None and self.home[0].connection.session is not None:
            there = asyncio.run_coroutine_threadsafe(self.home[0].send(request), self.home[1])
            return await asyncio.wrap_future(there)
        backoffs: Iterator[float] | None = None
        while True:
            try:
                return await self._send_once(request)
            except (TooManyRequestsError, ServerError, UnreachableError) as error:
                backoffs = backoffs or itertools.islice(
                    self._backoffs(request), request.max_retries
                )
                delay = next(backoffs, None) if _may_repeat(request, error) else None
                if delay is None:
                    raise
                delay = max(float(delay), retry_after(error)) * random.uniform(1, 1.2)
                logger.debug("Retrying %s %s in %.1f s.", request.method, request.path, delay)
                await asyncio.sleep(delay)
            except APIError as error:
                if "secrets" in request.path.split("/"):
                    hide_values(error)
                raise

    def _backoffs(self, request: Request) -> Iterator[float]:
        own = request.backoffs
        backoffs = self.settings.networking.error_backoffs if own is None else own
        return iter((backoffs,) if isinstance(backoffs, int | float) else backoffs)

    async def _send_once(self, request: Request) -> Reply:
        end, code = self.meter and self._measure(self.meter, request), 0
        try:
            async with self._slots:
                send = self._fetch if request.body is None else self._write
                reply = await self._logged_in(send, request)
            code = reply.code
            return reply
        except APIError as error:
            code = error.code
            raise
        except _NETWORK_ERRORS as error:
            raise self._unreachable(error) from None
        finally:
            if end:
                end(str(code or "<error>"))

    def _measure(self, meter: Meter, request: Request) -> End:
        host = self.connection.server.partition("://")[2].partition("/")[0].rpartition("@")[2]
        return meter.begin("request", (request.method, host), request.path)

    async def _logged_in(
        self, send: Callable[["_Link", Request, Credentials], Awaitable[_T]], request: Request
    ) -> _T:
        """After a 401, once more if there are other credentials to be had."""
        if self.login is not None:
            await self.log_in()
        connection = self.connection
        link = self._link = self._link or _Link(connection, self.settings)
        credentials = await link.authenticator.get()
        try:
            return await send(link, request, credentials)
        except UnauthorizedError:
            link.authenticator.reject(credentials)
            await self.log_in(connection)
            link = self._link = self._link or _Link(self.connection, self.settings)
            fresh = await link.authenticator.get()
            if (fresh.headers, fresh.tls) == (credentials.headers, credentials.tls):
                raise
        return await send(link, request, fresh)

    async def _write(self, link: "_Link", request: Request, credentials: Credentials) -> Reply:
        if not link.is_direct:
            return await self._fetch(link, request, credentials)
        line, headers = (request.method, request.target()), request.headers(credentials)
        response = await link.direct.exchange(line, headers, request.body or b"", credentials.tls)
        if response.code >= 300:
            raise from_reply(
                response.code, response.data, _seconds(response.header(b"retry-after"))
            )
        if request.log_warnings:
            self._warn(request, response.header(b"warning"))
        return Reply(response.code, response.data, None)

    async def _fetch(self, link: "_Link", request: Request, credentials: Credentials) -> Reply:
        networking = self.settings.networking
        timeout = aiohttp.ClientTimeout(
            total=networking.request_timeout, sock_connect=networking.connect_timeout
        )
        async with await _open(timeout, link, request, credentials) as response:
            data = await response.read()
        if request.log_warnings:
            self._warn(request, response.headers.getall("Warning", []))
        return Reply(response.status, data, response.headers.get("ETag"))

    async def lines(self, request: Request) -> AsyncGenerator[list[bytes], None]:
        """The lines of a watch, as they come. The first batch is empty: the server accepted it.

        It ends when the server ends it, or when nothing has arrived for too long.
        """
        watching = self.settings.watching
        timeout = aiohttp.ClientTimeout(
            total=watching.client_timeout,
            sock_connect=watching.connect_timeout or self.settings.networking.connect_timeout,
            sock_read=watching.inactivity_timeout,
        )
        response = None
        try:
            response = await self._open_watch(request, timeout)
            async with response:
                yield []
                # aiohttp's own line reader refuses lines as long as a large object.
                pending = bytearray()
                async for chunk in response.content.iter_any():
                    *whole, rest = chunk.split(b"\n")
                    if whole:
                        whole[0] = b"".join((pending, whole[0]))
                        pending.clear()
                        yield whole
                    pending += rest
                    if len(pending) > _MAX_LINE:
                        raise UnreachableError("A watch event is longer than 64 MiB.")
        except _NETWORK_ERRORS as error:
            if response is None or not isinstance(error, TimeoutError):
                raise self._unreachable(error) from None
            logger.debug("The watch of %s has gone silent.", request.path)

    async def _open_watch(
        self, request: Request, timeout: aiohttp.ClientTimeout
    ) -> aiohttp.ClientResponse:
        if self.home is not None and self.home[0].connection.session is not None:
            raise ConfigError("A login handler's own session can't watch from another loop.")
        end, code = self.meter and self._measure(self.meter, request), 0
        try:
            async with asyncio.timeout(_WATCH_OPENS_WITHIN):
                response = await self._logged_in(functools.partial(_open, timeout), request)
            code = response.status
            return response
        except APIError as error:
            code = error.code
            raise
        finally:
            if end:
                end(str(code or "<error>"))

    def _warn(self, request: Request, headers: list[str]) -> None:
        for header in headers:
            text = re.sub(r'^\d+ \S+ "(.*)"$', r"\1", header).replace('\\"', '"')
            if text not in self._warned and len(self._warned) < 1000:
                self._warned.add(text)
                logger.warning(
                    "The API server warns of %s %s: %s", request.method, request.path, text
                )

    def _unreachable(self, error: BaseException) -> UnreachableError:
        server = f"the API server at {self.connection.server} ({self.connection.source})"
        cause = getattr(error, "certificate_error", None) or getattr(error, "os_error", error)
        cause = error.__cause__ if isinstance(error, NotConnectedError) else cause
        if isinstance(cause, ssl.SSLCertVerificationError):
            return UnreachableError(
                f"Can't trust {server}: {cause.verify_message.rstrip('.')}. Check the cluster's "
                "certificate-authority and tls-server-name.",
                sent=False,
                lasting=True,
            )
        if isinstance(error, aiohttp.ClientResponseError):  # Its text may hold a proxy's password.
            why = f"the answer was {error.status} {error.message}"
        elif isinstance(cause, TimeoutError):
            why = "it timed out"
        elif isinstance(cause, ConnectionRefusedError):
            why = "the connection was refused"
        else:
            why = getattr(cause, "strerror", None) or str(cause) or type(cause).__name__
        route = " through its proxy" if self.connection.proxy else ""
        unsent = NotConnectedError | aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError
        return UnreachableError(
            f"Can't reach {server}{route}: {why}. Check it with `kubectl cluster-info`.",
            sent=not isinstance(error, unsent),
        )


class _Link:
    def __init__(self, connection: Connection, settings: OperatorSettings) -> None:
        self.direct = DirectPool(URL(connection.server), settings.networking)
        self.base = str(URL(connection.server)).rstrip("/")
        self.authenticator = Authenticator(connection)
        socks = connection.proxy if (connection.proxy or "").startswith("socks5:") else None
        self.http_proxy = None if socks else connection.proxy
        self.has_own_session = connection.session is None
        self.is_direct = self.has_own_session and not connection.proxy
        # No limit here: watches hold their connections, and must not starve requests.
        self.session: aiohttp.ClientSession = connection.session or aiohttp.ClientSession(
            connector=_socks_connector(socks) if socks else aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
        )


async def _open(
    timeout: aiohttp.ClientTimeout, link: _Link, request: Request, credentials: Credentials
) -> aiohttp.ClientResponse:
    if request.method != "GET":
        check_tenure()
    response = await link.session.request(
        request.method,
        URL(link.base + request.target(), encoded=True),
        data=request.body,
        headers=request.headers(credentials),
        ssl=credentials.tls if link.has_own_session else True,
        proxy=link.http_proxy,
        timeout=timeout,
        allow_redirects=False,
    )
    if response.status < 300 or response.status == 304:
        return response
    async with response:
        data = await response.read()
    raise from_reply(response.status, data, _seconds(response.headers.getall("Retry-After", [])))


def _socks_connector(url: str) -> aiohttp.BaseConnector:
    try:
        import aiohttp_socks as socks
    except ImportError:
        raise ConfigError(
            "The kubeconfig names a SOCKS proxy. Install the package aiohttp-socks to use it."
        ) from None

    class Connector(socks.ProxyConnector):
        async def connect(self, *args: Any, **kwargs: Any) -> Any:
            try:
                return await super().connect(*args, **kwargs)
            except (socks.ProxyError, socks.ProxyConnectionError, socks.ProxyTimeoutError) as error:
                raise OSError(str(error)) from None

    return Connector.from_url(url, rdns=True, limit=0)


def _route(connection: Connection) -> tuple[object, ...]:
    return connection.server, connection.proxy, connection.session


def _may_repeat(request: Request, error: Exception) -> bool:
    if isinstance(error, UnreachableError):
        return not error.lasting and (request.repeatable or not error.sent)
    return request.repeatable or isinstance(error, TooManyRequestsError)


def retry_after(error: BaseException) -> float:
    """How long the server has asked us to wait."""
    asked = error.retry_after if isinstance(error, APIError) else None
    return min(asked or 0, _LONGEST_RETRY_AFTER)


def _seconds(headers: list[str]) -> float | None:
    if not headers:
        return None
    header = headers[0].strip()
    try:
        return (
            int(header)
            if header.isdigit()
            else parsedate_to_datetime(header).timestamp() - time.time()
        )
    except ValueError:
        return None
