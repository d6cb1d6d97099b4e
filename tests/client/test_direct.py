"""The connections that carry requests and watches, against whatever a gateway might answer."""

import asyncio
import contextlib
import gzip
import socket
import ssl
import threading

import pytest
import uvloop

from trimtab.client.auth.credentials import Credentials
from trimtab.client.http.direct import DirectRoute
from trimtab.client.http.requests import NotConnectedError, Request
from trimtab.settings import OperatorSettings
from trimtab.testing.control_plane import free_port
from trimtab.webhooks.certificates import self_signed

LOGIN = Credentials((), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), 0)
READ, WRITE = Request("GET", "/x"), Request("PATCH", "/x", body=b"body")
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
CLOSE, HANG = object(), object()


@contextlib.asynccontextmanager
async def serving(*scripts, timeout=30, host="127.0.0.1"):
    """Answers each request with the next script. Yields the route, and the connections made."""
    todo, connections = list(scripts), []

    async def serve(reader, writer):
        connections.append(writer)
        with contextlib.suppress(EOFError, ConnectionError), contextlib.closing(writer):
            while head := await reader.readuntil(b"\r\n\r\n"):
                await reader.readexactly(0 if head.startswith(b"GET") else len(WRITE.body))
                for part in todo.pop(0):
                    if part is CLOSE:
                        return
                    if part is not HANG:
                        writer.write(part)
                        await asyncio.sleep(0)

    with contextlib.closing(await asyncio.start_server(serve, "127.0.0.1", 0)) as server:
        settings = OperatorSettings()
        settings.networking.request_timeout = settings.watching.inactivity_timeout = timeout
        route = DirectRoute(f"http://{host}:{server.sockets[0].getsockname()[1]}", settings)
        try:
            yield route, connections
        finally:
            await route.close()


@contextlib.asynccontextmanager
async def gateway(*scripts, **options):
    async with serving(*scripts, **options) as (route, connections):
        yield lambda request=WRITE, login=LOGIN: route.exchange(request, login), connections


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
        await send(login=Credentials((), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), 0))
        assert len(connections) == 3


async def test_a_refused_connection_says_that_nothing_was_sent():
    route = DirectRoute(f"http://127.0.0.1:{free_port()}", OperatorSettings())
    with pytest.raises(NotConnectedError):
        await route.exchange(WRITE, LOGIN)


async def test_only_a_read_is_repeated_when_a_kept_connection_turns_out_to_be_closed():
    async with gateway([OK], [CLOSE], [OK], [CLOSE], host="localhost") as (send, connections):
        await send()
        assert ((await send(READ)).data, len(connections)) == (b"ok", 2)
        with pytest.raises(ConnectionResetError):
            await send()


async def test_a_compressed_reply_is_unpacked_and_a_damaged_one_is_an_error():
    def reply(data):
        head = f"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: {len(data)}\r\n\r\n"
        return [head.encode() + data]

    packed = gzip.compress(b"ok" * 1000)
    async with gateway(reply(packed), reply(packed[:-9])) as (send, _):
        assert (await send(READ)).data == b"ok" * 1000
        with pytest.raises(OSError, match="damaged"):
            await send(READ)


@pytest.mark.parametrize(
    ("ending", "error"), [(b"0\r\n\r\n", None), (CLOSE, ConnectionResetError), (HANG, TimeoutError)]
)
async def test_a_stream_gives_all_that_arrived_before_its_end(ending, error):
    async with serving([CHUNKED + b"2\r\nok\r\n", ending], timeout=2) as (route, _):
        with contextlib.closing(await route.open(READ, LOGIN)) as stream:
            assert (stream.reply.code, await stream.read()) == (200, b"ok")
            with pytest.raises(error) if error else contextlib.nullcontext():
                assert await stream.read() == b""


async def test_a_slow_reader_holds_the_server_back_and_loses_nothing():
    chunk = b"100000\r\n" + b"x" * 2**20 + b"\r\n"
    async with serving([CHUNKED, *[chunk] * 40, b"0\r\n\r\n"]) as (route, _):
        with contextlib.closing(await route.open(READ, LOGIN)) as stream:
            for _ in range(2000):  # Turns of the loop, in which all of it could arrive.
                await asyncio.sleep(0)
            sizes = []
            while data := await stream.read():
                sizes.append(len(data))
    assert sum(sizes) == 40 * 2**20
    assert max(sizes) < 2 * 2**20


async def test_closing_the_route_ends_its_streams():
    async with serving([CHUNKED, HANG], timeout=5) as (route, _):
        stream = await route.open(READ, LOGIN)
        await route.close()
        with pytest.raises(ConnectionResetError):
            await stream.read()


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_a_large_reply_is_whole_when_the_server_closes_tls_right_after_it(run, tmp_path):
    certificate, key = self_signed(["127.0.0.1"], None)
    (tmp_path / "pem").write_bytes(certificate + key)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "pem")
    login = Credentials((), ssl.create_default_context(cadata=certificate.decode()), 0)
    login.tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    sizes = [70_000, 200_000, 1_000_000] * 10

    def serve():
        for size in sizes:
            with context.wrap_socket(listener.accept()[0], server_side=True) as connection:
                connection.recv(2**16)
                head = b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: %d\r\n\r\n"
                connection.sendall(head % size + b"x" * size)

    async def fetch():
        route = DirectRoute(f"https://127.0.0.1:{listener.getsockname()[1]}", OperatorSettings())
        return [len((await route.exchange(READ, login)).data) for _ in sizes]

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        assert run(fetch()) == sizes


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
@pytest.mark.parametrize("ending", ["close", "abort"])
def test_a_gateway_that_hangs_up_right_after_the_handshake_is_a_lost_connection(
    run, ending, tmp_path
):
    (tmp_path / "pem").write_bytes(b"".join(self_signed(["127.0.0.1"], None)))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "pem")
    login = Credentials((), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), 0)
    login.tls.load_verify_locations(tmp_path / "pem")
    # Only up to TLS 1.2 can the end arrive together with the handshake's last message.
    context.maximum_version = ssl.TLSVersion.TLSv1_2

    async def fetch():
        server = await asyncio.start_server(
            lambda _, writer: getattr(writer.transport, ending)(), "127.0.0.1", 0, ssl=context
        )
        with contextlib.closing(server):
            url = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            route = DirectRoute(url, OperatorSettings())
            for send in [route.exchange, route.open] * 5:
                with pytest.raises(OSError):
                    await send(READ, login)

    run(fetch())
