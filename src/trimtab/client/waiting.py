"""Waits until objects are ready, all at the same moment."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from contextlib import aclosing

import msgspec

from trimtab.client.collection import Collection
from trimtab.client.errors import NotReadyError, ReadyTimeoutError, UnreachableError
from trimtab.client.following import follow
from trimtab.client.http.transport import Transport
from trimtab.client.schemas import read_schema
from trimtab.kube.labels import field_selector
from trimtab.kube.readiness import Outlook, Readiness, allows_status, readiness
from trimtab.kube.resources import Resource
from trimtab.kube.standard_status import status_of
from trimtab.values.json import Json


class Target(msgspec.Struct, frozen=True):
    """The objects of a collection: those of these names, or else all, and at least one."""

    collection: Collection
    names: tuple[str, ...] = ()

    @classmethod
    def named(
        cls, transport: Transport, resource: Resource, namespace: str, names: Sequence[str]
    ) -> "Target":
        for name in names:
            resource.path(None, name)  # It raises for a name that no object can have.
        fields = field_selector({"metadata.name": names[0]}) if len(names) == 1 else None
        return cls(Collection(transport, resource, namespace, fields=fields), tuple(names))


class ObjectState(msgspec.Struct, frozen=True):
    """How one awaited object was last seen. `body` is None if it does not exist."""

    title: str
    readiness: Readiness
    body: Json | None = None

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.title, self.readiness.phase, self.readiness.message)))


_ABSENT = Readiness(Outlook.WAITING, "NotFound", "it does not exist yet")
_NO_MATCH = Readiness(Outlook.WAITING, "NotFound", "no object matches yet")


async def wait_until_ready(
    targets: Sequence[Target],
    timeout: float | None,
    on_news: Callable[[list[ObjectState]], None] | None = None,
) -> list[ObjectState]:
    """Raises NotReadyError as soon as one has failed. With a timeout of 0, it still looks once."""
    seen: dict[int, list[ObjectState]] = {}
    news = asyncio.Event()

    async def watch(number: int) -> None:
        target = targets[number]
        found: dict[tuple[str | None, str], ObjectState] = {}
        # The schema is read only once an object with no status makes it matter.
        has_status: bool | None = None
        async with aclosing(follow(target.collection)) as batches:
            async for events in batches:
                for event in events:
                    body = event["object"]
                    key = (body["metadata"].get("namespace"), body["metadata"]["name"])
                    if event["type"] == "DELETED":
                        found.pop(key, None)
                    elif not target.names or key[1] in target.names:
                        if has_status is None and not status_of(body):
                            has_status = await _has_status(target.collection)
                        state = readiness(body, has_status=has_status is not False)
                        found[key] = ObjectState(_title(target.collection, *key), state, body)
                seen[number] = list(_states_of(target, found))
                news.set()

    loop = asyncio.get_running_loop()
    deadline = None if timeout is None else loop.time() + timeout
    tasks = [asyncio.create_task(watch(number)) for number in range(len(targets))]
    for task in tasks:
        task.add_done_callback(lambda _: news.set())
    states: list[ObjectState] = []
    try:
        while True:
            limit = deadline
            if deadline is not None and not states:  # The first lists get time of their own.
                limit = max(deadline, loop.time() + 5)
            async with asyncio.timeout_at(limit):
                await news.wait()
            news.clear()
            for task in filter(asyncio.Task.done, tasks):
                task.result()
            if len(seen) == len(targets):
                states = [it for number in sorted(seen) for it in seen[number]]
                if on_news is not None:
                    on_news(states)
                if _is_over(states):
                    return states
    except TimeoutError:
        if not states:
            raise UnreachableError(f"The API server did not answer within {timeout:g} s.") from None
        late = [it for it in states if it.readiness.outlook is not Outlook.READY]
        more = f" (and {len(late) - 1} more)" if late[1:] else ""
        raise ReadyTimeoutError(
            f"Not ready after {timeout:g} s: {late[0]}{more}", late[0].body
        ) from None
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _has_status(collection: Collection) -> bool:
    resource = collection.resource
    schema = await read_schema(collection.transport, resource) if resource.is_custom else None
    return allows_status(schema or {})


def _is_over(states: list[ObjectState]) -> bool:
    for it in states:
        if it.readiness.outlook is Outlook.FAILED:
            reason = it.readiness.message or "it does not say why"
            raise NotReadyError(f"{it.title} has failed: {reason}", it.body)
    return all(it.readiness.outlook is Outlook.READY for it in states)


def _states_of(
    target: Target, found: dict[tuple[str | None, str], ObjectState]
) -> Iterable[ObjectState]:
    collection = target.collection
    if not target.names:
        nothing = ObjectState(
            f"{collection.resource.plural} {collection.labels or ''}".strip(), _NO_MATCH
        )
        return sorted(found.values(), key=lambda it: it.title) or [nothing]
    namespace = collection.namespace if collection.resource.namespaced else None
    return (
        found.get((namespace, name)) or ObjectState(_title(collection, namespace, name), _ABSENT)
        for name in target.names
    )


def _title(collection: Collection, namespace: str | None, name: str) -> str:
    where = f" in {namespace}" if namespace and collection.namespace is None else ""
    return f"{collection.resource.kind.lower()}/{name}{where}"
