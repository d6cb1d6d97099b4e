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
    """The form of log lines, for `configure(log_format=...)`."""

    PLAIN = "plain"
    FULL = "full"
    JSON = "json"


class BodyEssence(TypedDict, total=False):
    """The parts of an object in which an edit can be a change, as in `old` and `new`."""

    metadata: dict[str, Any]
    spec: dict[str, Any]
    status: dict[str, Any]


class RawBody(BodyEssence, total=False):
    """An object as the API server sends it."""

    apiVersion: str
    kind: str


class RawEvent(TypedDict):
    """The `event` of an `on.event` handler. Its `type` is None in the first list."""

    type: RawEventType
    object: RawBody


class _Reference(TypedDict, total=False):
    apiVersion: str
    kind: str
    name: str
    uid: str


class ObjectReference(_Reference, total=False):
    """What names one object, as `build_object_reference` returns it."""

    namespace: str | None


class OwnerReference(_Reference, total=False):
    controller: bool
    blockOwnerDeletion: bool


class UserInfo(TypedDict, total=False):
    """An admission handler's `userinfo`: who sent the request."""

    username: str
    uid: str
    groups: list[str]


class WebhookClientConfigService(TypedDict, total=False):
    """The Service through which the API server reaches a webhook."""

    namespace: str | None
    name: str | None
    path: str | None
    port: int | None


class WebhookClientConfig(TypedDict, total=False):
    """How the API server reaches a webhook server: by `url` or `service`, trusting `caBundle`."""

    caBundle: str | None
    url: str | None
    service: WebhookClientConfigService | None


class WebhookFn(Protocol):
    """What a webhook server calls with each AdmissionReview. It returns the review to send back."""

    def __call__(
        self,
        request: Mapping[str, Any],
        *,
        webhook: str | None = None,
        headers: Mapping[str, str] | None = None,
        sslpeer: Mapping[str, Any] | None = None,
    ) -> Awaitable[dict[str, Any]]: ...


WebhookServerProtocol = Callable[[WebhookFn], AsyncIterator[WebhookClientConfig]]
