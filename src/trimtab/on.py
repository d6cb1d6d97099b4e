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

__all__ = [
    "cleanup",
    "create",
    "daemon",
    "delete",
    "event",
    "field",
    "item",
    "register",
    "resume",
    "startup",
    "subhandler",
    "timer",
    "update",
]
