"""`Shape`, the base of generated models, which behave as Kubernetes' own types do."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from trimtab.schema.models import Model
from trimtab.values.json import Json

if TYPE_CHECKING:
    _Base = Model
else:

    class _Meta(type(Model)):
        # A None in code means that the field is absent. A null that was read is written back.
        def __call__(cls, /, *args, **fields):
            made = super().__call__(*args, **fields)
            for name in [it for it in made.__pydantic_fields_set__ if getattr(made, it) is None]:
                made.__pydantic_fields_set__.discard(name)
            return made

    class _Base(Model, metaclass=_Meta):
        def __setattr__(self, name, value):
            super().__setattr__(name, value)
            if value is None:
                self.__pydantic_fields_set__.discard(name)


class Shape(_Base):
    """A `Model` that sends only the fields which were set, so an apply owns nothing by accident.

    None means that a field is absent, so it is not sent as a null, and the field is not nullable in
    a CRD. The class keyword `keywords=` adds to its schema, as `Keywords` does to a field's.
    """

    __sends_only_set_fields__: ClassVar[bool] = True
    __keywords__: ClassVar[Json] = {}

    def __init_subclass__(cls, *, keywords: Mapping[str, Any] | None = None, **others: Any) -> None:
        super().__init_subclass__(**others)
        cls.__keywords__ = cls.__keywords__ | dict(keywords or {})
