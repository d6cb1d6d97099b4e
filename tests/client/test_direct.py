"""The connections that carry writes, against whatever a gateway might answer."""

import asyncio
import contextlib
import ssl

import pytest
from yarl import URL

from trimtab.client.direct import DirectPool, NotConnectedError
from trimtab.core.settings import NetworkingSettings
from trimtab.testing.control_plane import free_port

TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
CLOSE, HANG = object(), object()


@contextlib.asynccontextmanager
async def gateway(*scripts, timeout=30):
    """Answers each request with the next script. Yields a sender, and the connections made."""
    todo, connections = list(scripts), []

    async def serve(reader, writer):
        connections.append(writer)
        with contextlib.suppress(EOFError, ConnectionError), contextlib.closing(writer):
            while await reader.readuntil(b"\r\n\r\nbody"):
                for part in todo.pop(0):
                    if part is CLOSE:
                        return
                    if part is not HANG:
                        writer.write(part)
                        await asyncio.sleep(0)

    with contextlib.closing(await asyncio.start_server(serve, "127.0.0.1", 0)) as server:
        url = URL(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        with contextlib.closing(
            DirectPool(url, NetworkingSettings(request_timeout=timeout))
        ) as pool:
            yield lambda tls=TLS: pool.exchange(("PATCH", "/x"), [], b"body", tls), connections


@pytest.mark.parametrize(
    ("script", "is_reused"),
    [
        ([bytes([byte]) for byte in OK], True),
        (
            [
                b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\no\r\n",
                b"1\r\nk\r\n0\r\n\r\n",
            ],
            True,
        ),
        ([b"HTTP/1.1 100 Continue\r\n\r\n", OK], True),
        ([OK.replace(b"OK\r\n", b"OK\r\nConnection: close\r\n")], False),
        ([b"HTTP/1.0 200 OK\r\n\r\nok", CLOSE], False),
        ([OK + b"HTTP/1.1 408 Timeout\r\nContent-Length: 0\r\n\r\n"], False),
    ],
)
async def test_each_way_to_frame_a_reply(script, is_reused):
    async with gateway(script, [OK]) as (send, connections):
        assert [(it.code, it.data) for it in (await send(), await send())] == [(200, b"ok")] * 2
        assert len(connections) == (1 if is_reused else 2)


@pytest.mark.parametrize("script", [[CLOSE], [OK[:-1], CLOSE], [b"SSH-2.0\r\n"], [HANG]])
async def test_a_broken_reply_is_an_error_and_its_connection_is_never_used_again(script):
    async with gateway(script, [OK], timeout=2) as (send, connections):
        with pytest.raises(OSError) as caught:
            await send()
        assert not isinstance(caught.value, NotConnectedError)
        assert ((await send()).data, len(connections)) == (b"ok", 2)


async def test_a_cancelled_request_or_a_new_certificate_gets_a_new_connection():
    async with gateway([OK], [HANG], [OK], [OK]) as (send, connections):
        await send()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(send(), 0.5)
        await send()
        await send(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        assert len(connections) == 3


async def test_a_refused_connection_says_that_nothing_was_sent():
    pool = DirectPool(URL(f"http://127.0.0.1:{free_port()}"), NetworkingSettings())
    with pytest.raises(NotConnectedError):
        await pool.exchange(("POST", "/"), [], b"", TLS)
