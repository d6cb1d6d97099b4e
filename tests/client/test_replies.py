"""F39 and F53: what a gateway may answer in the server's place, directly and through aiohttp."""

import asyncio
import contextlib
import gzip
import itertools
import json
import zlib

import pytest
from aiohttp import web
from support.lab import manifest
from support.relay import Relay, write_kubeconfig

import trimtab

MAPS = trimtab.Resource("", "v1", "configmaps", "ConfigMap")
BODY = manifest("ConfigMap", "a", None, "v1", uid="u", resourceVersion="1")
EMPTY_LIST = b'{"metadata": {"resourceVersion": "1"}}'
OK = b"HTTP/1.1 200 OK\r\n"
MEGABYTE = b"x" * 2**20


@pytest.fixture(params=["direct", "proxied"])
def connect(request, tmp_path):
    """With a plain HTTP server, a proxy is asked as the server would be, so one can be both."""

    def connect(url, token="t", namespace="default"):
        cluster = {"server": url, "proxy-url": url if request.param == "proxied" else None}
        path = write_kubeconfig(tmp_path / "config", cluster, {"token": token})
        settings = trimtab.OperatorSettings()
        settings.networking.error_backoffs, settings.networking.request_timeout = (), 20
        return trimtab.Client(path, namespace=namespace, settings=settings)

    return connect


@contextlib.asynccontextmanager
async def gateway(connect, head, pieces=(), *, only_watches=False):
    """Sends the head and then the pieces. It gives up at 300 MiB, and closes."""

    async def serve(reader, writer):
        with contextlib.suppress(EOFError, OSError), contextlib.closing(writer):
            while b"watch=" not in await reader.readuntil(b"\r\n\r\n") and only_watches:
                writer.write(OK + b"Content-Length: %d\r\n\r\n" % len(EMPTY_LIST) + EMPTY_LIST)
            sent = 0
            for piece in itertools.chain([head], pieces):
                writer.write(piece)
                await writer.drain()
                await asyncio.sleep(0)
                if (sent := sent + len(piece)) > 300 * 2**20:
                    break

    with contextlib.closing(await asyncio.start_server(serve, "127.0.0.1", 0)) as server:
        async with connect(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}") as client:
            yield client


def packed(name=b"gzip"):
    return OK + b"Content-Encoding: %s\r\n\r\n" % name


CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
ENDLESS = {
    "body": (OK + b"\r\n", MEGABYTE, "larger than 128 MiB"),
    "error": (b"HTTP/1.1 500 Oops\r\n\r\n", MEGABYTE, "larger than 128 MiB"),
    "length": (OK + b"Content-Length: 9999999999\r\n\r\n", b"x", "larger than 128 MiB"),
    "header": (OK + b"X: ", MEGABYTE, "headers"),
    "headers": (OK, b"X: y\r\n" * 10_000, "headers"),
    "trailers": (CHUNKED + b"0\r\n", b"X: y\r\n" * 10_000, "headers"),
}


@pytest.mark.parametrize("case", ENDLESS)
async def test_an_endless_reply_is_refused(connect, case):
    head, piece, message = ENDLESS[case]
    async with gateway(connect, head, itertools.repeat(piece)) as client, asyncio.timeout(15):
        with pytest.raises(trimtab.UnreachableError, match=message):
            await client.get(MAPS, "a")


@pytest.mark.parametrize("connect", ["direct"], indirect=True)  # aiohttp skips them unseen.
async def test_endless_interim_replies_are_refused(connect):
    pieces = itertools.repeat(b"HTTP/1.1 100 Continue\r\n\r\n" * 1000)
    async with gateway(connect, b"", pieces) as client, asyncio.timeout(15):
        with pytest.raises(trimtab.UnreachableError, match="headers"):
            await client.get(MAPS, "a")


@pytest.mark.parametrize(
    ("head", "body", "message"),
    [
        (packed(), gzip.compress(MEGABYTE) * 200, "larger than 128 MiB"),
        (packed(), gzip.compress(b"") * 200_000, "over 100,000 gzip members"),
        (OK + b"\r\n", b'{"items": [' + b"[]," * 5_000_000 + b"0]}", "over 4,000,000 values"),
        (packed(b"br"), b"x", "compressed with 'br'"),
    ],
    ids=["bomb", "members", "values", "brotli"],
)
async def test_a_reply_that_would_cost_too_much_to_read_is_refused(connect, head, body, message):
    async with gateway(connect, head, [body]) as client:
        with pytest.raises(trimtab.UnreachableError, match=message):
            await client.get(MAPS, "a")


@pytest.mark.parametrize(
    ("head", "pieces", "message"),
    [
        (b"HTTP/1.1 403 No\r\n\r\n", itertools.repeat(MEGABYTE), "larger than 128 MiB"),
        (packed(), itertools.repeat(gzip.compress(MEGABYTE) * 100), "longer than 64 MiB"),
        (OK + b"\r\n", [b'{"type": "ADDED", "object": [' + b"0," * 5_000_000 + b"0]}\n"], "values"),
    ],
    ids=["error", "bomb", "values"],
)
async def test_a_watch_is_limited_too(connect, head, pieces, message):
    async with gateway(connect, head, pieces, only_watches=True) as client, asyncio.timeout(15):
        with pytest.raises(trimtab.UnreachableError, match=message):
            await anext(client.watch(MAPS))


@pytest.mark.parametrize("name", [b"gzip", b"GZIP", b"x-gzip", b"identity, gzip"])
async def test_gzip_may_have_several_members_and_any_spelling(connect, name):
    data = json.dumps(BODY).encode()
    members = [gzip.compress(data[:9]), gzip.compress(b""), gzip.compress(data[9:])]
    async with gateway(connect, packed(name), members) as client:
        assert await client.get(MAPS, "a") == BODY


async def test_a_compressed_watch_is_read_as_it_comes(connect):
    packer, event = zlib.compressobj(wbits=31), {"type": "ADDED", "object": BODY}
    data = packer.compress(json.dumps(event).encode() + b"\n") + packer.flush(zlib.Z_SYNC_FLUSH)
    async with (
        gateway(connect, packed(), [data], only_watches=True) as client,
        asyncio.timeout(15),
        contextlib.aclosing(client.watch(MAPS)) as events,
    ):
        assert await anext(events) == event


async def test_a_list_whose_page_is_too_large_is_read_in_smaller_ones(lab):
    def inflate(seen):
        if int(seen.query.get("limit", 0)) > 40:
            return web.Response(
                body=gzip.compress(MEGABYTE) * 130, headers={"Content-Encoding": "gzip"}
            )
        return None

    names = [lab.core("ConfigMap", f"m{it:02}")["metadata"]["name"] for it in range(40)]
    lab.relay.rule = inflate
    async with trimtab.Client(lab.relay.kubeconfig, namespace=lab.cluster.namespace) as client:
        assert [it["metadata"]["name"] for it in await client.list(MAPS)] == names
    assert [it.query["limit"] for it in lab.relay.requests] == ["500", "31", "31"]


async def test_a_list_whose_pages_go_in_a_circle_is_refused(lab):
    page = {"metadata": {"continue": "again"}, "items": [BODY]}
    lab.relay.rule = lambda _: web.json_response(page)
    async with trimtab.Client(lab.relay.kubeconfig) as client, asyncio.timeout(5):
        with pytest.raises(trimtab.UnreachableError, match="same page"):
            await client.list(MAPS)


def moved(code, location):
    return web.Response(status=code, headers={"Location": location})


async def test_redirects_on_the_same_server_are_followed(lab, connect):
    def redirect(seen):
        if "moved" in seen.query:
            return None
        code = next(reads if seen.method == "GET" else writes)
        query = "&".join(f"{key}={it}" for key, it in (seen.query | {"moved": 1}).items())
        return moved(code, f"{next(bases)}{seen.path}?{query}")

    reads, writes = itertools.cycle([301, 302, 303, 307, 308]), itertools.cycle([307, 308])
    bases, lab.relay.rule = itertools.cycle(["", lab.relay.url]), redirect
    async with connect(lab.relay.url, lab.relay.plane.token, lab.cluster.namespace) as client:
        made = await client.create(manifest("ConfigMap", "a", None, "v1"))
        async with contextlib.aclosing(client.watch("configmaps")) as events:
            assert (await anext(events))["object"] == made
            await client.patch("configmaps", "a", {"data": {"k": "v"}})
            assert (await anext(events))["object"]["data"] == {"k": "v"}


async def test_other_redirects_are_refused_and_nothing_reaches_another_server(
    lab, connect, tmp_path
):
    (tmp_path / "other").mkdir()
    with Relay(lab.relay.plane, tmp_path / "other") as other:
        async with connect(lab.relay.url, lab.relay.plane.token) as client:
            for code, location, message in [
                (307, f"{other.url}/api?code=s3cret", f"another server, {other.url}"),
                (307, other.url.removeprefix("http:"), "another server"),
                (307, f"{lab.relay.url}@{other.url.removeprefix('http://')}", "another server"),
                (307, lab.relay.url.replace("http:", "https:"), "another server"),
                (307, "http://[", "no usable Location"),
                (307, "/round and round", "over 10 times"),
                (302, "/api", "would turn the PATCH into a GET"),
            ]:
                lab.relay.rule = lambda _, code=code, location=location: moved(code, location)
                with pytest.raises(trimtab.APIError, match=message) as caught:
                    await client.patch(MAPS, "a", {})
                assert "s3cret" not in str(caught.value)
        assert other.requests == []
