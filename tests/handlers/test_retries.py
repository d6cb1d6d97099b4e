"""Errors, retries and sub-handlers."""

import pytest
from support.lab import state_of


def progress(key, wanted):
    return lambda state: state["handlers"][key]["progress"] == wanted


def test_retries_keep_their_count_start_and_delay_across_a_restart(lab):
    lab.run("""
        @on.create(*WIDGETS)
        def flaky(retry, started):
            note("try", retry=retry, started=round(started.timestamp(), 1), at=time.time())
            if retry < 2: raise trimtab.TemporaryError("not yet", delay=2 if retry else 0.1)
            return "done"
    """)
    widget = lab.create()
    lab.wait_state(widget, lambda state: state["handlers"]["flaky"]["attempts"] == 2)
    lab.operator.kill()
    lab.start_again()
    lab.cluster.wait_for(widget, status={"flaky": "done"})
    first, second, third = lab.notes()
    assert [it["retry"] for it in lab.notes()] == [0, 1, 2]
    assert third["started"] == pytest.approx(first["started"], abs=0.11)
    assert third["at"] - second["at"] >= 1.99


def test_long_ids_that_differ_at_the_end_keep_their_progress_apart(lab):
    lab.run("""
        for end, fails in (("a", 1), ("b", 3)):
            @on.create(*WIDGETS, id="x /<é>" * 16 + "xxx" + end, param=(end, fails), backoff=0.05, status_prefix=False)
            def handle(param, retry):
                if retry < param[1] or not is_open("go"):
                    raise trimtab.TemporaryError("wait", delay=0.05 if retry + 1 < param[1] else 3)
                return {param[0]: retry}
    """)
    widget = lab.create()
    lab.wait_state(
        widget, lambda it: sorted(h.get("attempts", 0) for h in it["handlers"].values()) == [1, 3]
    )
    lab.operator.kill()
    lab.open("go")
    lab.start_again()
    lab.cluster.wait_for(widget, status={"a": 1, "b": 3})


def test_limits_and_error_modes(lab):
    lab.run("""
        def declare(id, error=ValueError("boom"), **options):
            @on.create(*WIDGETS, id=id, **options)
            async def fail():
                note(id)
                raise error
        declare("retries", retries=3, backoff=0.05)
        declare("timeout", timeout=1, backoff=5)
        declare("permanent", errors=trimtab.ErrorsMode.PERMANENT)
        declare("ignored", errors=trimtab.ErrorsMode.IGNORED)
        declare("exit", SystemExit(3), retries=1)
        declare("cancelled", asyncio.CancelledError(), retries=1)
    """)
    widget = lab.wait_state(lab.create(), progress("retries", "failed"))
    lab.rest(widget)
    counts = {
        name: len(lab.notes(name))
        for name in ("retries", "timeout", "permanent", "ignored", "exit")
    }
    assert counts == {"retries": 3, "timeout": 1, "permanent": 1, "ignored": 1, "exit": 1}
    assert state_of(widget)["handlers"].keys() == {
        "retries",
        "timeout",
        "permanent",
        "exit",
        "cancelled",
    }
    assert "ValueError: boom (retries=3 are used up)" in lab.operator.log
    assert "raise error" in lab.operator.log
    assert "trimtab/engine" not in lab.operator.log


def test_after_a_permanent_failure_only_an_edit_runs_it_again_with_the_same_old(lab):
    lab.run("""
        def handle(reason, old, spec, retry):
            note(reason, old=old and old["spec"]["n"], n=spec["n"], retry=retry)
            if spec["n"] < 0: raise trimtab.PermanentError("negative")
        on.create(*WIDGETS)(on.update(*WIDGETS)(handle))
    """)
    widget = lab.wait_state(lab.create({"n": -1}), progress("handle", "failed"))
    lab.restart()
    lab.rest(widget)
    lab.edit(widget, n=1)
    lab.wait_state(widget)
    lab.edit(widget, n=-2)
    lab.wait_state(widget, progress("handle", "failed"))
    lab.edit(widget, n=2)
    lab.wait_state(widget)
    seen = [(it["call"], it["old"], it["n"]) for it in lab.notes(retry=0)]
    assert seen == [("create", None, -1), ("create", None, 1), ("update", 1, -2), ("update", 1, 2)]


def test_an_edit_while_a_sibling_retries_reaches_the_handler_that_had_finished(lab):
    lab.run("""
        @on.update(*WIDGETS)
        def quick(old, new): note("quick", old=old["spec"]["n"], new=new["spec"]["n"])
        @on.update(*WIDGETS)
        def slow(old, new):
            if not is_open("go"): raise trimtab.TemporaryError("wait", delay=0.2)
            note("slow", old=old["spec"]["n"], new=new["spec"]["n"])
    """)
    widget = lab.wait_state(lab.create({"n": 1}))
    lab.edit(widget, n=2)
    lab.wait_state(widget, progress("slow", "retrying"))
    lab.edit(widget, n=3)
    lab.wait_notes("quick", 2)
    lab.open("go")
    lab.wait_state(widget)
    assert [tuple(it.values()) for it in lab.notes()] == [
        ("quick", 1, 2),
        ("quick", 2, 3),
        ("slow", 1, 3),
    ]


def test_updates_wait_for_the_creation_and_then_get_what_they_missed(lab):
    lab.run("""
        @on.update(*WIDGETS)
        def updated(old, new): note("updated", old=old["spec"]["n"], new=new["spec"]["n"])
        @on.field(*WIDGETS, field="spec.n")
        def field(old, new): note("field", old=old, new=new)
        @on.create(*WIDGETS)
        def created(spec):
            if not is_open("go"): raise trimtab.TemporaryError("wait", delay=0.2)
            note("created", n=spec["n"])
    """)
    widget = lab.wait_state(lab.create({"n": 1}), progress("created", "retrying"))
    lab.edit(widget, n=2)
    lab.wait_notes("field", 2)
    lab.open("go")
    lab.wait_notes("updated")
    assert [tuple(it.values()) for it in lab.notes()] == [
        ("field", None, 1),
        ("field", 1, 2),
        ("created", 2),
        ("updated", 1, 2),
    ]


SUBHANDLERS = """
    @on.{}(*WIDGETS)
    async def parent():
        @trimtab.subhandler(id="quick")
        def quick(spec, old): note("quick", n=spec["n"], old=old and old["spec"]["n"])
        @trimtab.subhandler(id="slow")
        def slow(spec):
            if not is_open("go"): raise trimtab.TemporaryError("wait", delay=0.3)
            note("slow", n=spec["n"])
        return "all done"
"""


@pytest.mark.parametrize("role", ["create", "update"])
def test_both_sub_handlers_see_an_edit_made_while_one_retries(lab, role):
    lab.run(SUBHANDLERS.format(role))
    widget = lab.create({"n": 0 if role == "update" else 1})
    if role == "update":
        lab.edit(lab.wait_state(widget), n=1)
    waiting = lab.wait_state(widget, lambda it: it["handlers"]["parent/slow"]["attempts"] > 1)
    assert "status" not in waiting
    lab.edit(widget, n=2)
    lab.wait_notes("quick", n=2)
    lab.restart()
    lab.open("go")
    lab.cluster.wait_for(widget, status={"parent": "all done"})
    lab.wait_state(widget)
    olds = (0, 1) if role == "update" else (None, None)
    assert [tuple(it.values()) for it in lab.notes()] == [
        ("quick", 1, olds[0]),
        ("quick", 2, olds[1]),
        ("slow", 2),
    ]


def test_an_edit_that_is_undone_reaches_the_sub_handler_that_acted_on_it(lab):
    lab.run(SUBHANDLERS.format("update"))
    widget = lab.edit(lab.wait_state(lab.create({"n": 0})), n=1)
    lab.wait_state(widget, progress("parent/slow", "retrying"))
    lab.edit(widget, n=0)
    lab.wait_state(widget)
    assert [tuple(it.values()) for it in lab.notes()] == [("quick", 1, 0), ("quick", 0, 1)]


def test_execute_returns_only_when_all_have_succeeded(lab):
    lab.run("""
        def once(retry):
            if not retry: raise trimtab.TemporaryError("again", delay=0)
            return retry
        def picky(spec):
            if not spec.get("ok"): raise trimtab.PermanentError("not ok")
        @on.create(*WIDGETS)
        async def parent():
            await trimtab.execute(fns={"a": once, "b": picky})
            note("after")
    """)
    widget = lab.wait_state(lab.create(), progress("parent", "failed"))
    assert widget["status"] == {"parent/a": 1}
    assert lab.notes() == []
    lab.edit(widget, ok=True)
    lab.wait_notes("after")
    lab.wait_state(widget)


def test_a_sub_handler_outside_a_change_handler_is_an_error(lab):
    lab.run("""
        @on.event(*WIDGETS)
        def raw(): trimtab.register(lambda: None)
    """)
    lab.create()
    lab.wait_log("Sub-handlers belong inside a running create")


@pytest.mark.parametrize(
    "edit",
    [
        "patch.metadata.annotations[param] = stamp()",
        "patch.fns.append(lambda body: body['spec'].update({param: stamp()}))",
    ],
)
def test_what_failed_handlers_patch_does_not_start_them_again(lab, edit):
    lab.run(f"""
        def stamp(): return str(time.time())
        for id in "ab":
            @on.create(*WIDGETS, id=id, param=id)
            def fails(patch, param):
                note(param)
                {edit}
                raise trimtab.PermanentError("no")
    """)
    widget = lab.wait_state(lab.create(), progress("b", "failed"))
    lab.rest(widget)
    assert len(lab.notes()) == 2
    lab.edit(widget, n=1)
    lab.wait_notes(count=4)
    lab.rest(widget)
    assert len(lab.notes()) == 4


def test_a_resume_handlers_sub_handler_is_retried_under_the_same_reason(lab):
    lab.run("""
        on.update(*WIDGETS, id="updated")(lambda: None)
        @on.resume(*WIDGETS)
        def resumed():
            @trimtab.subhandler(id="sub")
            def sub(reason, retry):
                note(reason, retry=retry)
                if not retry: raise trimtab.TemporaryError("again", delay=0)
    """)
    lab.wait_state(lab.create())
    lab.restart()
    assert lab.wait_notes(count=2) == [{"call": "resume", "retry": n} for n in (0, 1)]
