"""Makes models and typed resources whose names no other test has."""

from typing import Annotated

import pydantic
from support.lab import GROUP, unique_kind

import trimtab


def resource(spec, status=None, **keywords):
    annotations = {"spec": spec} | ({"status": status | None} if status else {})
    namespace = {"__annotations__": annotations} | ({"status": None} if status else {})
    return type(trimtab.CustomResource)(
        unique_kind(), (trimtab.CustomResource,), namespace, group=GROUP, version="v1", **keywords
    )


def model(**fields):
    return pydantic.create_model(unique_kind(), __base__=trimtab.Model, **fields)


def text(pattern):
    return Annotated[str, pydantic.Field(pattern=pattern)]


def schema_of_spec(made):
    return made.crd()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
