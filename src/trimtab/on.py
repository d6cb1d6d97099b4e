"""The decorators that declare handlers."""

from trimtab.registry.decorators import (
    cleanup,
    create,
    daemon,
    delete,
    event,
    field,
    item,
    reconcile,
    register,
    resume,
    startup,
    subhandler,
    timer,
    update,
)
from trimtab.registry.webhooks import convert, mutate, validate

__all__ = [
    "cleanup",
    "convert",
    "create",
    "daemon",
    "delete",
    "event",
    "field",
    "item",
    "mutate",
    "reconcile",
    "register",
    "resume",
    "startup",
    "subhandler",
    "timer",
    "update",
    "validate",
]
