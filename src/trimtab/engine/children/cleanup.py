"""Deletes children, and answers for those that no owner reference would take along.

Such a child is made only after the parent has our finalizer, which stays until the child is gone.
"""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Final

from trimtab.client.errors import ConflictError, NotFoundError
from trimtab.client.wire import Header, parse_body, parse_header
from trimtab.core.children import VERSION, controller_of, title_of
from trimtab.core.errors import TemporaryError
from trimtab.core.patches import merge
from trimtab.core.resources import Resource
from trimtab.core.values import Json
from trimtab.engine import finalizers
from trimtab.engine.children import former_names
from trimtab.engine.children.watches import Child
from trimtab.engine.tracked import Tracked
from trimtab.engine.writer import ObjectGoneError, write
from trimtab.registry.handlers import Handler

_MAX_NAMED: Final = 100


class ParentLeavingError(TemporaryError):
    def __init__(self) -> None:
        super().__init__("it is being deleted", delay=0)


def owned_by(handler: Handler, tracked: Tracked) -> list[Resource]:
    """Those of its `owns=` that the cluster has."""
    return tracked.kind.owned.get(handler, [])


def may_delete(tracked: Tracked, child: Json) -> bool:
    mark, controller = former_names.read_mark(tracked, child), controller_of(child)
    uid = tracked.header.uid
    return bool(
        mark
        and (mark.v, mark.owner, mark.keep) == (VERSION, uid, False)
        and (controller is None or controller["uid"] == uid)
        and not child["metadata"].get("deletionTimestamp")
    )


async def delete(tracked: Tracked, resource: Resource, header: Header) -> None:
    services = tracked.kind.services
    with contextlib.suppress(NotFoundError, ConflictError):
        await services.client.delete(
            resource, header.name, namespace=header.namespace, uid=header.uid
        )
        tracked.logger.info("Deleted its %s %s.", resource.kind, header.name)
    for child in services.related.children_of(tracked.header.uid):
        child.is_doomed = child.header.uid == header.uid


async def take(tracked: Tracked, namespace: str | None, *, needs_finalizer: bool) -> None:
    related = tracked.kind.services.related
    tracked.has_unowned_children = tracked.has_unowned_children or needs_finalizer

    def change(body: Json) -> Json:
        if body["metadata"].get("deletionTimestamp"):
            raise ParentLeavingError
        known = set(related.marks.namespaces(body))
        if namespace and related.is_elsewhere(namespace) and namespace not in known:
            body = merge(body, related.marks.noting(known | {namespace}))
        return finalizers.with_finalizer(tracked, body, is_needed=True) if needs_finalizer else body

    try:
        await write(tracked, change)
    except ObjectGoneError:
        raise ParentLeavingError from None


def is_needed(tracked: Tracked, body: Json) -> bool:
    """Until the children have been looked at, a finalizer that is there may be for them."""
    if tracked.has_unowned_children is None:
        tracked.has_unowned_children = bool(finalizers.ours(tracked, body, is_needed=False))
    return tracked.has_unowned_children


async def review(tracked: Tracked, *, is_settled: bool) -> None:
    """`is_settled`: no run has failed, and so perhaps made a child that we have not heard of."""
    related, before = tracked.kind.services.related, tracked.has_unowned_children
    if is_settled:
        for state in list((tracked.reconciling or {}).values()):
            await former_names.list_children(tracked, owned_by(state.handler, tracked))
    _report_abandoned(tracked)
    unowned = (it for it in _abroad(tracked) if may_delete(tracked, it.body()))
    # A parent at cluster scope can own anything.
    tracked.has_unowned_children = bool(tracked.header.namespace and any(unowned)) or bool(
        before and not is_settled
    )
    if tracked.has_unowned_children != before:
        tracked.wake()
    if is_settled and (noted := set(former_names.noted_namespaces(tracked, tracked.body()))):
        used = noted & {it.header.namespace for it in _abroad(tracked)}
        note = related.marks.noting(used)
        for marks in former_names.former_marks(tracked):
            note["metadata"]["annotations"][marks.elsewhere] = None
        await write(tracked, lambda body: merge(body, note))


def _report_abandoned(tracked: Tracked) -> None:
    """Warns once of the children whose reconciler is no longer in the code."""
    states = list((tracked.reconciling or {}).values())
    if any(it.trouble for it in states):
        return  # A run that failed may not have come to take them over yet.
    known = {it.key for it in tracked.kind.roster.reconcilers}
    abandoned: dict[str, list[str]] = {}
    for child in tracked.kind.services.related.children_of(tracked.header.uid):
        header = child.header
        if child.is_reported or any(header.uid in it.seen for it in states):
            continue
        if (
            (mark := child.mark())
            and mark.reconciler not in known
            and not header.deletion_timestamp
        ):
            child.is_reported = True
            title = title_of(child.resource.kind, header.namespace, header.name)
            abandoned.setdefault(mark.reconciler, []).append(title)
    for reconciler, titles in abandoned.items():
        more = f" and {len(titles) - _MAX_NAMED} more" if len(titles) > _MAX_NAMED else ""
        text = (
            f"There is no reconciler {reconciler!r} any more, so its children are neither repaired "
            f"nor pruned. If it was renamed, give it id={reconciler!r}. Otherwise ensure them in "
            f"another, or delete them: {', '.join(sorted(titles)[:_MAX_NAMED])}{more}"
        )
        tracked.logger.warning("%s", text)
        tracked.post_warning("ReconcilerGone", text)


def _abroad(tracked: Tracked) -> Iterator[Child]:
    children = tracked.kind.services.related.children_of(tracked.header.uid)
    return (it for it in children if it.header.namespace != tracked.header.namespace)


async def release(tracked: Tracked, body: Json) -> None:
    """The server is asked, since the watch may be behind."""
    related, header = tracked.kind.services.related, tracked.header
    if not header.namespace or "orphan" in body["metadata"].get("finalizers", ()):
        tracked.has_unowned_children = False
        return
    resources = {it.name: it for owned in tracked.kind.owned.values() for it in owned}.values()
    elsewhere = former_names.noted_namespaces(tracked, body)
    for resource, marks in itertools.product(resources, former_names.all_marks(tracked)):
        for collection in related.collections(resource, f"{marks.label}={header.uid}", elsewhere):
            if collection.namespace == header.namespace:
                continue
            with contextlib.suppress(NotFoundError):
                for raw in [
                    bytes(it) async for page in collection.pages() for it in page.items or ()
                ]:
                    child = parse_header(raw)
                    is_abroad = child.namespace != header.namespace
                    if is_abroad and may_delete(tracked, parse_body(raw, resource)):
                        await delete(tracked, resource, child)
    tracked.has_unowned_children = False
