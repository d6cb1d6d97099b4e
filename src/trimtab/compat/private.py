"""The few private modules of Kopf that operators and their tests are known to import."""

import contextlib
import importlib
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from types import ModuleType, SimpleNamespace
from typing import Any, Final

from trimtab.handlers.arguments.indexes import Index
from trimtab.handlers.calling.caller import current_call
from trimtab.handlers.event_poster import current_poster
from trimtab.handlers.registry import Handler, OperatorRegistry, Role, declarations_in

# What to use in place of the others, by the start of their names.
_REPLACEMENTS: Final = {
    "_cogs.clients": "trimtab.Client, or a handler's `client` argument",
    "_cogs.configs": "kopf.OperatorSettings, or a storage such as kopf.SmartProgressStorage",
    "_cogs.structs.credentials": "kopf.ConnectionInfo",
    "_cogs.structs.diffs": "kopf.Diff, or trimtab.diff",
    "_cogs.structs.patches": "kopf.Patch",
    "_cogs.structs.references": "kopf.Resource",
    "_cogs.structs.reviews": "kopf.WebhookFn and kopf.WebhookClientConfig",
    "_cogs.helpers.typedefs": "kopf.Logger",
    "_core.actions.lifecycles": "kopf.lifecycles",
    "_core.engines.admission": "kopf.AdmissionError",
    "_core.engines.peering": "settings.peering",
    "_core.intents.piggybacking": "kopf.login_via_client and its kin",
    "_core.intents.registries": "kopf.OperatorRegistry",
    "_core.intents.stoppers": "kopf.DaemonStopped",
    "_core.reactor": "kopf.operator or kopf.run",
    "_kits.hierarchies": "kopf.adopt and kopf.label",
    "_kits.runner": "kopf.testing.KopfRunner",
    "_kits.webhooks": "kopf.WebhookServer",
}


class Cause(SimpleNamespace):
    """Stands for what a handler is called about. With a `body`, it is the owner for `adopt`."""


class OperatorIndexers(dict[str, Any]):
    @property
    def indices(self) -> dict[str, Index[Any, Any]]:
        return {}


class _Queue:
    """Stands for the variable that holds the queue of events."""

    def get(self, *default: Any) -> Any:
        if default and current_poster.get(None) is None:
            return default[0]
        return current_poster.get().queue


class _Declared(SimpleNamespace):
    """A handler, with its options as attributes."""


_KINDS: Final = ("Activity", "Changing", "Daemon", "Indexing", "Timer", "Watching", "Webhook")
_CLASSES: Final = {f"{it}Handler": type(f"{it}Handler", (_Declared,), {}) for it in _KINDS}
# For each role, the attribute of Kopf's registry that holds it, and its kind of handler.
_BY_ROLE: Final = {
    **dict.fromkeys(
        (Role.STARTUP, Role.CLEANUP, Role.LOGIN, Role.PROBE), ("_activities", "Activity")
    ),
    **dict.fromkeys((Role.VALIDATE, Role.MUTATE), ("_webhooks", "Webhook")),
    Role.TIMER: ("_spawning", "Timer"),
    Role.DAEMON: ("_spawning", "Daemon"),
    Role.INDEX: ("_indexing", "Indexing"),
    Role.EVENT: ("_watching", "Watching"),
}


@contextlib.contextmanager
def context(values: Iterable[tuple[ContextVar[Any], Any]]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for variable, value in values:
            stack.callback(variable.reset, variable.set(value))
        yield


_CAUSES: Final = ("Base", "Resource", "Spawning", *_KINDS)
_MODULES: Final[dict[str, dict[str, Any]]] = {
    "testing": {},
    "cli": {},
    "_cogs.helpers.loaders": {},
    "_core.actions.loggers": {},
    "_cogs.structs.bodies": {"RawMeta": dict},
    "_cogs.structs.ephemera": {"AnyMemo": lambda memo: memo, "Indices": dict},
    "_core.actions.execution": {"cause_var": current_call, "Cause": Cause},
    "_core.actions.invocation": {"context": context},
    "_core.engines.indexing": {"OperatorIndexers": OperatorIndexers},
    "_core.engines.posting": {"event_queue_var": _Queue()},
    "_core.intents.causes": {f"{it}Cause": Cause for it in _CAUSES},
    "_core.intents.handlers": {
        **_CLASSES,
        "SpawningHandler": (_CLASSES["TimerHandler"], _CLASSES["DaemonHandler"]),
    },
}
_ELSEWHERE: Final = {
    "kopf.testing.KopfRunner": "kopf_runner.KopfRunner",
    "kopf.cli.main": "main.cli",
    "kopf._cogs.helpers.loaders.preload": "loading.preload",
}


def check(name: str) -> None:
    path = name.removeprefix("kopf.")
    if not any(f"{it}.".startswith(f"{path}.") for it in _MODULES):
        raise ModuleNotFoundError(_not_served(name), name=name)


def fill(module: ModuleType) -> None:
    def find(attribute: str) -> Any:
        name, kopf = f"{module.__name__}.{attribute}", importlib.import_module("kopf")
        if name in _ELSEWHERE:
            own, _, other = _ELSEWHERE[name].partition(".")
            return getattr(importlib.import_module(f"trimtab.cli.{own}"), other)
        if module.__name__.removeprefix("kopf.") in _MODULES and attribute in kopf.__all__:
            return getattr(kopf, attribute)
        if attribute.startswith("__") or not module.__name__.startswith("kopf._"):
            raise AttributeError(name)
        # An ImportError, since `from ... import` would drop an AttributeError's text.
        return importlib.import_module(name)

    vars(module).update(_MODULES.get(module.__name__.removeprefix("kopf."), {}), __getattr__=find)
    for section in {it for it, _ in _BY_ROLE.values()} | {"_changing"}:
        setattr(OperatorRegistry, section, property(lambda it, own=section: _listed(it, own)))  # type: ignore[misc]


def _listed(registry: OperatorRegistry, section: str) -> SimpleNamespace:
    kinds = (
        (it, *_BY_ROLE.get(it.role, ("_changing", "Changing")))
        for it in declarations_in(registry).handlers
    )
    handlers = [_declared(it, kind) for it, own, kind in kinds if own == section]
    return SimpleNamespace(_handlers=handlers, get_all_handlers=lambda: handlers)


def _declared(handler: Handler, kind: str) -> Any:
    parts = (handler.timing, handler.policy, handler.filters)
    options = {name: getattr(it, name) for it in parts for name in it.__struct_fields__}
    own = {"id": handler.id, "fn": handler.fn, "param": handler.param, "selector": handler.selector}
    return _CLASSES[f"{kind}Handler"](**options, **own, reason=handler.role.value)


def _not_served(name: str) -> str:
    path = name.removeprefix("kopf.")
    advice = next(
        (it for start, it in _REPLACEMENTS.items() if f"{path}.".startswith(f"{start}.")), None
    )
    if advice is None and path == "_kits":
        advice = ", ".join(it for start, it in _REPLACEMENTS.items() if start.startswith(path))
    advice = advice or "the names that `kopf` itself exports"
    return f"{name} is private to Kopf, and Trimtab does not provide it. Use {advice}."
