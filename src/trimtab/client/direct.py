"""Keep-alive connections for writes, which are most of what an operator sends.

aiohttp's general machinery costs more for a small write than the whole pass that made it.
Reads, watches and whatever goes through a proxy still use aiohttp.
"""

import asyncio
import ssl
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Final, cast

import httptools
from yarl import URL

from trimtab.client.tenure import check_tenure
from trimtab.core.settings import NetworkingSettings

# Load balancers forget idle connections without a word, so old ones are not trusted.
_MAX_IDLE: Final = 15.0


class NotConnectedError(OSError):
    """Nothing was sent. The cause says why."""


@dataclass(slots=True)
class Response:
    code: int = 0
    # Names are in lower case.
    headers: list[tuple[bytes, bytes]] = field(default_factory=list)
    data: bytes = b""

    def header(self, name: bytes) -> list[str]:
        return [value.decode(errors="replace") for key, value in self.headers if key == name]


class _Connection(asyncio.Protocol):
    def __init__(self, tls: ssl.SSLContext) -> None:
        self.tls = tls
        self.is_usable = True
        self.idle_since = 0.0
        self._parser = httptools.HttpResponseParser(self)
        self._answer: asyncio.Future[Response] | None = None
        self._response = Response()
        self._chunks: list[bytes] = []

    def send(self, message: bytes, answer: asyncio.Future[Response]) -> None:
        self._answer = answer
        self._transport.write(message)

    def close(self, error: Exception | None = None) -> None:
        self.is_usable = False
        self._transport.abort()
        if self._answer is not None and not self._answer.done():
            self._answer.set_exception(error or ConnectionResetError("the connection was closed"))

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        response = self._response
        has_length = response.header(b"content-length") or response.header(b"transfer-encoding")
        if exc is None and response.code and not has_length:
            self.on_message_complete()  # The end of the connection is the end of the body.
        self.close(exc if isinstance(exc, OSError) else None)

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.close(ConnectionError("the reply is not HTTP"))

    def on_header(self, name: bytes, value: bytes) -> None:
        self._response.headers.append((name.lower(), value))

    def on_headers_complete(self) -> None:
        self._response.code = self._parser.get_status_code()

    def on_body(self, chunk: bytes) -> None:
        self._chunks.append(chunk)

    def on_message_complete(self) -> None:
        response, self._response = self._response, Response()
        response.data, self._chunks = b"".join(self._chunks), []
        if response.code < 200:  # An interim reply; the real one follows.
            return
        answer, self._answer = self._answer, None
        is_expected = answer is not None and not answer.done()
        self.is_usable = is_expected and self._parser.should_keep_alive()
        if answer is not None and is_expected:
            answer.set_result(response)


class DirectPool:
    def __init__(self, server: URL, settings: NetworkingSettings) -> None:
        self._server = server
        self._settings = settings
        self._loop = asyncio.get_running_loop()
        self._prefix = server.raw_path.rstrip("/")
        self._host = server.raw_authority
        self._idle: list[_Connection] = []

    async def exchange(
        self,
        line: tuple[str, str],
        headers: Iterable[tuple[str, str]],
        body: bytes,
        tls: ssl.SSLContext,
    ) -> Response:
        """`line` is the method and the quoted path. Every failure is an OSError."""
        head = f"{line[0]} {self._prefix}{line[1]} HTTP/1.1\r\nHost: {self._host}\r\n"
        head += "".join([f"{name}: {value}\r\n" for name, value in headers])
        connection = self._take(tls) or await self._connect(tls)
        timeout, answer = self._settings.request_timeout, self._loop.create_future()
        alarm = timeout and self._loop.call_later(timeout, lambda: connection.close(TimeoutError()))
        try:
            check_tenure()
            connection.send(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body, answer)
            response: Response = await answer
        except BaseException:
            answer.cancel()
            connection.close()
            raise
        finally:
            if alarm:
                alarm.cancel()
        connection.idle_since = self._loop.time()
        if connection.is_usable:
            self._idle.append(connection)
        else:
            connection.close()
        return response

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _take(self, tls: ssl.SSLContext) -> _Connection | None:
        while self._idle:
            connection = self._idle.pop()
            is_fresh = self._loop.time() < connection.idle_since + _MAX_IDLE
            if connection.is_usable and connection.tls is tls and is_fresh:
                return connection
            connection.close()
        return None

    async def _connect(self, tls: ssl.SSLContext) -> _Connection:
        server, settings = self._server, self._settings
        try:
            async with asyncio.timeout(settings.connect_timeout or settings.request_timeout):
                _, connection = await self._loop.create_connection(
                    lambda: _Connection(tls),
                    server.raw_host or "",
                    server.port or 0,
                    ssl=tls if server.scheme == "https" else None,
                )
        except OSError as error:
            raise NotConnectedError from error
        return connection
