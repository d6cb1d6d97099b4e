"""Follows redirects within the API server's own address, and no others.

Another server must get neither our credentials nor a body, which may be a Secret. And what it
told an anonymous caller, such as a 404 or a login page, would pass for the cluster's answer.
"""

from typing import Final
from urllib.parse import SplitResult, quote, urljoin, urlsplit

from msgspec.structs import replace

from trimtab.client.errors import APIError
from trimtab.client.http.requests import Reply, Request
from trimtab.values.text import printable, shorten

REDIRECTS: Final = frozenset({301, 302, 303, 307, 308})

_MAX_REDIRECTS: Final = 10
_KEEP_THE_METHOD: Final = (307, 308)


def redirected(request: Request, reply: Reply, server: str) -> Request:
    """The request to send next. Raises APIError if the redirect must not be followed."""

    def refusal(why: str) -> APIError:
        return APIError(reply.code, f"{server} redirects {why}. Check `server` in the kubeconfig")

    here = urlsplit(server)
    asked = f"{here.scheme}://{here.netloc}{request.target(here.path)}"
    try:
        [location] = reply.header(b"location")
        there = urlsplit(urljoin(asked, location.strip()))
        is_same_server = _origin(there) == _origin(here)
    except ValueError:
        raise refusal("with no usable Location") from None
    if not is_same_server:  # The rest of the URL may hold a token, so it is not shown.
        other = printable(shorten(f"{there.scheme}://{there.netloc.rpartition('@')[2]}", 300))
        raise refusal(f"to another server, {other}, which is not given the credentials")
    if request.method != "GET" and reply.code not in _KEEP_THE_METHOD:
        raise refusal(f"in a way that would turn the {request.method} into a GET")
    if len(request.redirects) == _MAX_REDIRECTS:
        raise refusal(f"over {_MAX_REDIRECTS} times")
    target = (there.path or "/") + (f"?{there.query}" if there.query else "")
    target = quote(target, safe="/?%:@!$&'()*+,;=")
    return replace(request, redirects=(*request.redirects, target))


def _origin(url: SplitResult) -> tuple[object, ...]:
    return url.scheme, url.hostname, url.port or (443 if url.scheme == "https" else 80)
