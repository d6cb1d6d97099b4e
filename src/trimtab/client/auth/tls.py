"""TLS contexts for the API server."""

import contextlib
import os
import re
import ssl
import sys
from pathlib import Path
from typing import Any

from trimtab.client.auth.connection import Connection, Pem
from trimtab.client.errors import ConfigError
from trimtab.client.files import read_file
from trimtab.kube.yaml.documents import MAX_BYTES, DocumentError

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


class _Context(ssl.SSLContext):
    """Carries `tls-server-name`, so that it holds on every route, through proxies too."""

    server_name: str | None = None

    def wrap_bio(self, *args: Any, **kwargs: Any) -> ssl.SSLObject:
        if self.server_name:
            kwargs["server_hostname"] = self.server_name
        return super().wrap_bio(*args, **kwargs)


def read_pem(pem: Pem, what: str) -> bytes:
    try:
        data = read_file(pem, what) if isinstance(pem, Path) else pem
    except DocumentError as error:
        raise ConfigError(str(error)) from None
    if len(data) > MAX_BYTES:
        raise ConfigError(f"Can't read {what}: it is larger than {MAX_BYTES // 2**20} MiB.")
    return data


def authorities_sharing_a_name(bundle: bytes) -> list[bytes]:
    """The authorities in a bundle that share their name with another.

    Unless their key ids tell them apart, OpenSSL tries only the first of them, and kubectl all.
    """
    by_name: dict[object, list[bytes]] = {}
    for pem in dict.fromkeys(_CERTIFICATE.findall(bundle)):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        with contextlib.suppress(ssl.SSLError):
            context.load_verify_locations(cadata=pem.decode("ascii", errors="ignore"))
        for authority in context.get_ca_certs():
            by_name.setdefault(authority["subject"], []).append(pem)
    return [pem for pems in by_name.values() if len(pems) > 1 for pem in pems]


def make_context(connection: Connection, client: tuple[bytes, bytes] | None) -> ssl.SSLContext:
    """`client` is a certificate and its key."""
    # Not create_default_context(): its strict mode refuses many clusters' older CAs.
    context = _Context(ssl.PROTOCOL_TLS_CLIENT)
    context.server_name = connection.server_name
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if connection.insecure:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif connection.authority is None:
        context.load_default_certs()
    else:
        pem = read_pem(connection.authority, "the certificate authority")
        try:
            context.load_verify_locations(cadata=pem.decode("ascii", errors="ignore") or " ")
        except ssl.SSLError:
            raise ConfigError(
                f"The certificate authority in {connection.source} is not a PEM certificate."
            ) from None
    if client is not None:
        _load_client(context, b"\n".join(client), connection.source)
    return context


def _load_client(context: ssl.SSLContext, pem: bytes, source: str) -> None:
    try:
        load_pair(context, pem)
    except ssl.SSLError:
        raise ConfigError(
            f"The client certificate and key in {source} are not a matching, unencrypted "
            "PEM pair. Get new ones from the cluster's administrator."
        ) from None


def load_pair(context: ssl.SSLContext, pem: bytes) -> None:
    """Load a certificate and its key from memory.

    The ssl module reads keys only from files, and a pod may have nowhere to write one.
    """
    if sys.platform == "linux" and hasattr(os, "memfd_create") and Path("/proc/self/fd").is_dir():
        with os.fdopen(os.memfd_create("pem"), "wb", buffering=0) as memory:
            memory.write(pem)
            return context.load_cert_chain(f"/proc/self/fd/{memory.fileno()}", password=b"")
    import tempfile

    with tempfile.TemporaryDirectory() as folder:  # Only this user can read the folder.
        (file := Path(folder, "pair.pem")).write_bytes(pem)
        return context.load_cert_chain(file, password=b"")
