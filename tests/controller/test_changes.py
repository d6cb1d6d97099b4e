"""The order of change handlers, the baseline of each, and what counts as a change."""

import trimtab


def test_handlers_run_in_their_order_and_see_earlier_results(bench):
    @bench.on.create()
    async def second_by_name():
        return 1

    @bench.on.create()
    async def first_by_name(status):
        return status["second_by_name"] + 1

    bench.create()
    bench.run_out()
    assert bench.status == {"second_by_name": 1, "first_by_name": 2}


def test_each_handler_has_a_baseline_of_its_own(bench):
    quick_calls, slow_calls = [], []

    @bench.on.update(field="spec.size")
    async def quick(old, new):
        quick_calls.append((old, new))

    @bench.on.update(field="spec.size")
    async def slow(old, new, retry):
        slow_calls.append((old, new))
        if not retry:
            raise trimtab.TemporaryError("not yet", delay=10)

    bench.create(size=1)
    bench.edit(size=2)
    bench.edit(size=3)
    bench.run_out()
    assert quick_calls == [(1, 2), (2, 3)]
    assert slow_calls == [(1, 2), (1, 3)]


def test_updates_wait_for_the_creation_and_then_get_what_they_missed(bench):
    calls = []

    @bench.on.create()
    async def make(retry, spec):
        if not retry:
            raise trimtab.TemporaryError("not yet", delay=10)
        return spec["size"]

    @bench.on.update(field="spec.size")
    async def resize(old, new):
        calls.append((bench.now, old, new))

    @bench.on.field(field="spec.size")
    async def follow(old, new):
        calls.append((bench.now, old, new))

    bench.create(size=1)
    bench.edit(size=2)
    assert calls == [(0, None, 1), (0, 1, 2)]
    bench.run_out()
    assert calls[2:] == [(10, 1, 2)]
    assert bench.status == {"make": 2}


def test_a_restart_resumes_once_and_writes_nothing(bench):
    calls = []

    @bench.on.create()
    @bench.on.resume()
    async def start(reason):
        calls.append(reason)

    bench.create()
    bench.run_out()
    writes = len(bench.writer.accepted)
    bench.crash_and_restart()
    bench.run_out()
    assert calls == ["create", "resume"]
    assert len(bench.writer.accepted) == writes


def test_an_edit_made_while_its_shard_was_away_is_handled_when_it_is_back(bench):
    calls = []

    @bench.on.update(field="spec.size")
    async def resize(old, new):
        calls.append((old, new))

    bench.create(size=1)
    bench.assign(False)
    bench.edit(size=2)
    bench.run_out()
    assert calls == []
    bench.assign(True)
    bench.run_out()
    assert calls == [(1, 2)]


def test_an_object_made_while_the_operator_was_down_is_created_not_resumed(bench):
    calls = []
    bench.on.create(id="created")(lambda: calls.append("create"))
    bench.on.resume(id="resumed")(lambda: calls.append("resume"))
    with bench.crashed():
        bench.create()
    bench.run_out()
    assert calls == ["create"]


def test_an_operator_that_only_resumes_skips_new_objects_and_stores_nothing(bench):
    calls = []
    bench.on.resume(id="resumed")(lambda: calls.append("resume"))
    bench.create()
    bench.run_out()
    assert calls == []
    bench.crash_and_restart()
    bench.run_out()
    assert (calls, bench.writes) == (["resume"], [])


def test_stacked_decorators_call_a_function_once_for_one_occasion(bench):
    calls = []

    @bench.on.create()
    @bench.on.update()
    @bench.on.resume()
    def handle(reason):
        calls.append(reason)

    bench.create()
    with bench.crashed():
        bench.edit(n=1)
    bench.run_out()
    assert calls == ["create", "update"]


def test_a_handler_that_scribbles_on_its_arguments_harms_nobody(bench):
    calls = []

    @bench.on.create()
    @bench.on.update()
    def vandal(spec, new, old):
        spec["list"].append("x")
        new["spec"]["list"].clear()
        if old:
            old["spec"].clear()

    @bench.on.update()
    def victim(spec, old, new):
        calls.append((dict(spec), old["spec"], new["spec"]))

    bench.create(list=[1])
    bench.edit(list=[2])
    bench.run_out()
    assert calls == [({"list": [2]}, {"list": [1]}, {"list": [2]})]
    assert bench.unfinished == {}


def test_field_handlers_fire_at_creation_and_updates_of_a_field_do_not(bench):
    calls = []

    @bench.on.field(field="spec.a")
    def field(old, new, diff):
        calls.append(("field", old, new, [tuple(it) for it in diff]))

    @bench.on.update(field="spec.a")
    def update(old, new):
        calls.append(("update", old, new))

    bench.create(a=1)
    bench.edit(other=1)
    bench.edit(a=None)
    bench.run_out()
    assert calls == [
        ("field", None, 1, [("add", (), None, 1)]),
        ("field", 1, None, [("remove", (), 1, None)]),
        ("update", 1, None),
    ]


def test_a_field_that_was_absent_at_creation_is_an_update_when_it_comes(bench):
    calls = []
    bench.on.update(id="update", field="spec.a")(lambda old, new: calls.append((old, new)))
    bench.create()
    with bench.crashed():
        bench.edit(a=1)
    bench.run_out()
    assert calls == [(None, 1)]


def test_handlers_chain_through_status_and_a_patch_lands_despite_an_error(bench):
    calls = []

    @bench.on.create()
    def first(patch):
        calls.append("first")
        patch.status["step"] = "one"
        patch.metadata.labels["step"] = "one"
        raise trimtab.PermanentError("stop")

    @bench.on.field(field="status.step", new="one")
    def second():
        return "ran"

    bench.create()
    bench.run_out()
    assert bench.status == {"step": "one", "second/status.step": "ran"}
    assert bench.body["metadata"]["labels"] == {"step": "one"}
    assert calls == ["first"]


def test_two_functions_may_share_an_id(bench):
    calls = []

    @bench.on.create(id="db")
    def quick():
        calls.append("quick")
        return {"a": 1}

    @bench.on.create(id="db")
    def slow(retry):
        if not retry:
            raise trimtab.TemporaryError("later", delay=10)
        return {"b": 1}

    bench.create()
    bench.run_out()
    assert (bench.status, calls) == ({"db": {"a": 1, "b": 1}}, ["quick"])


def test_only_what_is_watched_is_remembered_and_a_new_watch_starts_from_now(bench):
    calls = []
    bench.on.update(id="h", field="spec.a")(lambda old, new: calls.append((old, new)))
    bench.create(a=1, b=1)
    bench.edit(b=2)
    bench.run_out()
    state = bench.state
    assert (state["v"], state["apiVersion"]) == (1, "example.com/v1")
    assert (state["values"], len(bench.writes)) == ([{"spec": {"a": 1}}], 1)
    with bench.crashed():
        bench.edit(a=2)
        bench.on.update(id="h", field="spec.b")(lambda old, new: calls.append((old, new)))
    assert bench.state["values"] == [{"spec": {"a": 2, "b": 2}}]
    bench.edit(b=3)
    bench.run_out()
    assert calls == [(1, 2), (2, 3)]


def test_other_operators_bookkeeping_and_status_are_no_change(bench):
    calls = []
    bench.on.update(id="update")(lambda: calls.append("update"))
    bench.create(n=1)
    theirs = {
        "kopf.zalando.org/touch-dummy": "1",
        "their.example/kopf-managed": "yes",
        "their.example/progress": "{}",
        "kubectl.kubernetes.io/last-applied-configuration": "{}",
    }
    bench.edit({"annotations": theirs, "finalizers": ["their.example/f"]})
    bench.edit_status(theirs=1)
    bench.run_out()
    assert calls == []
    bench.edit({"annotations": {"note": "a user's"}})
    assert calls == ["update"]


def test_a_restart_writes_nothing_for_failed_waiting_and_held_handlers(bench):
    @bench.on.create()
    def failed():
        raise trimtab.PermanentError("no")

    @bench.on.create()
    def waiting():
        raise trimtab.TemporaryError("later", delay=3600)

    bench.on.update(id="held")(lambda: None)
    bench.create()
    bench.edit(n=1)
    bench.advance(10)
    assert bench.unfinished.keys() == {"failed", "waiting", "held"}
    writes = len(bench.writes)
    bench.crash_and_restart()
    bench.advance(3000)
    assert len(bench.writes) == writes
