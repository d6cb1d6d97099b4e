"""Where the server's certificate comes from: a Secret that replicas share, or mounted files."""

import base64
import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Final

from trimtab.client.api_server import ApiServer
from trimtab.client.auth.tls import load_pair, read_pem
from trimtab.client.errors import ConflictError
from trimtab.client.retrying import retry_on
from trimtab.errors import TrimtabError
from trimtab.kube.resources import Resource
from trimtab.values.json import Json
from trimtab.webhooks.certificates import Material, blocks, is_self_signed, renewed

LIFETIME: Final = timedelta(days=90)

_SECRETS: Final = Resource("", "v1", "secrets", "Secret")
_FILE_NAMES: Final = ("tls.crt", "tls.key", "ca.crt", "ca.key")
_RACES: Final = 5


class SecretSource:
    def __init__(self, server: ApiServer, name: str, host: str) -> None:
        self._server, self._name, self._host = server, name, host
        self._material = Material()

    async def current(self) -> Material:
        # After a conflict, the certificate of the replica that wrote first is taken over.
        return await retry_on(ConflictError, _RACES, self._renew)

    async def _renew(self) -> Material:
        secret = await self._server.get(_SECRETS, self._name)
        data = (secret or {}).get("data") or {}
        stored = Material(*(base64.b64decode(data.get(key, "")) for key in _FILE_NAMES))
        # If the Secret was deleted or emptied, refill it with what the API server still trusts.
        start = stored if blocks(stored.authority_keys) else self._material
        material = renewed(start, self._host, datetime.now(UTC), LIFETIME)
        if material != stored:
            await self._store(material, secret)
        self._material = material
        return material

    async def _store(self, material: Material, secret: Json | None) -> None:
        parts = (material.certificate, material.key, material.authorities, material.authority_keys)
        data = {
            key: base64.b64encode(it).decode() for key, it in zip(_FILE_NAMES, parts, strict=True)
        }
        if secret is None:
            body = {"metadata": {"name": self._name}, "type": "kubernetes.io/tls", "data": data}
            await self._server.create(_SECRETS, body)
        else:
            unchanged = {"resourceVersion": secret["metadata"]["resourceVersion"]}
            await self._server.patch(_SECRETS, self._name, {"metadata": unchanged, "data": data})


class FolderSource:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._authorities = self._earlier = b""

    async def current(self) -> Material:
        certificate, key = (
            read_pem(self._folder / it, "the webhooks' file") for it in _FILE_NAMES[:2]
        )
        try:
            server_context(Material(certificate, key))
        except ssl.SSLError:
            raise TrimtabError(
                f"tls.crt and tls.key in {self._folder} are not a matching, unencrypted PEM pair."
            ) from None
        file = self._folder / "ca.crt"
        own = b"".join(blocks(read_pem(file, "the webhooks' file") if file.exists() else b""))
        if not own and is_self_signed(certificate):
            own = blocks(certificate)[0]
        if own != self._authorities:
            # The earlier authority stays trusted, since other replicas may not have reloaded yet.
            self._earlier, self._authorities = self._authorities, own
        return Material(certificate, key, own and own + self._earlier)


def server_context(material: Material) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    load_pair(context, material.certificate + b"\n" + material.key)
    return context
