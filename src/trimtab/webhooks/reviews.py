"""Checks the shape of an AdmissionReview, which anyone who reaches the port can send."""

import itertools
from typing import Any

import msgspec

from trimtab.client.wire import Header
from trimtab.values.json import Json
from trimtab.webhooks.https import RefusedError


class _Metadata(Header, rename="camel"):
    labels: dict[str, str | None] | None = None  # type: ignore[assignment]
    annotations: dict[str, str | None] | None = None


class _Object(msgspec.Struct):
    metadata: _Metadata | None = None


class _Resource(msgspec.Struct):
    version: str
    resource: str
    group: str = ""


class _Request(msgspec.Struct, rename="camel"):
    uid: str
    operation: str
    resource: _Resource
    name: str | None = None
    namespace: str | None = None
    sub_resource: str | None = None
    user_info: Json | None = None
    object: _Object | None = None
    old_object: _Object | None = None


class _Review(msgspec.Struct):
    """What is relied on before a handler is called."""

    request: _Request


def request_of(review: Any) -> Json:
    """Raises RefusedError if it is malformed."""
    try:
        msgspec.convert(review, _Review)
    except msgspec.ValidationError as error:
        raise RefusedError(400, f"The AdmissionReview is malformed: {error}.") from None
    request: Json = review["request"]
    bodies = [request[it] for it in ("object", "oldObject") if request.get(it) is not None]
    if not bodies or not all(bodies):
        raise RefusedError(400, "The AdmissionReview is malformed: it has no object.")
    # A server-side apply of `team:` brings a null here, which the server then stores as "".
    for body, section in itertools.product(bodies, ("labels", "annotations")):
        texts = (body.get("metadata") or {}).get(section) or {}
        texts.update({key: "" for key, text in texts.items() if text is None})
    return request
