"""Kopf's webhook server classes, for `settings.admission.server`."""

import asyncio
import base64
import contextlib
import logging
import ssl
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final, Self

from trimtab.client.auth.tls import load_pair, read_pem
from trimtab.client.http.requests import Request
from trimtab.compat.types import WebhookClientConfig, WebhookFn
from trimtab.errors import TrimtabError
from trimtab.handlers.event_poster import current_poster
from trimtab.settings import SettingError

_File = str | Path | None
_EVERYWHERE: Final = {None: "localhost", "": "localhost", "0.0.0.0": "127.0.0.1", "::": "::1"}
_NO_TUNNEL: Final = (
    "Trimtab opens no ngrok tunnel. Open one yourself, drop settings.admission.server, and "
    "run with --webhook-url and --webhook-listen. `trimtab dev` needs no tunnel."
)
logger = logging.getLogger("trimtab.webhooks")


@dataclass(kw_only=True, repr=False, eq=False)
class WebhookServer:
    """A server for `settings.admission.server`. It listens on `addr` and `port`, reached as `host`.

    Without `certfile` and `pkeyfile`, it makes a certificate that lasts as long as the process.
    """

    DEFAULT_HOST = None  # type: str | None

    addr: str | None = None
    port: int | None = None
    path: str | None = None
    host: str | None = None
    cadata: bytes | None = None
    cafile: _File = None
    cadump: _File = None
    context: ssl.SSLContext | None = None
    insecure: bool = False
    certfile: _File = None
    pkeyfile: _File = None
    password: str | None = None
    extra_sans: Iterable[str] = ()
    verify_mode: ssl.VerifyMode | None = None
    verify_cafile: _File = None
    verify_capath: _File = None
    verify_cadata: str | bytes | None = None
    file_check_interval: float = 60

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass

    async def __call__(self, fn: WebhookFn) -> AsyncIterator[WebhookClientConfig]:
        from trimtab.webhooks.https import Server

        prefix = (self.path or "").rstrip("/")

        async def answer(review: Any, http: Any) -> dict[str, Any]:
            peer = http.transport and http.transport.get_extra_info("peercert")
            name = http.path.removeprefix(prefix).lstrip("/")
            return await fn(review, webhook=name or None, headers=dict(http.headers), sslpeer=peer)

        host = self.host or self.DEFAULT_HOST or _EVERYWHERE.get(self.addr) or str(self.addr)
        files = self._files()
        authorities, context = self._tls(host)
        server = Server(
            lambda path: answer if f"{path}/".startswith(f"{prefix}/") else None, context
        )
        port = await server.start(self.addr or None, self.port or 0)
        netloc = f"[{host}]" if ":" in host else host
        url = f"{'https' if context else 'http'}://{netloc}:{port}{self.path or ''}"
        logger.info("Serving webhooks at %s.", url)
        try:
            while True:
                bundle = {"caBundle": base64.b64encode(authorities).decode()} if authorities else {}
                yield WebhookClientConfig(url=url, **bundle)  # type: ignore[typeddict-item]
                served_files = files
                while files == served_files:
                    await asyncio.sleep(self.file_check_interval)
                    # Files that are half replaced are tried again at the next look.
                    with contextlib.suppress(TrimtabError):
                        if (found := self._files()) != files:
                            authorities, context = self._tls(host)
                            server.use_context(context)
                            files = found
        finally:
            await server.stop()

    @staticmethod
    def build_certificate(
        hostnames: Iterable[str], password: str | None = None
    ) -> tuple[bytes, bytes]:
        """A self-signed certificate and its key, as PEM."""
        from trimtab.webhooks.certificates import self_signed

        return self_signed([it for it in hostnames if it not in _EVERYWHERE], password)

    def _files(self) -> list[bytes]:
        paths = filter(None, (self.certfile, self.pkeyfile, self.cafile))
        return [read_pem(Path(it), "the webhook server's file") for it in paths]

    def _tls(self, host: str) -> tuple[bytes | None, ssl.SSLContext | None]:
        if self.insecure and self.context:
            raise TrimtabError("A WebhookServer takes either insecure=True or context=, not both.")
        authorities = self.cadata or (Path(self.cafile).read_bytes() if self.cafile else None)
        context = None if self.insecure else self.context or ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            if context is not None:
                authorities = self._load(context, host, authorities)
        except OSError as error:
            raise TrimtabError(
                f"The webhook server's certificates can't be loaded: {error}"
            ) from None
        if self.cadump and authorities:
            Path(self.cadump).write_bytes(authorities)
        return authorities, context

    def _load(self, context: ssl.SSLContext, host: str, authorities: bytes | None) -> bytes | None:
        trusted = (self.verify_cafile, self.verify_capath, self.verify_cadata)
        if any(trusted):
            context.load_verify_locations(*trusted)
        if self.verify_mode or any(trusted):
            context.verify_mode = self.verify_mode or context.verify_mode or ssl.CERT_OPTIONAL
        if self.certfile and self.pkeyfile:
            context.load_cert_chain(self.certfile, self.pkeyfile, self.password or "")
            return authorities or Path(self.certfile).read_bytes()
        own = _EVERYWHERE.get(self.addr) or str(self.addr)
        certificate, key = self.build_certificate([host, own, *self.extra_sans])
        load_pair(context, certificate + key)
        return certificate


class WebhookK3dServer(WebhookServer):
    """A `WebhookServer` on the machine that hosts a k3d cluster."""

    DEFAULT_HOST = "host.k3d.internal"


class WebhookMinikubeServer(WebhookServer):
    """A `WebhookServer` on the machine that hosts a minikube cluster."""

    DEFAULT_HOST = "host.minikube.internal"


class WebhookDockerDesktopServer(WebhookServer):
    """A `WebhookServer` on the machine that hosts Docker Desktop's cluster."""

    DEFAULT_HOST = "host.docker.internal"


class WebhookAutoServer(WebhookServer):
    """A `WebhookServer` that finds its own host under k3d, minikube or Docker Desktop."""

    @staticmethod
    async def guess_host() -> str | None:
        """This machine's name as the cluster sees it, or None for another make of cluster."""
        from cryptography import x509

        transport = current_poster.get().transport
        connection = transport.connection
        clues = f"{connection.server} {connection.source}"
        clues += (await transport.send(Request("GET", "/version"))).data.decode(errors="replace")
        if connection.authority:
            found = x509.load_pem_x509_certificates(read_pem(connection.authority, "the CA"))
            clues += "".join(it.subject.rfc4514_string() for it in found)
        makes = {"k3s": WebhookK3dServer, "minikube": WebhookMinikubeServer}
        makes |= dict.fromkeys(("docker-desktop", "docker.internal"), WebhookDockerDesktopServer)
        return next((make.DEFAULT_HOST for clue, make in makes.items() if clue in clues), None)

    async def __call__(self, fn: WebhookFn) -> AsyncIterator[WebhookClientConfig]:
        self.DEFAULT_HOST = await self.guess_host()
        self._check_host()
        async with contextlib.aclosing(super().__call__(fn)) as configs:  # type: ignore[type-var]
            async for config in configs:
                yield config

    def _check_host(self) -> None:
        pass


class WebhookAutoTunnel(WebhookAutoServer):
    """`WebhookAutoServer`, but an error for another make of cluster, where Kopf opens a tunnel."""

    def _check_host(self) -> None:
        if self.DEFAULT_HOST is None:
            raise SettingError(_NO_TUNNEL)


class WebhookNgrokTunnel:
    """Kopf's ngrok tunnel, which Trimtab lacks. Making one raises an error that says what to do."""

    def __init__(self, **_: Any) -> None:
        raise SettingError(_NO_TUNNEL)
