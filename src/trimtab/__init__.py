"""Trimtab, a framework for Kubernetes operators. What is listed here is public."""

from trimtab import on
from trimtab.client.api import Client, WatchEvent
from trimtab.client.blocking import BlockingClient
from trimtab.client.errors import (
    APIError,
    BadRequestError,
    ConfigError,
    ConflictError,
    ForbiddenError,
    GoneError,
    InvalidError,
    NotFoundError,
    ServerError,
    TooManyRequestsError,
    UnauthorizedError,
    UnknownResourceError,
    UnreachableError,
)
from trimtab.core.differ import diff
from trimtab.core.diffs import Diff, DiffItem, DiffOperation
from trimtab.core.errors import (
    ErrorsMode,
    HandlerRetriesError,
    HandlerTimeoutError,
    PermanentError,
    TemporaryError,
    TrimtabError,
)
from trimtab.core.labels import ABSENT, PRESENT
from trimtab.core.resources import EVERYTHING, Resource
from trimtab.core.settings import OperatorSettings
from trimtab.core.state import Reason
from trimtab.core.values import UNKNOWN
from trimtab.core.views import Annotations, Body, Labels, Memo, Meta, Patch, Spec, Status
from trimtab.engine.background import DaemonStopped
from trimtab.engine.logs import Logger
from trimtab.engine.posting import event, exception, info, warn
from trimtab.registry.combinators import all_, any_, none_, not_
from trimtab.registry.decorators import daemon, execute, register, subhandler, timer

__all__ = [
    "ABSENT",
    "EVERYTHING",
    "PRESENT",
    "UNKNOWN",
    "APIError",
    "Annotations",
    "BadRequestError",
    "BlockingClient",
    "Body",
    "Client",
    "ConfigError",
    "ConflictError",
    "DaemonStopped",
    "Diff",
    "DiffItem",
    "DiffOperation",
    "ErrorsMode",
    "ForbiddenError",
    "GoneError",
    "HandlerRetriesError",
    "HandlerTimeoutError",
    "InvalidError",
    "Labels",
    "Logger",
    "Memo",
    "Meta",
    "NotFoundError",
    "OperatorSettings",
    "Patch",
    "PermanentError",
    "Reason",
    "Resource",
    "ServerError",
    "Spec",
    "Status",
    "TemporaryError",
    "TooManyRequestsError",
    "TrimtabError",
    "UnauthorizedError",
    "UnknownResourceError",
    "UnreachableError",
    "WatchEvent",
    "all_",
    "any_",
    "daemon",
    "diff",
    "event",
    "exception",
    "execute",
    "info",
    "none_",
    "not_",
    "on",
    "register",
    "subhandler",
    "timer",
    "warn",
]
