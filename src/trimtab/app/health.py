"""Answers liveness and readiness probes, and Prometheus."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any
from urllib.parse import urlsplit

import msgspec

from trimtab.errors import TrimtabError
from trimtab.values.json import to_json
from trimtab.webhooks.address import listening_host


class Endpoint(msgspec.Struct, frozen=True):
    host: str
    port: int
    path: str

    @classmethod
    def parse(cls, url: str) -> "Endpoint":
        with contextlib.suppress(ValueError):
            parts = urlsplit(url)
            if parts.scheme == "http" and parts.path not in ("/readyz", "/metrics"):
                return cls(parts.hostname or "localhost", parts.port or 80, parts.path or "/")
        raise TrimtabError(f"-L takes a URL like http://0.0.0.0:8080/healthz, not {url!r}.")


class Checks(msgspec.Struct, frozen=True):
    problems: Callable[[], dict[str, str]]
    is_ready: Callable[[], bool]
    probe: Callable[[], Awaitable[dict[str, Any]]]
    metrics: Callable[[], bytes]


@contextlib.asynccontextmanager
async def serve_health(endpoint: Endpoint, checks: Checks) -> AsyncIterator[None]:
    from aiohttp import web

    async def answer(request: web.BaseRequest) -> web.Response:
        if request.path == "/metrics":
            kind = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
            return web.Response(body=checks.metrics(), headers=kind)
        if request.path not in (endpoint.path, "/readyz"):
            return web.Response(status=404)
        try:
            is_liveness = request.path == endpoint.path
            probed = to_json(await checks.probe(), "the probes") if is_liveness else {}
        except TrimtabError as error:
            return web.json_response({"down": {"probes": str(error)}}, status=500)
        down = checks.problems()
        # A restart cures neither a 403 nor an outage, so those fail readiness, not liveness.
        is_unready = request.path == "/readyz" and not checks.is_ready()
        return web.json_response(
            probed | ({"down": down} if down else {}), status=503 if is_unready else 200
        )

    runner = web.ServerRunner(web.Server(answer, access_log=None), shutdown_timeout=0.5)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, listening_host(endpoint.host), endpoint.port).start()
        except OSError as error:
            raise TrimtabError(
                f"Can't listen on {endpoint.host}:{endpoint.port}: {error.strerror}. "
                "Give -L another port."
            ) from None
        yield
    finally:
        await runner.cleanup()
