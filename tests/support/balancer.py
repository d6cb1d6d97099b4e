"""A load balancer in front of the relay: it ends TLS, and closes connections in many ways."""

import asyncio
import contextlib
import socket
import ssl
import struct
import time
from urllib.parse import urlsplit

from support.relay import write_kubeconfig

from trimtab.webhooks.certificates import self_signed

ENDINGS = ("close_notify", "fin", "rst", "mid-event")


class Balancer:
    def __init__(self, relay, folder, pem=None):
        self.relay = relay
        self.kubeconfig = folder / "balancer.kubeconfig"
        # One of ENDINGS, with which each watch is closed right after its headers.
        self.ends_watches_at_once = None
        self.watches_opened = 0
        self._writers = {}
        self._last_reply = time.monotonic()
        self._pem = folder / "balancer.pem"
        self._pem.write_bytes(pem or b"".join(self_signed(["127.0.0.1"], None)))

    def __enter__(self):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self._pem)
        self._server = self.relay._call(asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=tls))
        self.write_kubeconfig()
        return self

    def __exit__(self, *_):
        self.close_all("rst")
        self.relay._call(self.relay._do(self._server.close))

    @property
    def idle_for(self):
        return time.monotonic() - self._last_reply

    def write_kubeconfig(self, proxy=None, user=None):
        cluster = {
            "server": f"https://127.0.0.1:{self._server.sockets[0].getsockname()[1]}",
            "certificate-authority": str(self._pem),
            "proxy-url": proxy,
        }
        return write_kubeconfig(self.kubeconfig, cluster, user or {"token": self.relay.plane.token})

    def close_all(self, ending):
        """Watches, and idle connections too."""

        async def close():
            for writer, is_watch in list(self._writers.items()):
                _end(writer, ending, is_watch)
            await asyncio.sleep(0)  # The sockets are closed in the loop's next turn.

        self.relay._call(close())

    async def _serve(self, reader, writer):
        async def send_requests():
            with contextlib.suppress(OSError), contextlib.closing(far_writer):
                while data := await reader.read(2**16):
                    self._writers[writer] = b"watch=true" in data
                    far_writer.write(data)

        self._writers[writer] = False
        far_reader, far_writer = await asyncio.open_connection(
            "127.0.0.1", urlsplit(self.relay.url).port
        )
        sending = asyncio.create_task(send_requests())
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while (data := await far_reader.read(2**16)) and not writer.is_closing():
                opens = self._writers[writer] and data.startswith(b"HTTP/1.1 200")
                self._last_reply = time.monotonic()
                self.watches_opened += opens
                if opens and self.ends_watches_at_once:
                    writer.write(data[: data.index(b"\r\n\r\n") + 4])
                    _end(writer, self.ends_watches_at_once, is_watch=True)
                else:
                    writer.write(data)
        await sending
        del self._writers[writer]


def _end(writer, ending, is_watch):
    if writer.is_closing():
        return
    if ending == "rst":
        linger = struct.pack("ii", 1, 0)
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
    if ending == "mid-event" and is_watch:
        writer.write(b'400\r\n{"type": "ADDED", "obj')
    if ending in ("fin", "rst"):
        writer.transport.abort()
    else:
        writer.close()
