"""The decorators. Each returns the function unchanged, so they stack."""

from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar, Unpack

from trimtab.errors import DeclarationError
from trimtab.handlers.declaring.callees import index_names
from trimtab.handlers.declaring.checks import Part, check_parentheses, declare, select
from trimtab.handlers.declaring.options import (
    ActivityOptions,
    CreateOptions,
    DaemonOptions,
    DeleteOptions,
    EventOptions,
    IndexOptions,
    ItemOptions,
    ReconcileOptions,
    ResumeOptions,
    SubhandlerOptions,
    TimerOptions,
    UpdateOptions,
)
from trimtab.handlers.registry import Handler, Permit, Role, get_default_registry

_F = TypeVar("_F", bound=Callable[..., Any])

_VERBS = frozenset(
    {"get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"}
    | {"approve", "bind", "escalate", "impersonate", "sign", "use", "*"}
)


class Decorator(Protocol):
    def __call__(self, function: _F, /) -> _F: ...


class Parent(Protocol):
    """A change handler that is running, and collects sub-handlers."""

    handler: Handler
    declared: list[Handler]

    async def run_subhandlers(
        self, handlers: list[Handler], lifecycle: Callable[..., Any] | None = None
    ) -> None: ...


current_parent: ContextVar[Parent | None] = ContextVar("trimtab.parent", default=None)


def running_parent() -> Parent:
    parent = current_parent.get()
    if parent is None:
        raise DeclarationError(
            "Sub-handlers belong inside a running create, update, delete, resume or field handler."
        )
    return parent


def decorator_for(role: Role, parts: tuple[Any, ...], options: Mapping[str, Any]) -> Decorator:
    check_parentheses(role, parts)

    def decorate(function: _F, /) -> _F:
        registry = options.get("registry") or get_default_registry()
        registry._handlers.append(handler := declare(role, function, parts, options))
        if role is Role.INDEX:
            index_names.add(handler.id)
        return function

    return decorate


def create(*resource: Part, **options: Unpack[CreateOptions]) -> Decorator:
    """Run once for each new object."""
    return decorator_for(Role.CREATE, resource, options)


def update(*resource: Part, **options: Unpack[UpdateOptions]) -> Decorator:
    """Run when an object changes or, with `field=`, when that field does."""
    return decorator_for(Role.UPDATE, resource, options)


def delete(*resource: Part, **options: Unpack[DeleteOptions]) -> Decorator:
    """Run before an object goes. A finalizer holds it until the handler has succeeded."""
    return decorator_for(Role.DELETE, resource, options)


def resume(*resource: Part, **options: Unpack[ResumeOptions]) -> Decorator:
    """Run at the operator's start, for each object that it has handled before."""
    return decorator_for(Role.RESUME, resource, options)


def field(*resource: Part, **options: Unpack[UpdateOptions]) -> Decorator:
    """Run when `field=` changes, and when an object is created with it."""
    return decorator_for(Role.FIELD, resource, options)


def item(*resource: Part, **options: Unpack[ItemOptions]) -> Decorator:
    """Run for each item that is added to, changed in or removed from the list at `field=`."""
    return decorator_for(Role.ITEM, resource, options)


def reconcile(*resource: Part, **options: Unpack[ReconcileOptions]) -> Decorator:
    """Run at the start, and whenever the object, one of its children or what it watches changes."""
    return decorator_for(Role.RECONCILE, resource, options)


def event(*resource: Part, **options: Unpack[EventOptions]) -> Decorator:
    """Run for every watch event, with no stored state and no retries."""
    return decorator_for(Role.EVENT, resource, options)


def timer(*resource: Part, **options: Unpack[TimerOptions]) -> Decorator:
    """Run every `interval=` seconds for each object."""
    return decorator_for(Role.TIMER, resource, options)


def daemon(*resource: Part, **options: Unpack[DaemonOptions]) -> Decorator:
    """Run beside each object until it goes. The argument `stopped` says when to return."""
    return decorator_for(Role.DAEMON, resource, options)


def index(*resource: Part, **options: Unpack[IndexOptions]) -> Decorator:
    """Keep what it returns for each object in an `Index`, which handlers take by its name."""
    return decorator_for(Role.INDEX, resource, options)


# These four take no resource. They accept one only to say so in their error.


def login(*stray: Any, **options: Unpack[ActivityOptions]) -> Decorator:
    """Return a `ConnectionInfo`. It runs again when that expires, or the server refuses it."""
    return decorator_for(Role.LOGIN, stray, options)


def probe(*stray: Any, **options: Unpack[ActivityOptions]) -> Decorator:
    """What it returns shows in the answer to a liveness probe."""
    return decorator_for(Role.PROBE, stray, options)


def startup(*stray: Any, **options: Unpack[ActivityOptions]) -> Decorator:
    """Run before any resource is watched. This is the place to change `settings`."""
    return decorator_for(Role.STARTUP, stray, options)


def cleanup(*stray: Any, **options: Unpack[ActivityOptions]) -> Decorator:
    """Run at the operator's exit, after the other handlers have ended."""
    return decorator_for(Role.CLEANUP, stray, options)


def standard_status(*resource: Part, enabled: bool = True) -> None:
    """Keep the standard status of a resource that has no class. Or, for one that has, do not."""
    try:
        selector, _ = select(resource, {})
    except DeclarationError as error:
        raise DeclarationError(f"standard_status(): {error}") from None
    get_default_registry()._standard_statuses.append((selector, enabled))


def permit(
    *resource: Part, verbs: Iterable[str], subresource: str | None = None, names: Iterable[str] = ()
) -> None:
    """Have `trimtab manifests` grant what your own code calls."""
    try:
        selector, _ = select(resource, {})
        own = Permit(selector, _words("verbs", verbs), subresource, _words("names", names))
        if not own.verbs or not set(own.verbs) <= _VERBS:
            raise DeclarationError(f"verbs= takes some of {', '.join(sorted(_VERBS))}")
        if own.names and not subresource and {"create", "deletecollection"} & set(own.verbs):
            raise DeclarationError("Kubernetes can't limit create or deletecollection to names=")
    except DeclarationError as error:
        raise DeclarationError(f"permit(): {error}") from None
    get_default_registry()._permits.append(own)


def _words(option: str, given: Iterable[str]) -> tuple[str, ...]:
    words = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else None
    if words is None or not all(isinstance(it, str) and it for it in words):
        raise DeclarationError(f"{option}= takes a list of strings, not {given!r}")
    return words


def subhandler(**options: Unpack[SubhandlerOptions]) -> Decorator:
    """Inside a change handler, declare a step that has its own retries and result."""

    def decorate(function: _F, /) -> _F:
        parent = running_parent()
        parent.declared.append(declare(Role.SUBHANDLER, function, (), options, parent.handler))
        return function

    return decorate


def register(fn: _F, **options: Unpack[SubhandlerOptions]) -> _F:
    """`subhandler` as a plain call."""
    return subhandler(**options)(fn)


async def execute(
    *,
    fns: Mapping[str, Callable[..., Any]] | Iterable[Callable[..., Any]] | None = None,
    lifecycle: Callable[..., Any] | None = None,
    **private: None,
) -> None:
    """Run `fns` as sub-handlers or, without it, those declared so far.

    It returns once all have succeeded. Until then it raises, and the parent runs again later.
    """
    parent = running_parent()
    # Kopf's takes these three too, and callers may pass them as None.
    if private.keys() - {"handlers", "registry", "cause"} or any(private.values()):
        raise DeclarationError("execute() takes only fns= and lifecycle=.")
    if fns is None:
        handlers, parent.declared = parent.declared, []
    else:
        named = fns.items() if isinstance(fns, Mapping) else [(None, fn) for fn in fns]
        handlers = [
            declare(Role.SUBHANDLER, fn, (), {"id": name}, parent.handler) for name, fn in named
        ]
    await parent.run_subhandlers(handlers, lifecycle)
