"""F38: dead connections and failed requests are freed at once, with no garbage collection.

An operator seldom collects, so whatever stays in a cycle of references looks like a leak.
"""

import asyncio
import collections
import contextlib
import gc
import itertools
import json
import os
import socket

import pytest
from aiohttp import web
from support.balancer import ENDINGS, Balancer
from support.network import tunnel
from support.probe import WIDGETS, note
from support.relay import LOSE_REPLY, refusal, write_kubeconfig

import trimtab
from trimtab import on


def counting():
    @on.startup()
    def configure(settings):
        settings.networking.error_backoffs = (0,)
        settings.watching.reconnect_backoff = 0
        gc.disable()

    @on.event("secrets")
    async def count(name):
        gc.set_debug(gc.DEBUG_SAVEALL)
        gc.collect()
        gc.set_debug(0)
        kinds = collections.Counter(type(it).__qualname__ for it in gc.garbage)
        gc.garbage.clear()
        gc.collect()
        note("garbage", name=name, kinds=kinds)


def failing_requests():
    @on.create(*WIDGETS)
    async def failing(client):
        for name in ("absent", "lost", "refused", "garbled", "bomb", "moved", "unauthorized"):
            with contextlib.suppress(trimtab.TrimtabError):
                await client.get("configmaps", name)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0.05):
                await client.get("configmaps", "slow")
        settings = trimtab.OperatorSettings()
        settings.networking.error_backoffs = ()
        async with trimtab.Client(namespace=client.namespace, settings=settings) as hasty:
            maps = await hasty.resource("configmaps")
            settings.networking.request_timeout = settings.watching.inactivity_timeout = 0.05
            with contextlib.suppress(trimtab.TrimtabError):
                await hasty.get(maps, "slow")
            settings.networking.request_timeout = 30
            with contextlib.suppress(trimtab.TrimtabError):
                await hasty.wait_ready(maps, "absent", timeout=0.2)
        for path in json.loads(os.environ["OTHERS"]):
            async with trimtab.Client(path, settings=settings) as other:
                with contextlib.suppress(trimtab.TrimtabError):
                    await other.get("namespaces", "default")
        return "done"

    @on.create(*WIDGETS)
    def blocking(client):
        with contextlib.suppress(trimtab.TrimtabError):
            client.get("configmaps", "absent")
        return "done"


async def fault(seen):
    match seen.path.rpartition("/")[2]:
        case "lost":
            return LOSE_REPLY
        case "refused":
            return refusal(503)
        case "unauthorized":
            return refusal(401)
        case "garbled":
            return web.Response(text="<html>")
        case "bomb":
            return web.Response(body=b"x", headers={"Content-Encoding": "gzip"})
        case "moved":
            return web.Response(status=307, headers={"Location": "/nowhere"})
        case "slow":
            await asyncio.Future()
    return None


@pytest.fixture
def balancer(relay, tmp_path):
    with Balancer(relay, tmp_path) as balancer:
        yield balancer


@pytest.fixture
def proxy(relay):
    proxying = tunnel()
    yield f"127.0.0.1:{relay._call(proxying.__aenter__())[0]}"
    relay._call(proxying.__aexit__(None, None, None))


@pytest.fixture
def refusing_port():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]


def garbage(lab, name):
    lab.core("Secret", name)
    return lab.wait_notes("garbage", name=name)[0]["kinds"]


@pytest.mark.parametrize("way", ["direct", "http", "socks5", "without uvloop"])
def test_reopened_watches_leave_no_garbage(lab, balancer, proxy, way):
    def refuse_watch(seen):
        is_due = refusals and seen.is_watch and seen.path.endswith("/widgets")
        return refusal(refusals.pop()) if is_due else None

    def close_watches(ending, *codes):
        # An event on each shows that it is open, and that it works.
        name = f"n{next(numbers)}"
        lab.create(name=name)
        lab.wait_notes("event", name=name)
        kinds = garbage(lab, name)
        refusals.extend(codes)
        opened = balancer.watches_opened
        balancer.close_all(ending)
        lab.cluster.wait_until(lambda: balancer.watches_opened >= opened + 2)
        return kinds

    def handlers():
        on.event(*WIDGETS)(lambda name: note("event", name=name))

    refusals, numbers, lab.relay.rule = [], itertools.count(), refuse_watch
    lab.run(
        [counting, handlers],
        kubeconfig=balancer.write_kubeconfig(
            f"{way}://{proxy}" if way in ("http", "socks5") else None
        ),
        imports="import sys; sys.modules['uvloop'] = None" if way == "without uvloop" else "",
    )
    close_watches("fin", 500)
    close_watches("fin", 410, 500)  # What is done only once, such as an import, may leave some.
    assert [close_watches(it) for it in ENDINGS] + [garbage(lab, "last")] == [{}] * 5


@pytest.mark.parametrize("is_proxied", [False, True])
def test_failed_requests_leave_no_garbage(
    lab, balancer, proxy, refusing_port, monkeypatch, is_proxied
):
    plane, way = lab.relay.plane, {"proxy-url": f"http://{proxy}" if is_proxied else None}
    plugin = {"apiVersion": "v", "args": [json.dumps({"status": {"token": plane.token}})]}
    others = [
        (way | {"server": f"https://127.0.0.1:{refusing_port}"}, {}),
        (way | {"server": f"https://localhost:{refusing_port}"}, {}),
        (way | {"server": plane.url, "certificate-authority": "balancer.pem"}, {}),
        ({"server": lab.relay.url}, {"exec": plugin | {"command": "false"}}),
        ({"server": lab.relay.url}, {"exec": plugin | {"command": "echo"}}),
    ]
    paths = [str(write_kubeconfig(lab.folder / f"other{n}", *it)) for n, it in enumerate(others)]
    monkeypatch.setenv("OTHERS", json.dumps(paths))
    lab.relay.rule = fault
    lab.run([counting, failing_requests], kubeconfig=balancer.write_kubeconfig(way["proxy-url"]))
    for name in ("first", "second"):  # The first time, imports leave some.
        lab.cluster.wait_for(lab.create(name=name), status={"failing": "done", "blocking": "done"})
        kinds = garbage(lab, name)
    assert kinds == {}


def every_sort():
    trimtab.standard_status(*WIDGETS)

    @on.create(*WIDGETS)
    @on.update(*WIDGETS)
    async def whole(spec, retry, report):
        report("at work")

        @trimtab.subhandler()
        def step():
            return spec["n"]

        if not retry:
            raise trimtab.TemporaryError("once more", delay=0)

    @on.item(*WIDGETS, field="spec.items")
    def each(key, retry):
        return key

    @on.reconcile(*WIDGETS, owns=["configmaps"], backoff=0.05)
    async def converge(name, spec, children, report, retry):
        await children.ensure({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}})
        if not retry:
            raise ValueError("once more")

    @on.timer(*WIDGETS, interval=0.1)
    async def tick(report):
        report(ready=True)
        return "tock"

    @on.daemon(*WIDGETS)
    async def follow(stopped):
        await stopped.wait()

    on.index(*WIDGETS, id="names")(lambda name: name)
    on.event(*WIDGETS, id="seen")(lambda type, name: note(type, name=name))
    on.delete(*WIDGETS, id="deleted")(lambda: None)


def test_an_objects_whole_life_leaves_no_garbage(lab):
    def is_ready(it):
        status = it["status"]
        return status["ready"] and status["observedGeneration"] == it["metadata"]["generation"]

    def live(name):
        widget = lab.cluster.wait_for(lab.create({"n": 1, "items": ["a"]}, name), is_ready)
        faults = [refusal(500), refusal(422), None, refusal(500)]
        lab.relay.rule = lambda seen: faults.pop() if faults and seen.method == "PATCH" else None
        lab.edit(widget, n=2)
        lab.cluster.wait_until(lambda: not faults)
        lab.cluster.wait_for(lab.edit(widget, n=3, items=["b"]), is_ready)
        lab.cluster.delete(widget)
        lab.wait_notes("DELETED", name=name)
        return garbage(lab, name)

    lab.run([counting, every_sort])
    live("first")
    assert [live(it) for it in ("second", "third")] == [{}, {}]
