import pytest

import trimtab


def test_only_the_unfinished_sub_handler_is_retried_and_the_parents_result_waits(bench):
    calls = []

    @bench.on.create()
    async def provision():
        for zone in "ab":

            @trimtab.subhandler(id=zone, param=zone)
            async def in_zone(param, retry):
                calls.append((bench.now, param))
                if param == "a" and not retry:
                    raise trimtab.TemporaryError("not yet", delay=10)

        return "done"

    bench.create()
    bench.advance(9)
    assert "provision" not in bench.status
    bench.run_out()
    assert calls == [(0, "a"), (0, "b"), (10, "a")]
    assert bench.status["provision"] == "done"


def declare_quick_and_slow(bench, role):
    """Returns their calls. The slow one retries for the first hundred seconds."""
    calls = []

    @getattr(bench.on, role)()
    async def parent():
        @trimtab.subhandler(id="quick")
        def quick(spec, old):
            calls.append(("quick", old and old["spec"]["n"], spec["n"]))

        @trimtab.subhandler(id="slow")
        def slow(spec):
            if bench.now < 100:
                raise trimtab.TemporaryError("wait", delay=10)
            calls.append(("slow", spec["n"]))

        return "all done"

    return calls


@pytest.mark.parametrize(("role", "olds"), [("create", (None, None)), ("update", (0, 1))])
def test_both_sub_handlers_see_an_edit_made_while_one_retries(bench, role, olds):
    calls = declare_quick_and_slow(bench, role)
    if role == "update":
        bench.create(n=0)
        bench.edit(n=1)
    else:
        bench.create(n=1)
    bench.advance(25)
    assert bench.status == {}
    bench.edit(n=2)
    bench.advance(25)
    bench.crash_and_restart()
    bench.run_out()
    assert calls == [("quick", olds[0], 1), ("quick", olds[1], 2), ("slow", 2)]
    assert (bench.status, bench.unfinished) == ({"parent": "all done"}, {})


def test_an_edit_that_is_undone_reaches_the_sub_handler_that_acted_on_it(bench):
    calls = declare_quick_and_slow(bench, "update")
    bench.create(n=0)
    bench.edit(n=1)
    assert bench.unfinished["parent/slow"]["progress"] == "retrying"
    bench.edit(n=0)
    bench.run_out()
    assert (calls, bench.unfinished) == ([("quick", 0, 1), ("quick", 1, 0)], {})


def test_execute_returns_only_when_all_have_succeeded(bench):
    calls = []

    def once(retry):
        if not retry:
            raise trimtab.TemporaryError("again", delay=0)
        return retry

    def picky(spec):
        if not spec.get("ok"):
            raise trimtab.PermanentError("not ok")

    @bench.on.create()
    async def parent():
        await trimtab.execute(fns={"a": once, "b": picky})
        calls.append("after")

    bench.create()
    bench.run_out()
    assert bench.unfinished["parent"]["progress"] == "failed"
    assert (bench.status, calls) == ({"parent/a": 1}, [])
    bench.edit(ok=True)
    bench.run_out()
    assert (calls, bench.unfinished) == (["after"], {})


def test_a_refused_sub_result_fails_its_parent_and_an_edit_runs_it_again(bench):
    @bench.on.create()
    def parent(spec):
        trimtab.register(lambda: {"count": spec["n"]}, id="sub", status_prefix=False)

    bench.writer.refuses = lambda write: write.body.get("status") == {"count": -1}
    bench.create(n=-1)
    bench.run_out()
    assert bench.unfinished["parent"]["progress"] == "failed"
    bench.edit(n=1)
    bench.run_out()
    assert (bench.status, bench.unfinished) == ({"count": 1}, {})


def test_a_sub_handler_outside_a_change_handler_is_an_error(bench, caplog):
    bench.on.event(id="raw")(lambda: trimtab.register(lambda: None))
    bench.create()
    assert "Sub-handlers belong inside a running create" in caplog.text


def test_a_resume_handlers_sub_handler_is_retried_under_the_same_reason(bench):
    calls = []
    bench.on.update(id="updated")(lambda: None)

    @bench.on.resume()
    def resumed():
        @trimtab.subhandler(id="sub")
        def sub(reason, retry):
            calls.append((reason, retry))
            if not retry:
                raise trimtab.TemporaryError("again", delay=0)

    bench.create()
    bench.crash_and_restart()
    bench.run_out()
    assert calls == [("resume", 0), ("resume", 1)]
