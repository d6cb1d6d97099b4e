"""A ConversionReview, as the API server sends it and wants it back."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Final, Self

from trimtab.errors import TrimtabError
from trimtab.values.json import Json

REVIEW_VERSIONS: Final = ("apiextensions.k8s.io/v1", "apiextensions.k8s.io/v1beta1")


class ConversionError(TrimtabError, ValueError):
    """A review that is malformed, or an object that can't be converted."""


class ConversionResponse:
    """The answer to a conversion review. Get one from a request's `succeed` or `fail`."""

    __slots__ = ("_review",)
    _review: Json

    def __init__(self, *_: object) -> None:
        raise TypeError("Get a ConversionResponse from request.succeed() or request.fail().")

    def to_review(self) -> dict[str, Any]:
        """The ConversionReview to send back as JSON."""
        return self._review | {"response": dict(self._review["response"])}


@dataclass(frozen=True, slots=True)
class ConversionRequest:
    """What the API server asks: these `objects`, at `desired_api_version`. See `from_review`."""

    uid: str
    desired_api_version: str
    objects: list[dict[str, Any]]
    _api_version: str = REVIEW_VERSIONS[0]

    @property
    def desired_version(self) -> str:
        """The wanted version without its group, like "v2"."""
        return self.desired_api_version.rpartition("/")[2]

    @classmethod
    def from_review(cls, review: Mapping[str, Any]) -> Self:
        """Read a parsed ConversionReview. Raises ConversionError if it is malformed."""
        request = review.get("request") if hasattr(review, "get") else None
        if not isinstance(request, dict):
            raise _malformed("it has no `request`")
        api_version = review.get("apiVersion", REVIEW_VERSIONS[0])
        if api_version not in REVIEW_VERSIONS:
            raise _malformed(f"its apiVersion is not {REVIEW_VERSIONS[0]}")
        if review.get("kind", "ConversionReview") != "ConversionReview":
            raise _malformed("its kind is not ConversionReview")
        for key in ("uid", "desiredAPIVersion"):
            if not request.get(key) or not isinstance(request[key], str):
                raise _malformed(f"request.{key} is not a text")
        objects = request.get("objects")
        if objects is None and "objects" in request:  # Go writes an empty list as null.
            objects = []
        if not isinstance(objects, list):
            raise _malformed("request.objects is not a list")
        for index, body in enumerate(objects):
            if (problem := problem_of(body)) is not None:
                raise _malformed(f"request.objects[{index}] {problem}")
        return cls(request["uid"], request["desiredAPIVersion"], objects, api_version)

    def succeed(self, objects: Iterable[Mapping[str, Any]]) -> ConversionResponse:
        """Answer with the converted objects, in the request's order. `apiVersion` is set for you.

        Raises ConversionError if their number, or a name, namespace or uid, is not the request's.
        """
        converted = [{**body, "apiVersion": self.desired_api_version} for body in objects]
        if len(converted) != len(self.objects):
            raise ConversionError(
                f"The request has {len(self.objects)} objects, so the response can't have "
                f"{len(converted)}. Give one for each, or call fail()."
            )
        for before, after in zip(self.objects, converted, strict=True):
            was, now = before.get("metadata") or {}, after.get("metadata") or {}
            for key in ("name", "namespace", "uid"):
                if was.get(key) != now.get(key):
                    raise ConversionError(
                        f"{title_of(before)} came back with another {key}. Keep the objects' "
                        "order, and their metadata."
                    )
        return _response(_success(self._api_version, self.uid, converted))

    def fail(self, message: str) -> ConversionResponse:
        """Refuse the whole request. The API server passes `message` on to its client."""
        return _response(_failure(self._api_version, self.uid, str(message)))


def _response(review: Json) -> ConversionResponse:
    response = object.__new__(ConversionResponse)
    response._review = review
    return response


def _success(api_version: str, uid: str, objects: list[Json]) -> Json:
    response = {"uid": uid, "result": {"status": "Success"}, "convertedObjects": objects}
    return {"apiVersion": api_version, "kind": "ConversionReview", "response": response}


def _failure(api_version: str, uid: str, message: str) -> Json:
    response = {"uid": uid, "result": {"status": "Failure", "message": message}}
    return {"apiVersion": api_version, "kind": "ConversionReview", "response": response}


def success_of(review: Mapping[str, Any], objects: list[Json]) -> Json:
    """The answer to a well-formed review. Unlike `succeed`, it does not check the objects."""
    return _success(review.get("apiVersion", REVIEW_VERSIONS[0]), review["request"]["uid"], objects)


def refusal_of(review: Any, error: ConversionError) -> Json:
    """The answer to a review that is too malformed to make a request of."""
    request = review.get("request") if isinstance(review, Mapping) else None
    uid = request.get("uid") if isinstance(request, dict) else None
    return _failure(REVIEW_VERSIONS[0], uid if isinstance(uid, str) else "", str(error))


def problem_of(body: Any) -> str | None:
    if not isinstance(body, dict) or not isinstance(body.get("apiVersion"), str):
        return "is not an object with an apiVersion"
    metadata = body.get("metadata") or {}
    if not isinstance(metadata, dict):
        return "has a `metadata` that is not a mapping"
    for key in ("labels", "annotations"):
        if not isinstance(metadata.get(key) or {}, dict):
            return f"has {key} that are not a mapping"
    return None


def title_of(body: Json) -> str:
    metadata = body.get("metadata") or {}
    name = "/".join(str(metadata[key]) for key in ("namespace", "name") if metadata.get(key))
    return f"{body.get('kind') or 'The object'} {name}".strip()


def _malformed(why: str) -> ConversionError:
    return ConversionError(f"The ConversionReview is malformed: {why}.")
