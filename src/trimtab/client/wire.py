"""Lists, watch events and objects as they arrive, decoded no further than is needed."""

import re
from collections.abc import Callable
from typing import Any, Final, TypeVar

import msgspec

from trimtab.client.errors import UnreachableError
from trimtab.errors import TrimtabError
from trimtab.kube.resources import Resource
from trimtab.values.json import Json, decode, encode

_T = TypeVar("_T")

_CLIP_DEPTH: Final = 200
# A string need not end, or one that is cut off would be scanned again from each quote in it.
_TOKEN = re.compile(rb'"(?:[^"\\]|\\.)*+"?|[\[\]{}]')
# The server parses an apply's body as YAML, which refuses or alters these unless escaped.
_NOT_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


class Header(msgspec.Struct, rename="camel", gc=False):
    """The part of `metadata` that the store needs."""

    resource_version: str = ""
    uid: str = ""
    name: str = ""
    namespace: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] | None = None
    finalizers: tuple[Any, ...] | None = None

    @property
    def has_uid(self) -> bool:
        """If not, as may be with an aggregated API, `uid` holds its namespace and name."""
        return self.uid != _uid_by_name(self)


class _Object(msgspec.Struct, gc=False):
    metadata: Header


class _Event(msgspec.Struct, gc=False):
    type: str
    object: msgspec.Raw


class _ListMeta(msgspec.Struct):
    version: str = msgspec.field(default="", name="resourceVersion")
    token: str | None = msgspec.field(default=None, name="continue")
    remaining: int | None = msgspec.field(default=None, name="remainingItemCount")


class Page(msgspec.Struct):
    metadata: _ListMeta
    items: list[msgspec.Raw] | None = None


class TooDeepError(TrimtabError):
    def __init__(self) -> None:
        super().__init__(f"It is nested too deeply to handle. Keep it under {_CLIP_DEPTH} levels.")


class GarbledError(UnreachableError):
    def __init__(self, cause: Exception | str) -> None:
        super().__init__(
            f"The reply is not what Kubernetes sends ({cause}). Check any proxy on the way."
        )


_decode_object = msgspec.json.Decoder(_Object).decode
_decode_event = msgspec.json.Decoder(_Event).decode
_decode_page = msgspec.json.Decoder(Page).decode


def parse_header(raw: bytes) -> Header:
    header = _tolerant(_decode_object, raw).metadata
    if not header.uid:
        header.uid = _uid_by_name(header)
    return header


def _uid_by_name(header: Header) -> str:
    return f"{header.namespace or ''}/{header.name}"


def is_later(version: str, than: str) -> bool:
    """Versions are rising numbers. Where an extension server's are not, arrival decides."""
    if version.isdecimal() and than.isdecimal():
        return int(version) > int(than)
    return version != than


def parse_event(line: bytes) -> tuple[str, bytes]:
    event = _tolerant(_decode_event, line)
    return event.type, bytes(event.object)


def parse_page(data: bytes) -> Page:
    return _tolerant(_decode_page, data)


def parse_body(raw: bytes, resource: Resource) -> Json:
    try:
        body: Json = decode(raw)
    except (RecursionError, msgspec.ValidationError):
        raise TooDeepError from None
    except ValueError as error:
        raise GarbledError(error) from None
    if not isinstance(body, dict):
        raise GarbledError("it is not an object")
    if "kind" in body:
        return body
    # The items of a built-in kind's list lack these two fields.
    return {"apiVersion": resource.api_version, "kind": resource.kind} | body


def encode_for_apply(body: Any) -> bytes:
    return _NOT_YAML.sub(lambda match: f"\\u{ord(match[0]):04x}", encode(body).decode()).encode()


def _tolerant(parse: Callable[[bytes], _T], data: bytes) -> _T:
    try:
        try:
            return parse(data)
        except RecursionError:
            return parse(_clip(data))
    except (ValueError, RecursionError) as error:
        raise GarbledError(error) from None


def _clip(data: bytes) -> bytes:
    """Cut out what is nested too deeply, so that one such object can't spoil a list or a watch.

    A number that is out of range takes its place: it can be skipped, but never decoded.
    """
    kept, start, depth = [], 0, 0
    for token in _TOKEN.finditer(data):
        if token[0] in (b"[", b"{"):
            depth += 1
            if depth == _CLIP_DEPTH:
                kept += [data[start : token.start()], b"1e999"]
        elif token[0] in (b"]", b"}"):
            if depth == _CLIP_DEPTH:
                start = token.end()
            depth -= 1
    return b"".join([*kept, data[start:]])
