"""Serves `import kopf`, ahead of any Kopf that is installed."""

import functools
import importlib.abc
import importlib.machinery
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

_DECORATORS = ("timer", "daemon")


class KopfAlias(importlib.abc.MetaPathFinder):
    def __init__(self, trimtab: ModuleType) -> None:
        # Whether a handler was declared through it, which switches the Kopf profile on.
        self.is_used = False
        self._on = self._module("kopf.on", trimtab.on, trimtab.on.__all__)
        self._top = self._module("kopf", trimtab, _DECORATORS)
        vars(self._top).update(on=self._on, __path__=[])

    def install(self) -> None:
        for name in [name for name in sys.modules if name.partition(".")[0] == "kopf"]:
            del sys.modules[name]
        sys.modules.update({"kopf": self._top, "kopf.on": self._on})
        sys.meta_path.insert(0, self)

    def find_spec(self, fullname: str, *_: Any, **__: Any) -> None:
        if fullname.startswith("kopf."):
            raise ModuleNotFoundError(_not_served(fullname), name=fullname)

    def _module(self, name: str, source: ModuleType, decorators: Any) -> ModuleType:
        def missing(attribute: str) -> Any:
            if attribute in source.__all__:  # It is imported at first use.
                return getattr(source, attribute)
            raise AttributeError(_not_served(f"{name}.{attribute}"))

        module = ModuleType(name, "Trimtab, under Kopf's name.")
        module.__spec__ = importlib.machinery.ModuleSpec(name, None)
        names = {each: getattr(source, each) for each in source.__all__ if each in vars(source)}
        names |= {each: self._noting(names[each]) for each in decorators}
        vars(module).update(names, __all__=list(source.__all__), __getattr__=missing)
        return module

    def _noting(self, decorator: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(decorator)
        def noted(*args: Any, **kwargs: Any) -> Any:
            self.is_used = True
            return decorator(*args, **kwargs)

        return noted


def _not_served(name: str) -> str:
    return f"Trimtab does not provide {name}. Its page 'Coming from Kopf' lists what it does."
