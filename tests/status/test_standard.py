"""The standard status on the real server."""

import json

import pytest
import yaml
from support.commands import trimtab
from support.lab import GROUP, crd, fields, unique_kind

from trimtab.kube.standard_status import conditions_of

BY_MODE = """
    @on.create(Shop)
    @on.update(Shop, field="spec.mode")
    async def provision(obj, name, report):
        note("provision", name=name)
        mode = obj.spec.mode
        if mode == "pending":
            raise trimtab.Pending("no quota yet", delay=600)
        if mode == "retry":
            raise trimtab.TemporaryError("no server yet", delay=600)
        if mode == "fail":
            raise trimtab.PermanentError("no such engine")
        if mode == "slow":
            await opened("slow")
        report(f"mode {mode}", version=obj.spec.engine_version, ready=mode != "held")
        return {"size": obj.spec.size}

    @on.timer(Shop, interval=0.2, when=lambda obj: obj.spec.mode == "kept")
    def keep(): pass

    @on.delete(Shop, when=lambda obj: obj.spec.mode == "leaving")
    def leave():
        raise trimtab.TemporaryError("draining", delay=600)
"""
ROWS = {
    "pending": ("Pending", "no quota yet"),
    "retry": ("Progressing", "no server yet"),
    "held": ("Progressing", "mode held"),
    "ok": ("Complete", "mode ok"),
    "kept": ("Reconciling", "mode kept"),
    "fail": ("Failed", "no such engine"),
    "leaving": ("Terminating", "draining"),
}


def statuses_written(lab, name="s"):
    """Each status that the operator wrote, rebuilt from its patches."""
    status = {}
    for write in (it for it in lab.relay.answered_writes(name) if it.path.endswith("/status")):
        if write.code == 200:
            adds = [it for it in json.loads(write.body) if it["op"] == "add"]
            status = status | {it["path"].split("/")[2]: it["value"] for it in adds}
            yield status


def test_every_phase_shows_in_kubectl_and_survives_a_restart(shops, lab):
    untouched = shops.create("ok")
    assert shops.row(untouched) == ["false", "Pending"]
    assert not shops.passes_kubectl_wait(untouched)

    shops.run(BY_MODE)
    bodies = {it: untouched if it == "ok" else shops.create(it, mode=it) for it in ROWS}
    shops.wait(bodies["leaving"], "Complete")
    lab.cluster.delete(bodies["leaving"])

    def check():
        for mode, (phase, message) in ROWS.items():
            shops.wait(bodies[mode], phase, message=message)
            is_ready = phase in ("Complete", "Reconciling")
            assert shops.row(bodies[mode]) == [str(is_ready).lower(), phase]
            assert shops.passes_kubectl_wait(bodies[mode]) == is_ready

    check()
    lab.rest(*bodies.values())
    writes = len(lab.relay.writes())
    lab.restart()
    check()
    assert len(lab.relay.writes()) == writes
    wide = lab.cluster.kubectl("get", "shops", "ok", "-o", "wide").splitlines()
    assert wide[0].split() == ["NAME", "READY", "PHASE", "VERSION", "AGE", "MESSAGE"]
    assert wide[1].split()[3] == "1"


def test_an_edit_is_never_ready_before_its_handlers_have_succeeded(shops, lab):
    shops.run(BY_MODE)
    shop = shops.create()
    first = shops.wait(shop, "Complete", version="1")
    lab.edit(shop, mode="slow", engineVersion="2")
    assert not shops.passes_kubectl_wait(shop)
    shops.wait(shop, "Progressing", version="1")

    lab.operator.kill()
    lab.start_again()
    lab.wait_notes("provision", 3)
    assert not shops.passes_kubectl_wait(shop)
    lab.open("slow")
    shops.wait(shop, "Complete", version="2")

    lab.edit(shop, mode="fail", engineVersion="3")
    failed = shops.wait(shop, "Failed", version="2", message="no such engine")
    assert conditions_of(failed["status"])["Stalled"]["message"].endswith(": no such engine")
    lab.edit(shop, mode="ok")
    shops.wait(shop, "Complete", version="3")
    assert [(it["observedGeneration"], it["ready"]) for it in statuses_written(lab)] == [
        (1, True),
        (2, False),
        (2, True),
        (3, False),
        (4, True),
    ]
    assert first["status"]["size"] == 1


def test_a_change_costs_two_writes_and_an_idle_edit_still_advances(shops, lab):
    shops.run(BY_MODE)
    shop = shops.create()
    before = shops.wait(shop, "Complete")
    lab.rest(shop)
    assert len(lab.relay.writes("s")) == 2

    lab.edit(shop, mode="fine", size=2)
    shops.wait(shop, "Complete", size=2)
    lab.rest(shop)
    assert len(lab.relay.writes("s")) == 4

    lab.edit(shop, size=3)
    after = shops.wait(shop, "Complete", size=2, observedGeneration=3)
    lab.rest(shop)
    assert (len(lab.relay.writes("s")), len(lab.notes())) == (5, 2)
    times = [
        [it["lastTransitionTime"] for it in b["status"]["conditions"]] for b in (before, after)
    ]
    assert times[0] == times[1]


@pytest.mark.parametrize("keyword", ["async def", "def"])
def test_a_thousand_reports_make_a_write_or_two_and_the_last_wins(shops, lab, keyword):
    pause = "await asyncio.sleep" if "async" in keyword else "time.sleep"
    shops.run(f"""
        @on.create(Shop)
        {keyword} provision(report):
            for step in range(1000):
                report(f"step {{step}}")
            while not is_open("end"):
                {pause}(0.02)
            report("é" * 100_000)
    """)
    shop = shops.create()
    shops.wait(shop, "Progressing", message="step 999")
    assert len(list(statuses_written(lab))) <= 2
    lab.open("end")
    assert len(shops.wait(shop, "Complete")["status"]["message"].encode()) <= 1024


def test_timers_hold_and_release_readiness_without_flapping(shops, lab):
    shops.run("""
        @on.timer(Shop, interval=0.05)
        async def probe(report):
            note("tick")
            report("up" if is_open("up") else "down", ready=is_open("up"))
    """)
    shop = shops.create()
    shops.wait(shop, "Progressing", message="down")
    lab.open("up")
    shops.wait(shop, "Reconciling", message="up")
    writes = len(lab.relay.writes())
    lab.restart()
    lab.wait_notes("tick", len(lab.notes()) + 30)
    assert len(lab.relay.writes()) == writes
    *before, last = (it.get("ready", False) for it in statuses_written(lab))
    assert (any(before), last) == (False, True)


def test_results_and_other_writers_share_the_status(shops, lab):
    shops.run("""
        @on.create(Shop)
        @on.update(Shop)
        def provision(obj):
            note("provision")
            backed_up = {"type": "BackedUp", "status": "True"}
            return {"endpoint": "here", "message": "fine", "ready": False, "conditions": [backed_up]}
    """)
    shop = shops.create()
    shops.wait(shop, "Complete", endpoint="here", message="fine", ready=True)
    theirs = {"op": "add", "path": "/status/conditions/-", "value": {"type": "X", "status": "True"}}
    lab.cluster.client.patch("shops", "s", [theirs], subresource="status")
    lab.edit(shop, size=2)
    names = set(conditions_of(shops.wait(shop, "Complete")["status"]))
    assert names == {"BackedUp", "Ready", "Reconciling", "Stalled", "X"}
    lab.rest(shop)
    assert len(lab.notes()) == 2
    assert "set status.ready, which is ignored" in lab.operator.log


def test_a_refused_result_is_never_shown_as_ready(shops, lab):
    shops.run("""
        @on.create(Shop, when=lambda name: name == "result")
        def by_result():
            return {"size": "large"}

        @on.create(Shop, when=lambda name: name == "patch")
        def by_patch(patch):
            patch.spec["size"] = 0
    """)
    for name in ("result", "patch"):
        assert "size" in shops.wait(shops.create(name), "Failed")["status"]["message"]
        assert not any(it.get("ready") for it in statuses_written(lab, name))


def test_two_operators_that_disagree_come_to_rest(shops, lab):
    code = """
        @on.create(Shop)
        def provision(report):
            report({!r})
    """
    shops.run(code.format("first"), "--name", "first")
    shops.run(code.format("second"), "--name", "second")
    shop = shops.create()
    shops.wait(shop, "Complete")
    lab.rest(shop)
    assert len(lab.relay.writes("s")) < 20


def test_an_object_that_no_handler_selects_is_left_to_others(shops, lab):
    shops.run("""
        @on.create(Shop, when=lambda name: name == "ours")
        def provision(): pass
    """)
    theirs = shops.create("theirs")
    shops.wait(shops.create("ours"), "Complete")
    assert shops.row(theirs) == ["false", "Pending"]


UNTYPED = """
    trimtab.standard_status("test.example", "v1", "{plural}")

    @on.create("{plural}")
    def provision(report):
        report("up")
"""


def test_a_hand_written_crd_is_told_once_what_it_lacks_and_the_printed_yaml_cures_it(lab):
    kind = unique_kind()
    own = crd(kind, status=fields(phase="string"))
    lab.cluster.apply(own)
    lab.run(UNTYPED.format(plural=f"{kind.lower()}s"))
    bodies = [lab.create(name=name, kind=kind) for name in "ab"]
    for body in bodies:
        lab.cluster.wait_for(body, status={"phase": "Complete"})
    lab.rest(*bodies)
    [warning] = [it for it in lab.operator.log.splitlines() if "WARNING" in it]
    assert "lacks status.ready" in warning
    assert "trimtab crd --status-schema" in warning

    code, output = trimtab("crd", "--status-schema")
    version, fragment = own["spec"]["versions"][0], yaml.safe_load(output)
    properties = fragment.pop("schema")["openAPIV3Schema"]["properties"]
    version["schema"]["openAPIV3Schema"]["properties"] |= properties
    version |= fragment
    lab.cluster.apply(own)
    lab.cluster.kubectl("wait", "--for=condition=Ready", f"{kind}.{GROUP}", "--all")
    assert (code, lab.cluster.get(bodies[0])["status"]["message"]) == (0, "up")


def test_without_the_subresource_the_start_fails_with_the_fix(lab):
    kind = unique_kind()
    lab.install(kind, subresource=False)
    operator = lab.run(UNTYPED.format(plural=f"{kind.lower()}s"), wait=False)
    assert lab.cluster.wait_until(lambda: operator.exit_code) == 1
    assert "Add `subresources: {status: {}}` to v1" in operator.log
    assert "Traceback" not in operator.log


def test_stopping_the_operator_says_nothing_about_its_objects(shops, lab):
    shops.run("""
        @on.timer(Shop, interval=0.05, when=lambda name: name == "broken")
        async def probe(report):
            report("checking")
            await asyncio.sleep(0.2)
            raise trimtab.PermanentError("down")

        @on.daemon(Shop, when=lambda name: name == "well")
        async def follow(report, stopped):
            while not stopped:
                report("up")
                await stopped.wait(0.05)
    """)
    bodies = [
        shops.wait(shops.create("broken"), "Failed"),
        shops.wait(shops.create("well"), "Reconciling"),
    ]
    lab.restart().stop()
    assert [lab.cluster.get(it)["status"] for it in bodies] == [it["status"] for it in bodies]


def test_losing_and_regaining_a_label_does_not_make_a_failed_object_ready(shops, lab):
    shops.run("""
        @on.startup()
        def configure(settings):
            settings.watching.filter_on_server = False

        @on.create(Shop, labels={"on": "yes"})
        def provision():
            raise trimtab.PermanentError("no")
    """)
    shop = lab.create({}, "s", "Shop", labels={"on": "yes"})
    shops.wait(shop, "Failed")
    for value in (None, "yes"):
        lab.label(shop, on=value)
        lab.rest(shop)
        assert shops.row(shop) == ["false", "Failed"]


def test_a_daemon_that_fails_slowly_is_never_ready(shops, lab):
    shops.run("""
        @on.daemon(Shop)
        async def follow(report):
            note("connecting")
            await asyncio.sleep(1.4)
            raise trimtab.TemporaryError("no answer", delay=0)
    """)
    shop = shops.create()
    lab.wait_notes("connecting", 3)
    shops.wait(shop, "Progressing", message="no answer")
    assert not any(it.get("ready") for it in statuses_written(lab))


def test_a_timers_word_does_not_hold_for_a_generation_that_it_has_not_seen(shops, lab):
    shops.run("""
        @on.timer(Shop, interval=600)
        def probe(obj, report):
            report(f"size {obj.spec.size}", ready=obj.spec.size != 2)
    """)
    shop = shops.create()
    shops.wait(shop, "Reconciling")
    for size, phase in ((2, "Progressing"), (3, "Reconciling")):
        lab.edit(shop, size=size)
        shops.wait(shop, phase, message=f"size {size}")
    assert not any(it.get("ready") for it in statuses_written(lab) if it["observedGeneration"] == 2)


def test_two_daemons_that_end_in_the_same_moment_both_show(lab):
    lab.run("""
        trimtab.standard_status(*WIDGETS)
        both = asyncio.Barrier(2)
        for name in "ab":
            @on.daemon(*WIDGETS, id=name)
            async def fails():
                await opened("go"); await both.wait()
                raise trimtab.PermanentError("no")
    """)
    widget = lab.cluster.wait_for(lab.create(), lambda it: it["status"]["ready"])
    lab.open("go")
    lab.cluster.wait_for(widget, lambda it: it["status"]["phase"] == "Failed")
    assert lab.operator.stop() == 0
    assert "Traceback" not in lab.operator.log
