"""Trimtab, a framework for Kubernetes operators. What is listed here is public."""

from typing import TYPE_CHECKING, Any

from trimtab import conversion, on
from trimtab.client.api import Client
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
    NotReadyError,
    ReadyTimeoutError,
    ServerError,
    TooManyRequestsError,
    UnauthorizedError,
    UnknownResourceError,
    UnreachableError,
)
from trimtab.client.following import WatchEvent
from trimtab.core.differ import diff
from trimtab.core.diffs import Diff, DiffItem, DiffOperation
from trimtab.core.errors import (
    AdmissionError,
    ChildError,
    ErrorsMode,
    HandlerRetriesError,
    HandlerTimeoutError,
    ModelError,
    Pending,
    PermanentError,
    TemporaryError,
    TrimtabError,
)
from trimtab.core.labels import ABSENT, PRESENT
from trimtab.core.quantities import parse_quantity
from trimtab.core.resources import EVERYTHING, Resource
from trimtab.core.settings import OperatorSettings
from trimtab.core.state import Reason
from trimtab.core.status import Phase
from trimtab.core.values import UNKNOWN
from trimtab.core.views import Annotations, Body, Labels, Memo, Meta, Patch, Spec, Status
from trimtab.engine.children import BlockingChildren, Children
from trimtab.engine.logs import Logger
from trimtab.engine.posting import event, exception, info, warn
from trimtab.engine.reports import Reporter
from trimtab.engine.runners import DaemonStopped
from trimtab.registry.combinators import all_, any_, none_, not_
from trimtab.registry.decorators import (
    daemon,
    execute,
    register,
    standard_status,
    subhandler,
    timer,
)
from trimtab.schema.markers import (
    Column,
    Immutable,
    ListMap,
    ListSet,
    Quantity,
    Rule,
    Scale,
    Schemaless,
)

if TYPE_CHECKING:
    from trimtab.schema.models import (
        Condition,
        CustomResource,
        Model,
        ObjectMeta,
        OwnerReference,
        StandardStatus,
    )
else:

    def __getattr__(name: str) -> Any:
        """The models are imported at first use: an untyped operator never pays for pydantic."""
        if name not in __all__:
            raise AttributeError(f"module 'trimtab' has no attribute {name!r}")
        from trimtab.schema import models

        return getattr(models, name)


__all__ = [
    "ABSENT",
    "EVERYTHING",
    "PRESENT",
    "UNKNOWN",
    "APIError",
    "AdmissionError",
    "Annotations",
    "BadRequestError",
    "BlockingChildren",
    "BlockingClient",
    "Body",
    "ChildError",
    "Children",
    "Client",
    "Column",
    "Condition",
    "ConfigError",
    "ConflictError",
    "CustomResource",
    "DaemonStopped",
    "Diff",
    "DiffItem",
    "DiffOperation",
    "ErrorsMode",
    "ForbiddenError",
    "GoneError",
    "HandlerRetriesError",
    "HandlerTimeoutError",
    "Immutable",
    "InvalidError",
    "Labels",
    "ListMap",
    "ListSet",
    "Logger",
    "Memo",
    "Meta",
    "Model",
    "ModelError",
    "NotFoundError",
    "NotReadyError",
    "ObjectMeta",
    "OperatorSettings",
    "OwnerReference",
    "Patch",
    "Pending",
    "PermanentError",
    "Phase",
    "Quantity",
    "ReadyTimeoutError",
    "Reason",
    "Reporter",
    "Resource",
    "Rule",
    "Scale",
    "Schemaless",
    "ServerError",
    "Spec",
    "StandardStatus",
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
    "conversion",
    "daemon",
    "diff",
    "event",
    "exception",
    "execute",
    "info",
    "none_",
    "not_",
    "on",
    "parse_quantity",
    "register",
    "standard_status",
    "subhandler",
    "timer",
    "warn",
]
