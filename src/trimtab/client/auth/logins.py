"""What a login handler returns, and the connection that it stands for."""

import base64
import os
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

from trimtab.client.auth.connection import Connection, Login, Pem
from trimtab.client.auth.tls import make_context, read_pem
from trimtab.client.errors import ConfigError
from trimtab.client.http.proxies import check_proxy, proxy_from_environment

_File = str | bytes | os.PathLike[str] | None


class LoginError(ConfigError):
    """No login handler could give credentials."""


@dataclass(frozen=True, kw_only=True)
class _Context:
    server: str
    # Of several handlers' results, the highest is used.
    priority: int = 0
    default_namespace: str | None = None
    # When the login handlers are to run again. Without a zone, the time is in UTC.
    expiration: datetime | None = None


@dataclass(frozen=True, kw_only=True)
class ConnectionInfo(_Context):
    """What an `on.login` handler returns: a `server`, and how to trust it and log in.

    Of several, the highest `priority` is used, until its `expiration`. Each `*_data` is PEM, as it
    is or in base64, and giving it together with its `*_path` is a ValueError. `trust_env=True`
    takes a proxy from the environment; `insecure=True` turns off the verification of TLS.
    """

    ca_path: _File = None
    ca_data: str | bytes | None = field(default=None, repr=False)
    insecure: bool | None = None
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    scheme: str | None = None
    token: str | None = field(default=None, repr=False)
    certificate_path: _File = None
    certificate_data: str | bytes | None = field(default=None, repr=False)
    private_key_path: _File = None
    private_key_data: str | bytes | None = field(default=None, repr=False)
    proxy_url: str | None = field(default=None, repr=False)
    trust_env: bool = False

    def __post_init__(self) -> None:
        for name in ("ca", "certificate", "private_key"):
            if getattr(self, f"{name}_path") and getattr(self, f"{name}_data"):
                raise ValueError(f"Give either {name}_path or {name}_data, not both.")

    def as_http_headers(self) -> dict[str, str]:
        """The `Authorization` header for these credentials, or no header if they need none."""
        if self.username and self.password:
            pair = base64.b64encode(f"{self.username}:{self.password}".encode()).decode()
            return {"Authorization": f"Basic {pair}"}
        scheme = self.scheme or ("Bearer" if self.token else "")
        value = f"{scheme} {self.token or ''}".strip()
        return {"Authorization": value} if value else {}

    def as_aiohttp_basic_auth(self) -> Any:
        """An `aiohttp.BasicAuth`, or None without both a username and a password."""
        import aiohttp

        if self.username and self.password:
            return aiohttp.BasicAuth(self.username, self.password)
        return None

    def as_ssl_context(self) -> Any:
        """An `ssl.SSLContext` with this authority and client certificate."""
        connection, pair = connection_for(self, "a ConnectionInfo"), None
        certificate, key = connection.login.certificate, connection.login.key
        if certificate and key:
            pair = (read_pem(certificate, "the certificate"), read_pem(key, "the key"))
        return make_context(connection, pair)


@dataclass(frozen=True, kw_only=True)
class AiohttpSession(_Context):
    """All requests go through this session, with its own TLS and headers. It is closed for you."""

    aiohttp_session: Any


def connection_for(info: ConnectionInfo | AiohttpSession, source: str) -> Connection:
    """`source` names the login handler in error messages."""
    server, namespace = info.server.rstrip("/"), info.default_namespace or "default"
    if isinstance(info, AiohttpSession):
        return Connection(server, source, Login(), namespace, session=info.aiohttp_session)
    login = Login(
        info.as_http_headers().get("Authorization"),
        certificate=_pem(info.certificate_path, info.certificate_data, source),
        key=_pem(info.private_key_path, info.private_key_data, source),
    )
    proxy = proxy_from_environment(server, os.environ) if info.trust_env else None
    return Connection(
        server,
        source,
        login,
        namespace,
        authority=_pem(info.ca_path, info.ca_data, source),
        insecure=bool(info.insecure),
        proxy=check_proxy(info.proxy_url, source) if info.proxy_url else proxy,
    )


def _pem(path: _File, data: str | bytes | None, source: str) -> Pem | None:
    if not data:
        return Path(os.fsdecode(path)) if path else None
    raw = data.encode() if isinstance(data, str) else data
    try:
        return raw if b"-----BEGIN " in raw else base64.b64decode(raw)
    except ValueError:
        raise LoginError(f"A certificate or key from {source} is neither PEM nor base64.") from None
