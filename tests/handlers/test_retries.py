"""Progress that is stored on the real server. The rules of retries are in `tests/controller`."""

from support.lab import state_of
from support.probe import WIDGETS, is_open, note

import trimtab
from trimtab import on


def attempts(state):
    return sorted(it.get("attempts", 0) for it in state["handlers"].values())


def test_long_ids_that_differ_at_the_end_keep_their_progress_apart(lab):
    """F12."""

    def handlers():
        for end, delay in (("a", 0.5), ("b", 0.05)):
            long_id = "x /<é>" * 16 + "xxx" + end

            @on.create(*WIDGETS, id=long_id, param=(end, delay), status_prefix=False)
            def handle(param, retry):
                if not is_open("go"):
                    raise trimtab.TemporaryError("wait", delay=param[1])
                return {param[0]: retry}

    lab.run(handlers)
    widget = lab.wait_state(lab.create(), lambda it: 0 < attempts(it)[0] < attempts(it)[1] - 1)
    assert lab.operator.stop() == 0
    fewer, more = attempts(state_of(lab.cluster.get(widget)))
    assert fewer < more
    lab.open("go")
    lab.start_again()
    lab.cluster.wait_for(widget, status={"a": fewer, "b": more})


def test_both_sub_handlers_see_an_edit_made_while_one_retries(lab):
    """F4."""

    def handlers():
        @on.update(*WIDGETS)
        async def parent():
            @trimtab.subhandler(id="quick")
            def quick(spec, old):
                note("quick", old=old["spec"]["n"], n=spec["n"])

            @trimtab.subhandler(id="slow")
            def slow(spec):
                if not is_open("go"):
                    raise trimtab.TemporaryError("wait", delay=0.1)
                note("slow", n=spec["n"])

            return "all done"

    lab.run(handlers)
    widget = lab.edit(lab.wait_state(lab.create({"n": 0})), n=1)
    lab.wait_state(widget, lambda it: it["handlers"]["parent/slow"]["attempts"])
    lab.edit(widget, n=2)
    lab.wait_notes("quick", n=2)
    lab.restart()
    lab.open("go")
    lab.cluster.wait_for(widget, status={"parent": "all done"})
    seen = [tuple(it.values()) for it in lab.notes()]
    assert seen == [("quick", 0, 1), ("quick", 1, 2), ("slow", 2)]
