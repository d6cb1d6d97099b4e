"""Reads the ways in which a user's code may hold a Kubernetes object."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol, cast

from trimtab.values.json import to_json


class HasMetadata(Protocol):
    @property
    def metadata(self) -> Any: ...


# A body, a typed resource, a model of the `kubernetes` packages, or an object of pykube.
KubernetesObject = Mapping[str, Any] | HasMetadata


def is_typed(obj: Any) -> bool:
    """A typed resource or a part of one. Not a client's model, which may be pydantic's too."""
    return hasattr(type(obj), "__pydantic_fields__") and not is_client_model(obj)


def is_client_model(obj: Any) -> bool:
    """Whether it is a model of the `kubernetes` or `kubernetes_asyncio` package."""
    return hasattr(type(obj), "attribute_map")


def each_object(objs: Any) -> Iterator[Any]:
    """The objects in `objs`, which is None, one object, or any nesting of lists of them."""
    # Mappings, strings and models are iterable too, so they are told apart from lists first.
    if isinstance(objs, Mapping | str) or is_typed(objs) or is_client_model(objs):
        yield objs
    elif _is_pykubes(objs):
        yield objs.obj
    elif isinstance(objs, Iterable):
        for obj in objs:
            yield from each_object(obj)
    elif objs is not None:
        yield objs


def body_of(obj: Any) -> Mapping[str, Any]:
    """A `KubernetesObject` as the wire has it. A mapping, or what reads like one, is not copied."""
    if is_typed(obj) or is_client_model(obj):
        obj = to_json(obj, "the object")
    elif _is_pykubes(obj):
        obj = obj.obj
    elif not hasattr(obj, "get"):
        raise TypeError(f"A {type(obj).__name__} is no Kubernetes object. Give a body, or a model.")
    return cast(Mapping[str, Any], obj)


def _is_pykubes(obj: Any) -> bool:
    return not isinstance(obj, Mapping) and isinstance(getattr(obj, "obj", None), dict)
