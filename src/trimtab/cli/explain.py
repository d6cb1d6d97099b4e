"""`trimtab explain`: reads the state on an object, so it needs no running operator."""

import asyncio
import dataclasses
import time
from collections.abc import Iterator
from datetime import datetime

from msgspec.structs import replace

from trimtab.client.api import Client
from trimtab.compat.kopf_format import KopfFormat
from trimtab.kube.readiness import readiness
from trimtab.kube.standard_status import read_summary, status_of
from trimtab.state.annotation import AnnotationFormat
from trimtab.state.digests import DigestCache
from trimtab.state.essence import KOPF_PREFIX, PREFIX_SUFFIX, Scope, marked_prefixes
from trimtab.state.records import (
    DamagedStateError,
    NewerStateError,
    Progress,
    Reason,
    Record,
    State,
    Subject,
)
from trimtab.values.comparing import diff
from trimtab.values.json import Json
from trimtab.values.text import duration, printable


def explain_object(client: Client, kind: str, name: str) -> list[str]:
    async def fetch() -> Json:
        async with client:
            return await client.get(kind, name)

    return [printable(line) for line in describe(asyncio.run(fetch()), time.time())]


def describe(body: Json, now: float) -> Iterator[str]:
    metadata = body["metadata"]
    yield f"{body['kind']} {'/'.join(filter(None, (metadata.get('namespace'), metadata['name'])))}"
    if since := metadata.get("deletionTimestamp"):
        held = ", ".join(metadata.get("finalizers") or ["no finalizer"])
        age = duration(now - datetime.fromisoformat(since).timestamp())
        yield f"Being deleted for {age}, and held by: {held}"
    if "phase" in (status := status_of(body)) and "observedGeneration" in status:
        now_is = readiness(body)
        yield ": ".join(filter(None, (now_is.phase, now_is.message)))
    is_known = False
    for prefix in sorted(marked_prefixes(metadata.get("annotations") or ()) | {KOPF_PREFIX}):
        try:
            lines = _operator(body, prefix, now)
        except (DamagedStateError, NewerStateError) as error:
            lines = [f"Its state can't be read: {error}"]
        if lines:
            is_known = True
            yield ""
            name = prefix.removesuffix(PREFIX_SUFFIX)
            yield f"Kopf state under {prefix}" if name == prefix else f"Operator {name!r}"
            yield from (f"  {line}".rstrip() for line in lines)
    if not is_known:
        yield "No operator has stored state on it. Check that one is running, serves this"
        yield "namespace, and has a create, update, field or item handler whose filters match."


def _operator(body: Json, prefix: str, now: float) -> list[str]:
    state = _read(body, prefix, Scope())
    if state is None:
        return []
    # Read it again, since digests can be matched only once the watched fields are known.
    state = _read(body, prefix, state.scope) or state
    parents = {record.parent for record in state.records.values()}
    rows = [
        (key, "done", f"succeeded {duration(now - at)} ago")
        for key, at in state.succeeded.items()
        if key not in state.records and key not in parents
    ]
    rows += [
        (key, record.progress.value, _detail(record, now)) for key, record in state.records.items()
    ]
    if rows:
        rows.insert(0, ("HANDLER", "STATE", "DETAIL"))
    width = max((len(key) for key, _, _ in rows), default=0)
    lines = [f"{key:{width}}  {progress:8}  {detail}" for key, progress, detail in rows]
    if not body["metadata"].get("deletionTimestamp"):
        if changes := _unhandled(body, prefix, state):
            lines.append(
                f"Not handled yet: {changes}. A handler is at work, or the operator is down."
            )
        elif not state.records:
            lines.append("Every change is handled.")
    elif not any(record.reason is Reason.DELETE for record in state.records.values()):
        lines.append(
            "No deletion handler waits. If its finalizer stays, the operator is busy or down."
        )
    return lines


def _read(body: Json, prefix: str, scope: Scope) -> State | None:
    essence = scope.essence(body, f"{prefix}/finalizer")
    subject = Subject(body, essence, scope, DigestCache(body["metadata"].get("uid", "")), {})
    if prefix.endswith(PREFIX_SUFFIX):
        return AnnotationFormat(prefix).read(subject)
    kopf = KopfFormat(prefix)
    return kopf.read(
        replace(subject, handlers=dict.fromkeys(kopf.handlers_in(subject), frozenset()))
    )


def _unhandled(body: Json, prefix: str, state: State) -> str:
    scope = dataclasses.replace(
        state.scope, has_standard_status=read_summary(status_of(body)) is not None
    )
    current = scope.project(scope.essence(body, f"{prefix}/finalizer"))
    baseline = state.baseline
    if (
        isinstance(baseline, dict)
        and "status" not in current
        and not prefix.endswith(PREFIX_SUFFIX)
    ):
        # Kopf's format does not say which fields of `status` are watched.
        baseline = {key: value for key, value in baseline.items() if key != "status"}
    return "; ".join(diff(baseline, current).describe(values=False, limit=5))


def _detail(record: Record, now: float) -> str:
    attempts = f"{record.attempts} attempt{'s' * (record.attempts != 1)}"
    age = duration(now - (record.started or now))
    if record.progress is Progress.RETRYING:
        left = (record.retry_at or now) - now
        when = f"in {duration(left)}" if left >= 0 else f"overdue by {duration(-left)}"
        return f"{attempts} in {age}, the next {when}: {record.message}"
    if record.progress is Progress.FAILED:
        return f"{attempts}, begun {age} ago; the next edit runs it again: {record.message}"
    if record.progress is Progress.WAITING:
        is_begun = record.begun and record.item is None
        return "a pass has begun, and may be in it" if is_begun else "for the handlers ahead of it"
    return "kept until the others have finished"
