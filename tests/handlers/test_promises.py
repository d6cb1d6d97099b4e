"""No change is lost, it is quiet, its state is small and safe, and it is a good neighbour."""

import asyncio
import base64
import json
import random

import pytest
from support.lab import FINALIZER, STATE, manifest
from support.probe import WIDGETS, note, opened
from support.relay import LOSE_REPLY, refusal

import trimtab
from trimtab import on


def counter_of(kind):
    def handlers():
        @on.create("test.example", "v1", kind, status_prefix=False)
        @on.update("test.example", "v1", kind, status_prefix=False)
        async def handle(name, reason, old, spec):
            note(reason, name=name, old=old and old["spec"]["n"], n=spec["n"])
            return {"n": spec["n"]}

    return handlers


counter = counter_of("widgets")


def steps(lab):
    return [(it["old"], it["n"]) for it in lab.notes()]


def settled_at(lab, widget, n):
    return lab.wait_state(
        widget, lambda it: it["values"] == [{"spec": {"n": n}}] and "handlers" not in it
    )


def noise(size, seed=0):
    return base64.b64encode(random.Random(seed).randbytes(size)).decode()[:size]


def annotation_bytes(body):
    return sum(
        len(key) + len(text.encode()) for key, text in body["metadata"]["annotations"].items()
    )


def test_kills_at_random_moments_in_a_burst_of_edits_lose_no_change(lab):
    def handlers():
        for id in "ab":

            @on.update(*WIDGETS, id=id, param=id)
            async def handle(param, name, old, new):
                await asyncio.sleep(random.random() / 20)
                note(param, name=name, old=old["spec"]["n"], new=new["spec"]["n"])
                return new["spec"]["n"]

    lab.run(handlers)
    widgets = [lab.create({"n": 0}, name=f"w{i}") for i in range(6)]
    widgets = [lab.wait_state(widget) for widget in widgets]
    last, dice = dict.fromkeys(range(6), 0), random.Random(7)

    def edit_one():
        index = dice.randrange(6)
        last[index] += 1
        lab.edit(widgets[index], n=last[index])

    for calls in (5, 12, 20):
        goal = len(lab.notes()) + calls
        while len(lab.notes()) < goal:
            edit_one()
        lab.operator.kill()
        for _ in range(4):
            edit_one()
        lab.start_again()
    for index, widget in enumerate(widgets):
        status = dict.fromkeys("ab", last[index]) if last[index] else {}
        lab.cluster.wait_for(widget, status=status)
        for handler in "ab":
            handled = {0}
            for call in lab.notes(handler, name=f"w{index}"):
                assert call["old"] in handled
                handled.add(call["new"])
            assert last[index] in handled


def test_without_a_crash_each_old_is_the_previous_new(lab):
    lab.run(counter)
    widget = settled_at(lab, lab.create({"n": 0}), 0)
    for n in range(1, 31):
        lab.edit(widget, n=n)
    lab.cluster.wait_for(widget, status={"n": 30})
    lab.wait_idle()
    olds, news = zip(*steps(lab), strict=True)
    assert olds == (None, *news[:-1])


def test_a_write_that_fails_is_repeated_and_the_handler_is_not(lab):
    cases = {
        f"{fault}-{part}": (fault, f"/{fault}-{part}{suffix}")
        for fault in (500, 403, "lost")
        for part, suffix in (("object", ""), ("result", "/status"))
    }

    def fail_twice(seen):
        for fault, end in cases.values():
            if (
                seen.path.endswith(end)
                and sum(it.path == seen.path for it in lab.relay.writes()) < 3
            ):
                return LOSE_REPLY if fault == "lost" else refusal(fault)
        return None

    lab.relay.rule = fail_twice
    lab.run(counter)
    widgets = {name: lab.create({"n": 1}, name) for name in cases}
    for name, widget in widgets.items():
        lab.edit(settled_at(lab, widget, 1), n=2)
        assert settled_at(lab, widget, 2)["status"] == {"n": 2}
        assert [(it["old"], it["n"]) for it in lab.notes(name=name)] == [(None, 1), (1, 2)]


def test_a_lagging_watch_does_not_bring_a_handled_change_back(lab):
    def handlers():
        @on.create(*WIDGETS)
        async def created(retry):
            note("create", retry=retry)
            await opened("go")
            if retry < 3:
                raise trimtab.TemporaryError("again", delay=0)
            return "done"

    lab.run(handlers)
    widget = lab.create()
    lab.wait_notes()
    lab.relay.hold_watches()
    lab.open("go")
    lab.cluster.wait_for(widget, status={"created": "done"})
    lab.relay.release_watches()
    lab.wait_idle()
    assert [it["retry"] for it in lab.notes()] == [0, 1, 2, 3]


@pytest.mark.parametrize("watch_lags", [False, True])
@pytest.mark.parametrize("kind", ["Widget", "Flat"])
def test_nothing_meant_for_a_deleted_object_lands_on_its_namesake(lab, kind, watch_lags):
    lab.install("Flat", subresource=False)

    def handlers():
        @on.create(kind)
        async def created(spec, patch):
            note("create", who=spec["who"])
            if spec["who"] == "old":
                await opened("go")
            patch.metadata.labels[spec["who"]] = "yes"
            return {spec["who"]: True}

    lab.run(handlers)
    old = lab.create({"who": "old"}, kind=kind)
    lab.wait_notes()
    if watch_lags:
        lab.relay.hold_watches()
    lab.cluster.delete(old)
    new = lab.create({"who": "new"}, kind=kind)
    if not watch_lags:
        lab.wait_state(new)
    lab.open("go")
    lab.cluster.wait_until(
        lambda: not watch_lags or any(it.code == 422 for it in lab.relay.writes())
    )
    lab.relay.release_watches()
    lab.wait_state(new)
    lab.wait_idle()
    new = lab.cluster.get(new)
    assert (new["status"], new["metadata"]["labels"]) == (
        {"created": {"new": True}},
        {"new": "yes"},
    )
    assert [it["who"] for it in lab.notes()] == ["old", "new"]


def test_a_copy_of_an_object_is_a_new_object(lab):
    lab.run(counter)
    original = settled_at(lab, lab.create({"n": 1}), 1)
    copy = lab.create({"n": 1}, name="copy", annotations=original["metadata"]["annotations"])
    lab.cluster.wait_for(copy, status={"n": 1})
    assert len(lab.notes("create")) == 2


def test_replacing_an_object_or_restoring_an_export_is_an_update(lab):
    lab.run(counter)
    export = settled_at(lab, lab.create({"n": 1}), 1)
    lab.cluster.kubectl(
        "replace",
        "--validate=false",
        "-f",
        "-",
        input=json.dumps(manifest("Widget", "w", {"n": 2})),
    )
    settled_at(lab, export, 2)
    lab.cluster.patch(
        export, {"spec": {"n": 1}, "metadata": {"annotations": export["metadata"]["annotations"]}}
    )
    lab.cluster.wait_for(export, status={"n": 1})
    assert steps(lab) == [(None, 1), (1, 2), (2, 1)]


def test_a_change_costs_two_writes_and_a_restart_none(lab):
    def handlers():
        @on.create(*WIDGETS)
        @on.update(*WIDGETS)
        def second(spec, patch):
            patch.status["patched"] = spec["n"]
            return spec["n"]

        @on.resume(*WIDGETS)
        def resumed():
            note("resume")
            return "same"

        @on.timer(*WIDGETS, interval=0.1, initial_delay=3600)
        def tick():
            pass

    lab.run([counter, handlers])
    widget = settled_at(lab, lab.create({"n": 1}), 1)
    lab.wait_idle()
    assert len(lab.relay.writes()) == 3
    lab.edit(widget, n=2)
    settled_at(lab, widget, 2)
    lab.wait_idle()
    assert [it.path.rpartition("/")[2] for it in lab.relay.writes()[3:]] == ["status", "w"]
    lab.restart()
    lab.cluster.wait_for(widget, lambda it: it["status"]["resumed"])
    lab.relay.requests.clear()
    lab.restart()
    lab.wait_notes("resume", 2)
    lab.wait_idle()
    assert [it for it in lab.relay.requests if it.method != "GET"] == []


def sizes():
    def size(value):
        return len(value) if isinstance(value, str) else value

    @on.create("configmaps")
    @on.update("configmaps")
    def handle(reason, old, diff):
        note(
            reason,
            old=old and {key: size(value) for key, value in old["data"].items()},
            paths=[it.path for it in diff],
            unknown=bool(old) and old["data"]["big"] is trimtab.UNKNOWN,
        )


def test_a_large_object_is_handled_once_for_each_change_within_the_limit(lab):
    size = 400 * 1024
    lab.run(sizes)
    big = lab.core("ConfigMap", "big", data={"big": noise(size), "small": "a"})
    lab.wait_state(big)
    lab.cluster.patch(big, {"data": {"big": noise(size - 1, seed=1)}})
    lab.wait_notes("update")
    lab.restart()
    lab.cluster.patch(big, {"data": {"small": "bb"}})
    lab.wait_notes("update", 2)
    lab.operator.stop()
    lab.cluster.patch(big, {"data": {"big": noise(size - 2, seed=2)}})
    lab.start_again()
    lab.wait_notes("update", 3)
    lab.wait_idle()
    assert annotation_bytes(lab.cluster.get(big)) < 1024
    assert [(it["old"], it["paths"], it["unknown"]) for it in lab.notes()] == [
        (None, [[]], False),
        ({"big": size, "small": 1}, [["data", "big"]], False),
        ({"big": size - 1, "small": 1}, [["data", "small"]], False),
        ({"big": "UNKNOWN", "small": 2}, [["data", "big"]], True),
    ]


def test_a_large_value_that_compresses_is_remembered_whole(lab):
    lab.run(sizes)
    big = lab.wait_state(lab.core("ConfigMap", "big", data={"big": "line\n" * 100_000}))
    lab.operator.stop()
    lab.cluster.patch(big, {"data": {"big": "x"}})
    lab.start_again()
    assert lab.wait_notes("update")[0]["old"] == {"big": 500_000}


def test_state_makes_do_with_the_room_that_is_left(lab):
    def handlers():
        @on.create(*WIDGETS)
        @on.update(*WIDGETS)
        def handle(name, reason):
            note(reason, name=name)

    lab.run(handlers)
    crowded = lab.create(
        {"text": noise(50_000)}, name="crowded", annotations={"theirs": noise(258_000, 1)}
    )
    full = lab.create({"small": noise(90_000, 2), "text": noise(1_450_000)}, name="full")
    for body in (crowded, full):
        lab.edit(lab.wait_state(body), n=1)
    lab.wait_notes("update", 2)
    lab.wait_idle()
    assert len(lab.notes()) == 4


def test_a_secrets_values_reach_no_annotation_event_or_log(lab):
    values = ["first-s3cr3t", "second-s3cr3t", "third-s3cr3t"]

    def handlers():
        @on.startup()
        def configure(settings):
            settings.posting.loggers = True

        @on.create("secrets")
        @on.update("secrets")
        def careless(old, new, body, logger, retry, reason):
            password = base64.b64decode(new["data"]["password"])
            logger.info("it was %s and is %s", old, new)
            trimtab.warn(body, reason="Told", message=f"{password} {body}")
            if not retry:
                raise ValueError(f"bad password {password.decode()}")
            note(reason, old=old and old["data"])

        @on.create("secrets", errors=trimtab.ErrorsMode.PERMANENT)
        def refused(patch, new):
            patch["data"] = {"password": {"not": new["data"]["password"]}}

        @on.startup()
        def hurry(settings):
            settings.execution.default_backoff = 0.2

    lab.run(
        handlers,
        "--debug",
    )
    secret = lab.core("Secret", "s", stringData={"password": values[0], "user": "admin-user"})
    lab.wait_notes("create")
    lab.cluster.patch(secret, {"stringData": {"password": values[1]}})
    lab.wait_notes("update")
    first = lab.operator
    first.stop()
    lab.cluster.patch(secret, {"stringData": {"password": values[2]}})
    lab.start_again()
    lab.wait_notes("update", 2)
    lab.operator.stop()

    encoded = [base64.b64encode(value.encode()).decode() for value in [*values, "admin-user"]]
    assert [it["old"] for it in lab.notes("update")] == [
        {"password": encoded[0], "user": encoded[3]},
        {"password": "UNKNOWN", "user": encoded[3]},
    ]
    states = [
        it.body.decode()
        for it in lab.relay.answered_writes()
        if b"trimtab" in it.body and it.code == 200
    ]
    exposed = first.log + lab.operator.log + json.dumps(lab.events(secret)) + "".join(states)
    assert "bad password [redacted]" in first.log
    assert any(it["reason"] == "Told" for it in lab.events(secret))
    for text in (*values, *encoded, lab.cluster.control_plane.token):
        assert text.rstrip("=") not in exposed


def test_a_secret_of_1_mb_and_the_events_after_it_are_handled(lab):
    def handlers():
        on.create("secrets", id="h")(on.update("secrets", id="h")(lambda name: note(name)))

    lab.run(handlers)
    lab.core("Secret", "large", stringData={"key": noise(1_000_000)})
    lab.core("Secret", "next", stringData={"key": "value"})
    assert {it["call"] for it in lab.wait_notes(count=2)} == {"large", "next"}


def test_two_operators_on_one_object_come_to_rest(lab):
    def handlers():
        @on.delete(*WIDGETS)
        def deleted():
            pass

    lab.run(
        [counter, handlers],
        "--name",
        "owner",
    )

    def other_handlers():
        on.update(*WIDGETS, id="observer")(lambda spec: spec["n"])

    lab.run(other_handlers, "--name", "observer")
    widget = lab.create({"n": 1})
    lab.cluster.wait_for(widget, lambda it: len(it["metadata"]["annotations"]) == 4)
    lab.edit(widget, n=2)
    lab.cluster.wait_for(widget, status={"n": 2, "observer": 2})
    lab.wait_idle()
    assert lab.cluster.get(widget)["metadata"]["finalizers"] == ["owner.trimtab/finalizer"]
    assert steps(lab) == [(None, 1), (1, 2)]


def test_what_others_write_during_our_writes_survives(lab):
    def interfere(seen):
        count = len(lab.relay.writes())
        if seen.method == "PATCH" and count == 1:
            theirs = {"status": {"theirs": 1, "conditions": [{"type": "Theirs"}]}}
            lab.cluster.client.patch("widgets", "w", theirs, subresource="status")
        elif seen.method == "PATCH" and count == 3:
            lab.cluster.client.patch(
                "widgets",
                "w",
                {"metadata": {"labels": {"theirs": "1"}, "annotations": {"theirs": "1"}}},
            )

    lab.relay.rule = interfere

    def handlers():
        @on.create(*WIDGETS)
        def created(patch):
            patch.metadata.labels["ours"] = "1"
            patch.fns.append(
                lambda body: body["status"].setdefault("conditions", []).append({"type": "Ours"})
            )
            patch.status["ours"] = 1

    lab.run(handlers)
    widget = lab.wait_state(lab.create())
    assert widget["status"] == {
        "theirs": 1,
        "ours": 1,
        "conditions": [{"type": "Theirs"}, {"type": "Ours"}],
    }
    assert widget["metadata"]["labels"] == {"theirs": "1", "ours": "1"}
    assert widget["metadata"]["annotations"]["theirs"] == "1"


def test_a_status_that_appears_during_our_first_write_is_not_overwritten(lab):
    def interfere(seen):
        if seen.method == "PATCH" and len(lab.relay.writes()) == 1:
            lab.cluster.client.patch(
                "widgets", "w", {"status": {"theirs": 1}}, subresource="status"
            )

    lab.relay.rule = interfere
    lab.run(counter)
    lab.cluster.wait_for(lab.create({"n": 1}), status={"theirs": 1, "n": 1})


def test_bad_objects_do_not_stop_good_ones(lab):
    deep = '{"a":' * 3000 + "1" + "}" * 3000
    text = json.dumps(manifest("Widget", "deep", {"n": 0, "deep": "DEEP"})).replace('"DEEP"', deep)
    lab.cluster.kubectl(
        "create",
        "--raw",
        f"/apis/test.example/v1/namespaces/{lab.cluster.namespace}/widgets",
        "-f",
        "-",
        input=text,
    )
    damaged = lab.create({"n": 1}, name="damaged", annotations={STATE: '{"v":1,"values":'})
    newer = lab.create({"n": 1}, name="newer", annotations={STATE: '{"v":2}'})
    lab.run(counter)
    lab.cluster.wait_for(lab.create({"n": 1}, name="good"), status={"n": 1})
    lab.cluster.wait_for(damaged, status={"n": 1})
    # Whether this depth is too much depends on the Python version.
    outcomes = ("/deep] It is not handled. It is nested too deeply", "/deep] Handler 'handle' succ")
    lab.cluster.wait_until(lambda: any(it in lab.operator.log for it in outcomes))
    lab.wait_log("/damaged] Its stored state is ignored")
    lab.wait_log("/newer] It is not handled. Its state has format 2")
    assert lab.cluster.get(newer)["metadata"]["annotations"] == {STATE: '{"v":2}'}
    assert "Traceback" not in lab.operator.log
    lab.cluster.kubectl(
        "delete", "--raw", f"/apis/test.example/v1/namespaces/{lab.cluster.namespace}/widgets/deep"
    )


def test_a_renamed_operator_takes_over_its_state_and_finalizer(lab):
    def deletions():
        @on.delete(*WIDGETS)
        def deleted(name):
            note("delete", name=name)

    code = [counter, deletions]
    lab.run(code)
    idle, edited, deleted = (
        settled_at(lab, lab.create({"n": 1}, name=it), 1) for it in ("idle", "edited", "deleted")
    )
    assert idle["metadata"]["finalizers"] == [FINALIZER]
    lab.operator.stop()
    lab.edit(edited, n=2)
    lab.cluster.delete(deleted)
    lab.run(code, "--name", "new", "--formerly", "default")
    lab.cluster.wait_gone(deleted)
    for body in (idle, edited):
        moved = lab.cluster.wait_for(
            body, lambda it: it["metadata"]["annotations"]["new.trimtab/state"]
        )
        assert moved["metadata"]["annotations"].keys() == {
            "new.trimtab/state",
            "new.trimtab/kopf-managed",
        }
        assert moved["metadata"]["finalizers"] == ["new.trimtab/finalizer"]
    assert sorted((it["call"], it["name"]) for it in lab.notes()[3:]) == [
        ("delete", "deleted"),
        ("update", "edited"),
    ]


def test_a_secrets_value_stays_hidden_after_it_is_rotated_under_a_running_handler(lab):
    def handlers():
        on.event("secrets", id="raw")(lambda body: note("event", data=body["data"]))

        @on.create("secrets")
        async def login(body):
            password = body["data"]["password"]
            note("read")
            await opened("go")
            raise trimtab.PermanentError(f"refused: {password}")

    lab.run(handlers)
    secret = lab.core("Secret", "s", data={"password": "djEtb2xk"})
    for value in ("djItb2xk", "djMtbmV3"):
        lab.wait_notes("read")
        lab.cluster.patch(secret, {"data": {"password": value}})
        lab.wait_notes("event", data={"password": value})
    lab.open("go")
    lab.wait_state(secret, lambda it: it["handlers"]["login"]["message"] == "refused: [redacted]")
    assert "djEtb2xk" not in lab.operator.log


@pytest.mark.parametrize("other", ["create", "resume"])
def test_an_edit_during_the_finalizers_write_reaches_the_update_handler(lab, other):
    def interfere(seen):
        if seen.method == "PATCH" and len(lab.relay.writes()) == 1:
            lab.cluster.client.patch("widgets", "w", {"spec": {"n": 2}})

    lab.relay.rule = interfere

    def handlers():
        getattr(on, other)(*WIDGETS, id="other")(on.delete(*WIDGETS, id="other")(lambda: None))
        on.update(*WIDGETS, id="h", field="spec.n")(lambda old, new: note("h", old=old, n=new))

    lab.run(handlers)
    lab.create({"n": 1})
    lab.wait_notes()
    assert steps(lab) == [(1, 2)]


def test_a_deployments_generation_does_not_make_a_loop(lab):
    def handlers():
        on.field("deployments", id="g", field="metadata.generation")(lambda: note("g"))
        on.field("deployments", id="m", field="metadata")(lambda: note("m"))

    lab.run(handlers)
    lab.cluster.kubectl("create", "deployment", "d", "--image", "d")
    lab.wait_state(lab.cluster.client.get("deployments", "d"))
    lab.wait_idle()
    assert lab.notes() == [{"call": "m"}]
    assert "never runs: a Deployment's generation" in lab.operator.log


def test_with_no_room_for_state_it_goes_on_from_memory_until_there_is(lab):
    lab.install("Flat", subresource=False)
    lab.run(counter_of("flats"))
    body = lab.create({"n": 1}, kind="Flat", annotations={"theirs.trimtab/a": "x" * 262_100})
    lab.cluster.wait_for(body, status={"n": 1})
    lab.wait_log("Its state can't be stored")
    lab.edit(body, n=2)
    lab.cluster.wait_for(body, status={"n": 2})
    lab.cluster.patch(body, {"metadata": {"annotations": {"theirs.trimtab/a": None}}})
    settled_at(lab, body, 2)
    assert steps(lab) == [(None, 1), (1, 2)]
