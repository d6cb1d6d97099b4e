"""`Kind`, the base of generated resources."""

from collections.abc import Mapping
from typing import Any, Unpack

from trimtab.schema import definitions
from trimtab.schema.custom_resource import CustomResource
from trimtab.schema.shapes import Shape


class Kind(Shape, CustomResource):
    """A `CustomResource` that is a `Shape` too. It takes the class keywords of both."""

    def __init_subclass__(
        cls, *, keywords: Mapping[str, Any] | None = None, **others: Unpack[definitions.Keywords]
    ) -> None:
        super().__init_subclass__(keywords=keywords, **others)
