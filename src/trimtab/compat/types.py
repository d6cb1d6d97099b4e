"""The names that Kopf's users annotate with."""

import enum
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any, Literal, NewType, Protocol, TypedDict

HandlerId = NewType("HandlerId", str)
FieldPath = tuple[str, ...]
FieldSpec = str | FieldPath | list[str] | None
Headers = dict[str, str]
SSLPeer = dict[str, Any]
RawEventType = Literal["ADDED", "MODIFIED", "DELETED", "BOOKMARK"] | None


class LogFormat(enum.Enum):
    PLAIN = "plain"
    FULL = "full"
    JSON = "json"


class BodyEssence(TypedDict, total=False):
    metadata: dict[str, Any]
    spec: dict[str, Any]
    status: dict[str, Any]


class RawBody(BodyEssence, total=False):
    apiVersion: str
    kind: str


class RawEvent(TypedDict):
    type: RawEventType
    object: RawBody


class _Reference(TypedDict, total=False):
    apiVersion: str
    kind: str
    name: str
    uid: str


class ObjectReference(_Reference, total=False):
    namespace: str | None


class OwnerReference(_Reference, total=False):
    controller: bool
    blockOwnerDeletion: bool


class UserInfo(TypedDict, total=False):
    username: str
    uid: str
    groups: list[str]


class WebhookClientConfigService(TypedDict, total=False):
    namespace: str | None
    name: str | None
    path: str | None
    port: int | None


class WebhookClientConfig(TypedDict, total=False):
    caBundle: str | None
    url: str | None
    service: WebhookClientConfigService | None


class WebhookFn(Protocol):
    def __call__(
        self,
        request: Mapping[str, Any],
        *,
        webhook: str | None = None,
        headers: Mapping[str, str] | None = None,
        sslpeer: Mapping[str, Any] | None = None,
    ) -> Awaitable[dict[str, Any]]: ...


WebhookServerProtocol = Callable[[WebhookFn], AsyncIterator[WebhookClientConfig]]
