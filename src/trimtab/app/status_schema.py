"""Finds out for which kinds the standard status is on, and whether their CRDs can hold it."""

import logging
from typing import Final

from trimtab.cache.reads import Reads
from trimtab.controller.served_kind import ServedKind
from trimtab.handlers.registry import Declarations, Handler
from trimtab.kube.resources import Resource
from trimtab.kube.schemas import schema_at
from trimtab.kube.standard_status import FIELDS
from trimtab.schema.definitions import definition_of, has_standard_status

_CONDITION_FIELDS: Final = ("type", "status", "reason", "message", "lastTransitionTime")
_FIX: Final = "`trimtab crd --status-schema` prints the YAML to paste."

logger = logging.getLogger("trimtab.app")


def is_wanted(resource: Resource, handlers: list[Handler], declarations: Declarations) -> bool:
    """An operator that only listens to a typed resource's events leaves its status alone."""
    for selector, is_enabled in reversed(declarations.standard_statuses):
        if selector.select([resource]):
            return is_enabled
    return any(
        has_standard_status(it.model) and not definition_of(it.model).external
        for it in handlers
        if it.model and not it.is_passive
    )


def obstacle(resource: Resource) -> str | None:
    if not resource.is_custom:
        return f"The standard status is for custom resources, and {resource.name} is built in."
    if "status" not in resource.subresources:
        return (
            f"The standard status of {resource.name} needs the status subresource. Add "
            f"`subresources: {{status: {{}}}}` to {resource.version} in its CRD; {_FIX}"
        )
    return None


async def check_schema(kind: ServedKind, reads: Reads) -> bool:
    """Warns once of fields that the server would drop. Returns whether the schema has changed."""
    root = await reads.schema(kind.resource)
    if root is None:
        return False
    status = schema_at(root, ("status",)) or {}
    missing = [f"status.{it}" for it in FIELDS if schema_at(status, (it,)) is None]
    if (items := (schema_at(status, ("conditions",)) or {}).get("items")) is not None:
        lacking = (it for it in _CONDITION_FIELDS if schema_at(items, (it,)) is None)
        missing += [f"status.conditions[].{it}" for it in lacking]
    is_whole = not missing and (
        items is None or schema_at(items, ("observedGeneration",)) is not None
    )
    if missing and kind.is_first(tuple(missing)):
        logger.warning(
            "The CRD of %s lacks %s, so the server drops that part of the standard status, and a "
            "restart may forget a report of ready=False. %s",
            *(kind.resource.name, ", ".join(missing), _FIX),
        )
    return kind.set_lacking_status_schema(None if is_whole else status)
