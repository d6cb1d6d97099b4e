"""Where the API server is and how to log in to it, wherever that was read from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trimtab.values.json import Json

# PEM text, or the file that holds it.
Pem = bytes | Path


@dataclass(frozen=True, slots=True)
class ExecPlugin:
    command: str
    args: tuple[str, ...] = field(repr=False)
    env: Mapping[str, str] = field(repr=False)
    api_version: str
    install_hint: str = ""
    # Whether it may use the terminal: "Never", "IfAvailable" or "Always".
    interactive_mode: str = "IfAvailable"
    # What the plugin is told about the cluster, if it asks.
    cluster: Json | None = None


@dataclass(frozen=True, slots=True)
class Login:
    authorization: str | None = field(default=None, repr=False)
    token_file: Path | None = None
    certificate: Pem | None = field(default=None, repr=False)
    key: Pem | None = field(default=None, repr=False)
    plugin: ExecPlugin | None = None
    impersonation: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True, slots=True)
class Connection:
    server: str
    # For error messages: "context 'prod' of ~/.kube/config".
    source: str
    login: Login
    namespace: str = "default"
    authority: Pem | None = field(default=None, repr=False)
    insecure: bool = False
    server_name: str | None = None
    proxy: str | None = field(default=None, repr=False)
    # An aiohttp session of the user's, which brings its own TLS and credentials.
    session: Any = None
