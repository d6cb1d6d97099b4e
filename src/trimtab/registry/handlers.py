"""A declared handler, and the registry that collects them."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from trimtab.core.differ import Lists
from trimtab.core.paths import Keys, Path
from trimtab.core.resources import Selector
from trimtab.core.retries import RetryPolicy
from trimtab.registry.callees import Callee
from trimtab.schema.definitions import ResourceClass


class Role(enum.StrEnum):
    CREATE = "create"
    UPDATE = "update"
    DELETE = "delete"
    RESUME = "resume"
    FIELD = "field"
    ITEM = "item"
    SUBHANDLER = "subhandler"
    EVENT = "event"
    TIMER = "timer"
    DAEMON = "daemon"
    STARTUP = "startup"
    CLEANUP = "cleanup"


@dataclass(frozen=True, slots=True)
class Filters:
    """A test is a value to equal, PRESENT, ABSENT or a Callee. None is no test."""

    labels: Mapping[str, Any] = field(default_factory=dict)
    annotations: Mapping[str, Any] = field(default_factory=dict)
    when: Callee | None = None
    value: Any = None
    old: Any = None
    new: Any = None


@dataclass(frozen=True, slots=True)
class Timing:
    initial_delay: float | Callee | None = None
    interval: float | None = None
    sharp: bool = False
    idle: float | None = None
    cancellation_backoff: float | None = None
    cancellation_timeout: float | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Handler:
    id: str
    role: Role
    callee: Callee
    selector: Selector | None
    # The class that it was declared for, if any.
    model: ResourceClass | None
    path: Path | None
    filters: Filters
    policy: RetryPolicy
    timing: Timing
    param: Any
    # The keys under `status` at which its result lands.
    result_at: Keys
    lists: Lists | None
    key: Keys
    # It runs only if what it watches differs from its baseline.
    needs_change: bool
    optional: bool
    deleted: bool

    def __str__(self) -> str:
        noun = self.role.capitalize() if self.role in (Role.TIMER, Role.DAEMON) else "Handler"
        return f"{noun} {self.id!r}"


class OperatorRegistry:
    """The handlers of one operator, in the order of their declaration."""

    def __init__(self) -> None:
        self.handlers: list[Handler] = []
        # Each with whether the standard status is on for it.
        self.standard_statuses: list[tuple[Selector, bool]] = []


default_registry = OperatorRegistry()
