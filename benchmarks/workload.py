"""The benchmarks' objects: creating them, editing them, and seeing that they are handled well."""

import asyncio
import contextlib
import itertools
import json
import time
import uuid

from harness import for_each, until

from trimtab.testing.cluster import skip_creation_delay

WIDGETS = ("bench.example", "v1", "widgets")
SITES = ("bench.example", "v1", "sites")
OPEN = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
SCHEMA = {"type": "object", "properties": {"spec": OPEN, "status": OPEN}}
CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "widgets.bench.example"},
    "spec": {
        "group": "bench.example",
        "scope": "Namespaced",
        "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": SCHEMA},
            }
        ],
    },
}


def widget(number, **metadata):
    """About 800 bytes as the server first stores it."""
    types = [{"name": f"type-{i}", "replicas": i, "zone": "region-1a"} for i in range(5)]
    return {
        "apiVersion": "bench.example/v1",
        "kind": "Widget",
        "metadata": {"name": f"widget-{number}", "labels": {"app": "bench"}, **metadata},
        "spec": {"revision": 0, "image": "registry.example/widget:1.2.3", "types": types},
    }


def image(revision):
    return f"registry.example/site:{revision}"


def site(number):
    return {
        "apiVersion": "bench.example/v1",
        "kind": "Site",
        "metadata": {"name": f"site-{number}", "labels": {"app": "bench"}},
        "spec": {"image": image(0), "replicas": 2, "login": f"site-{number}"},
    }


def secret(name, size):
    metadata = {"name": name, "labels": {"app": "bench"}}
    data = {"password": "x" * size}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}


def check_standard_status(body, message="", **fields):
    """Every reconciler in the race must write just this, but for the times."""
    status, generation = body["status"], body["metadata"]["generation"]
    common = {"reason": "Reconciling", "observedGeneration": generation, "message": ""}
    conditions = [
        common | {"type": "Ready", "status": "True", "message": message},
        common | {"type": "Reconciling", "status": "False"},
        common | {"type": "Stalled", "status": "False"},
    ]
    for condition in status["conditions"]:
        del condition["lastTransitionTime"]
    expected = {"ready": True, "phase": "Reconciling", "observedGeneration": generation, **fields}
    expected |= {"conditions": conditions} | ({"message": message} if message else {})
    assert status == expected, body


class Observer:
    """Follows one value in each object of a kind, by the number in the object's name."""

    def __init__(self, client, resource, value_of):
        self._client, self._resource, self._value_of = client, resource, value_of
        self._values, self._changed = {}, asyncio.Event()

    @contextlib.asynccontextmanager
    async def watching(self):
        async with asyncio.TaskGroup() as group:
            task = group.create_task(self._watch())
            yield
            task.cancel()

    def forget(self):
        """Make `seen` wait for each object's next event, even if its value stays the same."""
        self._values.clear()

    async def seen(self, numbers, value):
        async with asyncio.timeout(900):
            for number in numbers:
                while self._values.get(number, "absent") != value:
                    self._changed.clear()
                    await self._changed.wait()

    async def listed(self, numbers):
        await until(lambda: all(it in self._values for it in numbers))

    async def _watch(self):
        async for event in self._client.watch(self._resource):
            body = event["object"]
            number = int(body["metadata"]["name"].rpartition("-")[2])
            self._values[number] = "absent" if event["type"] == "DELETED" else self._value_of(body)
            self._changed.set()


async def install(bench, crd, resource):
    bench.cluster.apply(crd)
    skip_creation_delay(bench.cluster.client, crd["metadata"]["name"])
    await bench.client.list(resource)  # Which waits until the server's cache is ready.


class Widgets:
    WRITTEN = "widgets"
    KEYS = "bench.example/widgets/default/"

    def __init__(self, bench, count):
        self.numbers = range(count)
        # The server lists by name.
        self.last_listed = max(self.numbers, key=str, default=None)
        self._bench = bench
        self._revisions = Observer(
            bench.client, WIDGETS, lambda it: it.get("status", {}).get("handle", {}).get("revision")
        )

    async def create(self, crd=CRD, **metadata):
        await install(self._bench, crd, WIDGETS)
        await for_each(self.numbers, lambda it: self._bench.client.create(widget(it, **metadata)))

    async def copy(self, stored, *, is_observed=False):
        """Make every widget a copy of that stored one, but for its name and UID."""
        metadata, copies = json.loads(stored)["metadata"], {}
        for number in self.numbers:
            named = stored.replace(metadata["name"].encode(), f"widget-{number}".encode())
            copy = named.replace(metadata["uid"].encode(), str(uuid.uuid4()).encode())
            copies[f"{self.KEYS}widget-{number}"] = copy
        storage = self._bench.storage
        if copies:
            await asyncio.to_thread(storage.write if is_observed else storage.fill, copies)

    def remember(self):
        self._new = self._bench.storage.read(self.KEYS)

    async def reset(self):
        """Put them back, byte for byte, as they were remembered before any operator ran."""
        self._bench.storage.delete("events/default/")
        self._revisions.forget()
        self._bench.storage.write(self._new)
        await self.handled(self.numbers, None)

    def edit(self, number, revision):
        patch = {"spec": {"revision": revision}}
        return self._bench.client.patch(WIDGETS, f"widget-{number}", patch)

    @contextlib.asynccontextmanager
    async def observed(self, revision=None):
        began = time.time()
        async with self._revisions.watching():
            await self.handled(self.numbers, revision)
            # Any later watch is then the operator's.
            await until(lambda: self._bench.audited("watch", "RequestReceived", began))
            yield

    def handled(self, numbers, revision):
        return self._revisions.seen(numbers, revision)

    async def check(self):
        for body in await self._bench.client.list(WIDGETS):
            check_standard_status(body, handle={"revision": body["spec"]["revision"]})


class Sites:
    """Each reads a Secret of its own, and has a Deployment and a Service."""

    WRITTEN = "sites|deployments|services"

    def __init__(self, bench, count):
        self.numbers = range(count)
        self.last_listed = max(self.numbers, key=str, default=None)
        self._bench, self._first_children = bench, None
        self._versions = Observer(bench.client, SITES, lambda it: it["status"].get("version"))
        self._rollouts = Observer(
            bench.client, "deployments", lambda it: it["metadata"]["generation"]
        )

    async def create(self, crd):
        client = self._bench.client
        await install(self._bench, crd, SITES)
        await for_each(self.numbers, lambda it: client.create(secret(f"site-{it}", 32)))
        await for_each(self.numbers, lambda it: client.create(site(it)))

    def remember(self):
        read = self._bench.storage.read
        self._new = read("secrets/default/site-") | read("bench.example/sites/")

    async def reset(self):
        """Children are deleted through the API, which frees the Services' addresses."""
        storage, client = self._bench.storage, self._bench.client
        storage.delete("events/default/")
        self._versions.forget()
        storage.write(self._new)
        children = itertools.product(("deployments", "services"), self.numbers)
        await for_each(children, lambda it: client.delete(it[0], f"site-{it[1]}", missing_ok=True))
        await self._versions.seen(self.numbers, None)
        await self._rollouts.seen(self.numbers, "absent")

    def edit(self, number, revision):
        patch = {"spec": {"image": image(revision)}}
        return self._bench.client.patch(SITES, f"site-{number}", patch)

    def rotate(self, number):
        patch = {"stringData": {"password": "y" * 32}}
        return self._bench.client.patch("secrets", f"site-{number}", patch)

    @contextlib.asynccontextmanager
    async def observed(self):
        async with self._versions.watching(), self._rollouts.watching():
            await self._versions.listed(self.numbers)
            yield

    def handled(self, numbers, revision):
        return self._versions.seen(numbers, image(revision))

    def rolled_out(self, numbers, generation):
        return self._rollouts.seen(numbers, generation)

    async def check(self):
        """Each entrant must repair children, and leave the same ones as the first did."""
        client, name = self._bench.client, f"site-{self.numbers[0]}"
        await client.delete("services", name)
        await client.patch("deployments", name, {"spec": {"replicas": 9}})
        async with asyncio.timeout(60):
            while (await client.get("deployments", name))["spec"]["replicas"] != 2 or not (
                await client.list("services", fields={"metadata.name": name})
            ):
                await asyncio.sleep(0.05)

        specs = {}
        for kind in ("deployments", "services"):
            for child in await client.list(kind):
                for owner in child["metadata"].get("ownerReferences", []):
                    specs[kind, owner["uid"], owner["controller"]] = child["spec"]
        for parent in await client.list(SITES):
            uid, wanted = parent["metadata"]["uid"], parent["spec"]["image"]
            check_standard_status(parent, "serving", version=wanted)
            pods = specs["deployments", uid, True]["template"]
            assert pods["spec"]["containers"][0]["image"] == wanted, pods
            # Each side has its own stamp for the Secret, and the server picks the addresses.
            service = specs["services", uid, True]
            del pods["metadata"]["annotations"], service["clusterIP"], service["clusterIPs"]
        self._first_children = self._first_children or specs
        assert specs == self._first_children, "Two entrants have made different children."
