"""Chooses a proxy by the rules that kubectl follows."""

import ipaddress
from collections.abc import Mapping
from urllib.parse import urlsplit

from trimtab.client.errors import ConfigError


def check_proxy(url: str, source: str) -> str:
    url = url if "://" in url else f"http://{url}"
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https", "socks5") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        # The URL may hold a password, so it is not shown.
        raise ConfigError(f"The proxy in {source} must be an http://, https:// or socks5:// URL.")
    return url


def proxy_from_environment(server: str, environ: Mapping[str, str]) -> str | None:
    url = urlsplit(server)
    variable = f"{url.scheme.upper()}_PROXY"
    proxy = environ.get(variable) or environ.get(variable.lower())
    host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    exceptions = (environ.get("NO_PROXY") or environ.get("no_proxy") or "").lower().split(",")
    if not proxy or is_loopback(host):
        return None
    if any(_covers(entry.strip(), host, port) for entry in exceptions):
        return None
    return check_proxy(proxy, variable)


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _covers(entry: str, host: str, port: int) -> bool:
    if entry == "*":
        return True
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    except ValueError:
        entry = entry.removesuffix(f":{port}").strip("[]").removeprefix("*")
    # `example.com` covers itself and its subdomains; `.example.com` only the subdomains.
    return bool(entry) and (host == entry or host.endswith(f".{entry.removeprefix('.')}"))
