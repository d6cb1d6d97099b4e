"""Many tests rely on `Lab.wait_idle`. If it returned too soon, they would pass and prove nothing."""

import asyncio

import pytest
from support.probe import WIDGETS, note

import trimtab
from trimtab import on


def test_it_waits_for_a_lagging_watch_a_slow_handler_a_retry_and_a_deferred_write(lab):
    def handlers():
        trimtab.standard_status(*WIDGETS)

        @on.create(*WIDGETS)
        async def slow(retry):
            await asyncio.sleep(0.2)
            note("slow")
            if not retry:
                raise trimtab.TemporaryError("once more", delay=0.2)

        @on.daemon(*WIDGETS)
        async def follow(report, spec, stopped):
            report("started")
            while not spec.get("speaks"):
                await asyncio.sleep(0.01)
            report("spoken")
            note("spoken")
            await stopped.wait()

    lab.run(handlers)
    lab.relay.hold_watches()
    widget = lab.create()
    with pytest.raises(AssertionError, match="the watch of"):
        lab.wait_idle(timeout=0.2)
    lab.relay.release_watches()
    lab.wait_idle()
    assert len(lab.notes("slow")) == 2
    lab.edit(widget, speaks=True)
    lab.wait_notes("spoken")
    lab.wait_idle()
    assert lab.cluster.get(widget)["status"]["message"] == "spoken"
