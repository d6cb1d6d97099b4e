"""Takes reviews over HTTPS. Its certificate can be changed while it listens."""

import logging
import socket
import ssl
from collections.abc import Awaitable, Callable
from typing import Any, Final

from aiohttp import web

from trimtab.errors import TrimtabError
from trimtab.values.json import MAX_DEPTH, Json, decode, encode
from trimtab.values.json_size import exceeds_values
from trimtab.webhooks.address import listening_host

# The API server takes objects of up to 3 MiB, and a review holds one or two.
MAX_BODY: Final = 32 * 2**20
# It stores up to 1.5 MiB of an object, in which a value takes two bytes or more.
MAX_VALUES: Final = 2_000_000

_HEADERS: Final = {"Content-Type": "application/json"}

Answer = Callable[[Any, web.BaseRequest], Awaitable[Json]]

logger = logging.getLogger("trimtab.webhooks")


class RefusedError(Exception):
    """There is no review to answer with."""

    def __init__(self, code: int, text: str) -> None:
        self.code, self.text = code, text


class Server:
    def __init__(
        self, routes: Callable[[str], Answer | None], context: ssl.SSLContext | None
    ) -> None:
        self._routes = routes
        self._context = context
        # Go's client keeps idle connections for 90 s, and must be the one to close them.
        self._server = web.Server(self._handle, access_log=None, keepalive_timeout=120)
        self._runner = web.ServerRunner(self._server, shutdown_timeout=2)

    async def start(self, host: str | None, port: int) -> int:
        """Returns the port, since 0 stands for any."""
        host = listening_host(host)
        if self._context is not None:
            self._context.sni_callback = self._choose
        if not port:  # Choose one now, or each address of the host would get a different one.
            family = socket.AF_INET6 if ":" in (host or "") else socket.AF_INET
            with socket.create_server((host or "", 0), family=family) as probe:
                port = probe.getsockname()[1]
        await self._runner.setup()
        try:
            await web.TCPSite(self._runner, host, port, ssl_context=self._context).start()
        except OSError as error:
            await self._runner.cleanup()
            raise TrimtabError(
                f"The webhooks can't listen on {host or ''}:{port}: {error.strerror or error}. "
                "Choose another place with --webhook-listen [HOST:]PORT."
            ) from None
        return port

    def use_context(self, context: ssl.SSLContext | None) -> None:
        """Serve that context's certificate on connections that open from now on."""
        self._context = context

    async def stop(self) -> None:
        await self._runner.cleanup()

    def _choose(self, connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        connection.context = self._context or connection.context

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        try:
            if (answer := self._routes(request.path)) is None:
                raise RefusedError(404, "This operator has no such webhook.")
            if request.method != "POST":
                raise RefusedError(405, "A review is sent with POST.")
            try:
                data = encode(await answer(await _read(request), request))
            except RecursionError:  # What can still be decoded may be too deep to compare.
                raise RefusedError(
                    400, f"It is nested too deeply. Keep it under {MAX_DEPTH} levels."
                ) from None
        except RefusedError as error:
            response = web.Response(status=error.code, text=error.text)
            response.force_close()
            return response
        return web.Response(body=data, headers=_HEADERS)


async def _read(request: web.BaseRequest) -> Any:
    stream, data, size = request.content, bytearray(), request.content_length or 0
    next_count = MAX_VALUES
    while size <= MAX_BODY and not stream.at_eof():
        data += stream.read_nowait() or await stream.readany()
        size = len(data)
        # Count each time the size has doubled, so that a flood of values is refused early.
        if size >= next_count:
            _check_values(data)
            next_count = 2 * size
    if size > MAX_BODY:
        raise RefusedError(413, f"A review may have up to {MAX_BODY // 2**20} MiB.")
    _check_values(data)
    try:
        return decode(data)
    except ValueError as error:
        raise RefusedError(400, f"The body is not JSON: {error}") from None


def _check_values(data: bytearray) -> None:
    if exceeds_values(data, MAX_VALUES):
        raise RefusedError(413, f"A review may hold up to {MAX_VALUES:,} values.")
