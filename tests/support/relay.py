"""A loopback proxy in front of the real API server, which records requests and injects faults."""

import asyncio
import json
import ssl
import threading
import time
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web
from yarl import URL

PASSED_ON = ("Accept", "Authorization", "Content-Type", "If-None-Match", "User-Agent")
PASSED_BACK = ("Content-Type", "ETag", "Retry-After", "Warning")
# A rule returns this to let the server act, and then lose its reply.
LOSE_REPLY = object()


@dataclass
class Seen:
    method: str
    path: str
    query: dict
    headers: dict
    body: bytes
    time: float = field(default_factory=time.monotonic)
    code: int | None = None

    @property
    def is_watch(self):
        return "watch" in self.query


def refusal(code, reason="Refused", retry_after=None, **details):
    status = {"kind": "Status", "code": code, "reason": reason, "message": f"relay says {reason}"}
    headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
    return web.json_response(status | {"details": details}, status=code, headers=headers)


class Relay:
    def __init__(self, plane, folder, prefix=""):
        self.plane = plane
        self.prefix = prefix
        self.requests = []
        # Given each request, on the relay's loop. It may be async, and may return a response.
        self.rule = None
        self.kubeconfig = folder / "relay.kubeconfig"
        self._watches = set()
        self._silenced = set()
        self._unanswered = set()
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self._call(self._start())
        write_kubeconfig(self.kubeconfig, {"server": self.url}, {"token": self.plane.token})
        return self

    def __exit__(self, *_):
        self._call(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def writes(self, name=None):
        """Those to objects of that name, or else all but events."""
        writes = [it for it in self.requests if it.method != "GET" and "/events" not in it.path]
        return [it for it in writes if name is None or name in it.path.split("/")[-2:]]

    def answered_writes(self, name=None):
        """With their codes. Others see a write on the server before its reply arrives here."""
        writes = self.writes(name)
        self._call(self._await_answers())
        return writes

    def silence_open_watches(self):
        """They stay open and bring nothing more. New ones work."""
        self._silenced |= self._watches

    def hold_watches(self):
        self._flowing.clear()

    def release_watches(self):
        self._call(self._do(self._flowing.set))

    def cut_watches(self):
        self._call(self._do(lambda: [it.abort() for it in list(self._watches)]))

    async def _do(self, function):
        function()

    async def _await_answers(self):
        await asyncio.gather(*self._unanswered, return_exceptions=True)

    def _call(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start(self):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.load_verify_locations(self.plane.certificate_authority)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls, limit=0), timeout=aiohttp.ClientTimeout()
        )
        server = web.Server(self._handle, access_log=None, handler_cancellation=True)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}{self.prefix}"

    async def _stop(self):
        await self._runner.cleanup()
        await self._session.close()
        await self._await_answers()

    async def _handle(self, request):
        if not request.path.startswith(f"{self.prefix}/"):
            return web.Response(status=404)
        headers = {name: request.headers[name] for name in PASSED_ON if name in request.headers}
        path = request.path.removeprefix(self.prefix)
        seen = Seen(
            request.method, path, dict(request.query), headers, await request.content.read()
        )
        self.requests.append(seen)
        verdict = self.rule and self.rule(seen)
        verdict = await verdict if asyncio.iscoroutine(verdict) else verdict
        if isinstance(verdict, web.StreamResponse):
            seen.code = verdict.status
            return verdict
        target = request.rel_url.raw_path_qs.removeprefix(self.prefix)
        url = URL(self.plane.url + target, encoded=True)
        transport = request.transport
        try:
            async with await self._forward(seen, url) as upstream:
                if verdict is not LOSE_REPLY:
                    return await self._stream(request, upstream, seen.is_watch)
        except (aiohttp.ClientError, ConnectionError):
            pass
        finally:
            self._watches.discard(transport)
        transport.abort()
        return web.Response()

    async def _forward(self, seen, url):
        async def ask():
            upstream = await self._session.request(
                seen.method, url, headers=seen.headers, data=seen.body or None
            )
            seen.code = upstream.status
            return upstream

        if seen.method == "GET":
            return await ask()
        # A write whose sender is killed may still land, so its code is waited for.
        asking = asyncio.create_task(ask())
        self._unanswered.add(asking)
        asking.add_done_callback(self._unanswered.discard)
        return await asyncio.shield(asking)

    async def _stream(self, request, upstream, is_watch):
        headers = [(name, it) for name in PASSED_BACK for it in upstream.headers.getall(name, ())]
        if not is_watch:
            return web.Response(status=upstream.status, headers=headers, body=await upstream.read())
        response = web.StreamResponse(status=upstream.status, headers=headers)
        self._watches.add(request.transport)
        await response.prepare(request)
        async for chunk in upstream.content.iter_any():
            await self._flowing.wait()
            if request.transport not in self._silenced:
                await response.write(chunk)
        if request.transport in self._silenced:
            await asyncio.Future()
        return response


def write_kubeconfig(path, cluster, user, namespace=None):
    context = {"cluster": "c", "user": "u", "namespace": namespace}
    config = {
        "current-context": "x",
        "contexts": [{"name": "x", "context": context}],
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": user}],
    }
    path.write_text(json.dumps(config))
    return path
