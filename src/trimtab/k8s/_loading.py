"""Makes a built-in model only when it is used, since making all of `core.v1` would take too long.

A group's classes are written in its `.pyi` file, which editors and type checkers read as usual. At
run time, a class's statement is executed when its name is first asked for, and its validator is
built when the first object of it is made. So a Deployment costs nothing for the thirty sorts of
volume that it does not have.
"""

import __future__

import re
import sys
import threading
from importlib import resources
from typing import Any, Final

from pydantic import ConfigDict
from pydantic_core import core_schema

from trimtab.schema.field_types import FROM_WIRE, is_from_wire
from trimtab.schema.kinds import Kind
from trimtab.schema.shapes import Shape
from trimtab.values.json import Json

_CLASS_START: Final = re.compile(r"^(?=class )", re.MULTILINE)
_NAME: Final = re.compile(r"[A-Z]\w+")

# `def` handlers run in threads, and two of them must not each make their own class of one name.
_lock: Final = threading.RLock()
_modules: Final[dict[str, "LazyModule"]] = {}


class LazyModule:
    def __init__(self, name: str) -> None:
        package, _, stem = name.rpartition(".")
        stub = resources.files(package).joinpath(f"{stem}.pyi").read_text("utf-8")
        imports, *classes = _CLASS_START.split(stub)
        self._name, self._namespace = name, vars(sys.modules[name])
        self._statements = {_NAME.findall(it[:100])[0]: it for it in classes}
        self._execute(imports)
        self.names = [*self._namespace.get("__all__", ())]
        _modules[name] = self

    def get(self, name: str) -> Any:
        if name not in self._statements:
            raise AttributeError(f"module {self._name!r} has no attribute {name!r}")
        with _lock:
            if name not in self._namespace:
                self._execute(self._statements[name])
            return self._namespace[name]

    def load_parts_of(self, name: str) -> None:
        """Make the classes that the fields of that one name."""
        for part in (self._statements.keys() & _NAME.findall(self._statements[name])) - {name}:
            self.get(part)

    def _execute(self, source: str) -> None:
        # An annotation may name a class that is not made yet, so they are kept as texts.
        flags = __future__.annotations.compiler_flag
        exec(compile(source, f"<{self._name}>", "exec", flags), self._namespace)


class BuiltInShape(Shape):
    # These classes have no docstrings, and pydantic would read their source to look for some.
    model_config = ConfigDict(use_attribute_docstrings=False)

    def __init_subclass__(cls, **keywords: Any) -> None:
        # A user's subclass is in another module, where the names in its base's fields mean nothing.
        for base in cls.__bases__:
            if base.__module__ in _modules and issubclass(base, BuiltInShape):
                base.model_rebuild()
        super().__init_subclass__(**keywords)

    @classmethod
    def model_rebuild(cls, *, _parent_namespace_depth: int = 2, **options: Any) -> bool | None:
        """Build the class's validator, as pydantic does by itself at the first use."""
        with _lock:
            if cls.__module__ in _modules and not cls.__pydantic_complete__:
                _modules[cls.__module__].load_parts_of(cls.__name__)
            depth = _parent_namespace_depth + 1
            return super().model_rebuild(_parent_namespace_depth=depth, **options)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        """In another model's field it is only a function, so that building that one stops here."""
        if handler.field_name is None:
            if cls.__module__ in _modules:
                _modules[cls.__module__].load_parts_of(cls.__name__)
            return handler(source)

        def validate(value: Any, info: core_schema.ValidationInfo) -> Any:
            if isinstance(value, cls):
                return value
            context = FROM_WIRE if is_from_wire(info) else info.context
            return cls.__pydantic_validator__.validate_python(value, context=context)

        return core_schema.with_info_plain_validator_function(validate)

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> Json:
        if schema["type"] != "function-plain":
            return dict(handler(schema))
        cls.model_rebuild()
        return dict(handler.generate_json_schema.generate_inner(cls.__pydantic_core_schema__))


class BuiltInKind(BuiltInShape, Kind):
    model_config = ConfigDict(use_attribute_docstrings=False)
