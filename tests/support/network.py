"""Certificates, and CONNECT and SOCKS5 proxies that only ever lead to loopback."""

import asyncio
import contextlib
import ipaddress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID


class Certificate:
    def __init__(self, name, group="none", issuer=None, *, has_key_id=False, address=None):
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = x509.Name(
            [
                x509.NameAttribute(NameOID.COMMON_NAME, name),
                x509.NameAttribute(NameOID.ORGANIZATION_NAME, group),
            ]
        )
        signer, now = issuer or self, datetime.now(UTC)
        builder = x509.CertificateBuilder(
            signer._name,
            self._name,
            self._key.public_key(),
            x509.random_serial_number(),
            now - timedelta(hours=1),
            now + timedelta(days=1),
        ).add_extension(x509.BasicConstraints(issuer is None, None), critical=True)
        self._has_key_id = has_key_id
        extensions = []
        if has_key_id:
            extensions += [x509.SubjectKeyIdentifier.from_public_key(self._key.public_key())]
        if issuer and issuer._has_key_id:
            key = issuer._key.public_key()
            extensions += [x509.AuthorityKeyIdentifier.from_issuer_public_key(key)]
        if address:
            names = [x509.IPAddress(ipaddress.ip_address(address))]
            extensions += [x509.SubjectAlternativeName(names)]
        for extension in extensions:
            builder = builder.add_extension(extension, critical=False)
        pem = serialization.Encoding.PEM
        self.pem = builder.sign(signer._key, hashes.SHA256()).public_bytes(pem)
        self.key = self._key.private_bytes(
            pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )


@contextlib.asynccontextmanager
async def tunnel():
    """Yields its port and the hosts that it was asked for. It takes each for 127.0.0.1."""
    asked = []

    async def pump(reader, writer):
        with contextlib.suppress(ConnectionError), contextlib.closing(writer):
            while data := await reader.read(65536):
                writer.write(data)

    async def serve(reader, writer):
        if await reader.readexactly(1) == b"\x05":
            await reader.readexactly((await reader.readexactly(1))[0])
            writer.write(b"\x05\x00")
            is_name = (await reader.readexactly(4))[3] == 3
            host = await reader.readexactly((await reader.readexactly(1))[0] if is_name else 4)
            host = host if is_name else str(ipaddress.ip_address(host)).encode()
            port = int.from_bytes(await reader.readexactly(2))
            writer.write(b"\x05\x00\x00\x01" + bytes(6))
        else:
            host, port = (await reader.readuntil(b"\r\n\r\n")).split()[1].split(b":")
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        asked.append(host.decode())
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", int(port))
        await asyncio.gather(pump(reader, far_writer), pump(far_reader, writer))

    with contextlib.closing(await asyncio.start_server(serve, "127.0.0.1", 0)) as server:
        yield server.sockets[0].getsockname()[1], asked
