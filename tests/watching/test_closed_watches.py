"""F49: a load balancer that closes idle connections is no failure."""

import asyncio
import contextlib
import os

import pytest
from support.balancer import ENDINGS, Balancer
from support.commands import TRIMTAB
from support.lab import Health, manifest
from support.network import tunnel
from support.probe import WIDGETS, note

import trimtab
from trimtab import on
from trimtab.testing import processes

READY = {"status": {"conditions": [{"type": "Ready", "status": "True"}], "observedGeneration": 1}}
UNREADY = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}


def creates():
    @on.create(*WIDGETS)
    def created(name):
        note("create", name=name)
        return "yes"


def reports_sooner():
    """After 3 s of fruitless watches, where the usual number takes 15 s."""
    from trimtab.client import watcher

    watcher._REPORT_AFTER = 6


@pytest.fixture
def balancer(relay, tmp_path):
    with Balancer(relay, tmp_path) as balancer:
        yield balancer


@contextlib.contextmanager
def waiting_for(lab, balancer, kind, name):
    lab.install(kind)
    lab.create(kind=kind, name=name)
    lab.cluster.client.patch(kind, name, UNREADY, subresource="status")
    with (lab.folder / "wait.log").open("wb") as log:
        process = processes.start(
            [*TRIMTAB, "wait", f"{kind}/{name}", "--timeout=120", "-n", lab.cluster.namespace],
            env=os.environ | {"KUBECONFIG": str(balancer.kubeconfig)},
            stdout=log,
            stderr=log,
        )
    try:
        yield process
    finally:
        processes.stop(process)


def test_the_operator_and_wait_take_closed_watches_as_routine(lab, balancer):
    def wait_until_idle(watches_opened):
        def is_idle():
            assert health.get("/readyz") == (200, {})
            return balancer.watches_opened >= watches_opened and balancer.idle_for > 0.4

        lab.cluster.wait_until(is_idle)

    health = Health()
    lab.run(creates, *health.flag, kubeconfig=balancer.kubeconfig)
    with waiting_for(lab, balancer, "Awaited", "a") as wait:
        for number, ending in enumerate([*ENDINGS, *ENDINGS, "rst"], start=1):
            wait_until_idle(watches_opened=2 * number)
            balancer.close_all(ending)
        lab.cluster.wait_for(lab.create(), status={"created": "yes"})
        lab.cluster.client.patch("Awaited", "a", READY, subresource="status")
        assert wait.wait(60) == 0
    assert not any(it in lab.operator.log for it in ("ERROR", "WARNING"))
    assert sum(it.query.get("limit") == "500" for it in lab.relay.requests) == 2


def test_watches_that_all_close_at_once_are_paced_and_reported_and_lose_nothing(lab, balancer):
    health, balancer.ends_watches_at_once = Health(), "close_notify"
    lab.run([creates, reports_sooner], *health.flag, kubeconfig=balancer.kubeconfig)
    with waiting_for(lab, balancer, "Awaited", "a") as wait:
        lab.cluster.wait_until(
            lambda: any("awaiteds" in it.path and it.is_watch for it in lab.relay.requests)
        )
        lab.create()
        lab.cluster.client.patch("Awaited", "a", READY, subresource="status")
        lab.wait_notes("create")
        assert wait.wait(60) == 0
    lab.cluster.wait_until(lambda: "closed before it brings" in lab.operator.log, timeout=60)
    assert health.get("/readyz")[0] == 503
    assert balancer.watches_opened < 30
    balancer.ends_watches_at_once = None
    lab.cluster.wait_until(lambda: health.get("/readyz") == (200, {}))
    assert lab.operator.log.count("ERROR") == 1


@pytest.mark.parametrize("is_proxied", [False, True])
async def test_the_clients_watch_and_writes_go_on_after_each_kind_of_closing(
    lab, balancer, is_proxied
):
    settings = trimtab.OperatorSettings()
    settings.networking.error_backoffs, settings.watching.reconnect_backoff = (), 0
    async with tunnel() as (port, _):
        path = balancer.write_kubeconfig(f"http://127.0.0.1:{port}" if is_proxied else None)
        async with trimtab.Client(
            path, namespace=lab.cluster.namespace, settings=settings
        ) as client:
            events = client.watch("configmaps")
            for number, ending in enumerate(ENDINGS):
                coming = asyncio.ensure_future(anext(events))
                while balancer.watches_opened <= number or balancer.idle_for < 0.2:
                    await asyncio.sleep(0.01)
                # This loop does not turn meanwhile, so it has yet to hear of the closing.
                balancer.close_all(ending)
                if is_proxied:  # The proxy is on this loop too.
                    await client.list("configmaps")
                await client.create(manifest("ConfigMap", ending.replace("_", "-"), None, "v1"))
                assert (await coming)["object"]["metadata"]["name"] == ending.replace("_", "-")
            await events.aclose()
