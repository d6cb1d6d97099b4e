"""The decorators that declare handlers."""

from trimtab.registry.decorators import (
    cleanup,
    create,
    daemon,
    delete,
    event,
    field,
    item,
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
    "register",
    "resume",
    "startup",
    "subhandler",
    "timer",
    "update",
    "validate",
]
