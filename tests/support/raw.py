"""Single requests to the API server, for what the client has no method for.

A run of kubectl costs twenty times as much, which adds up in a condition that is polled.
"""

import contextlib
import http.client
import json
import ssl
from typing import NamedTuple
from urllib.parse import urlsplit


class Reply(NamedTuple):
    code: int
    text: str
    warnings: list[str]


def ask(plane, method, path, body=None, headers=()):
    """As the administrator. `headers` are pairs, since a name may be repeated."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.load_verify_locations(plane.certificate_authority)
    data = b"" if body is None else json.dumps(body).encode()
    own = {
        "Authorization": f"Bearer {plane.token}",
        "Content-Type": f"application/{'merge-patch+' * (method == 'PATCH')}json",
        "Content-Length": len(data),
    }
    connection = http.client.HTTPSConnection(urlsplit(plane.url).netloc, context=tls, timeout=60)
    with contextlib.closing(connection):
        connection.putrequest(method, path)
        for name, value in (*own.items(), *headers):
            connection.putheader(name, value)
        connection.endheaders(data)
        reply = connection.getresponse()
        return Reply(reply.status, reply.read().decode(), reply.headers.get_all("Warning", []))


def try_creating(cluster, body, namespace=None, headers=()):
    """A dry run, which passes through admission and stores nothing."""
    resource = cluster.client.resource((body["apiVersion"], body["kind"]))
    path = resource.path((namespace or cluster.namespace) if resource.namespaced else None)
    return ask(cluster.control_plane, "POST", f"{path}?dryRun=All", body, headers)
