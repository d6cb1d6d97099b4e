"""The standard status on the real server."""

import asyncio
import json
import time

import yaml
from support.commands import trimtab as command
from support.lab import crd, fields, unique_kind
from support.probe import is_open, note
from support.shop import Shop

import trimtab
from trimtab import on
from trimtab.kube.standard_status import conditions_of


def by_mode():
    @on.create(Shop)
    @on.update(Shop, field="spec.mode")
    async def provision(obj, report):
        mode = obj.spec.mode
        if mode == "pending":
            raise trimtab.Pending("no quota yet", delay=600)
        if mode == "retry":
            raise trimtab.TemporaryError("no server yet", delay=600)
        if mode == "fail":
            raise trimtab.PermanentError("no such engine")
        report(f"mode {mode}", version=obj.spec.engine_version, ready=mode != "held")
        return {"size": obj.spec.size}

    @on.timer(Shop, interval=600, when=lambda obj: obj.spec.mode == "kept")
    def keep():
        pass

    @on.delete(Shop, when=lambda obj: obj.spec.mode == "leaving")
    def leave():
        raise trimtab.TemporaryError("draining", delay=600)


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
    assert shops.rows() == {"ok": ("false", "Pending")}
    assert shops.failing_kubectl_wait() == {"ok"}

    lab.run(by_mode)
    bodies = {it: untouched if it == "ok" else shops.create(it, mode=it) for it in ROWS}
    shops.wait(bodies["leaving"], "Complete")
    lab.cluster.delete(bodies["leaving"])
    for mode, (phase, message) in ROWS.items():
        shops.wait(bodies[mode], phase, message=message)
    lab.wait_idle()
    writes = len(lab.relay.writes())
    lab.restart()
    lab.wait_idle()
    assert len(lab.relay.writes()) == writes
    assert shops.wait(untouched, "Complete")["status"]["size"] == 1
    ready = {"ok", "kept"}
    assert shops.rows() == {it: (str(it in ready).lower(), ROWS[it][0]) for it in ROWS}
    assert shops.failing_kubectl_wait() == ROWS.keys() - ready
    wide = lab.cluster.kubectl("get", "shops", "ok", "-o", "wide").splitlines()
    assert wide[0].split() == ["NAME", "READY", "PHASE", "VERSION", "AGE", "MESSAGE"]
    assert wide[1].split()[3] == "1"

    # Until the operator has seen an edit, the Ready condition is about an earlier generation.
    lab.operator.stop()
    lab.edit(untouched, mode="fine")
    assert shops.failing_kubectl_wait() == ROWS.keys() - {"kept"}


def test_a_thousand_reports_from_a_thread_make_a_write_or_two_and_the_last_wins(shops, lab):
    def handlers():
        @on.create(Shop)
        def provision(report):
            for step in range(1000):
                report(f"step {step}")
            while not is_open("end"):
                time.sleep(0.02)
            report("é" * 100_000)

    lab.run(handlers)
    shop = shops.create()
    shops.wait(shop, "Progressing", message="step 999")
    assert len(list(statuses_written(lab))) <= 2
    lab.open("end")
    assert len(shops.wait(shop, "Complete")["status"]["message"].encode()) <= 1024


def test_results_and_other_writers_share_the_status(shops, lab):
    def handlers():
        @on.create(Shop)
        @on.update(Shop)
        def provision(obj):
            note("provision")
            backed_up = {"type": "BackedUp", "status": "True"}
            return {
                "endpoint": "here",
                "message": "fine",
                "ready": False,
                "conditions": [backed_up],
            }

    lab.run(handlers)
    shop = shops.create()
    shops.wait(shop, "Complete", endpoint="here", message="fine", ready=True)
    theirs = {"op": "add", "path": "/status/conditions/-", "value": {"type": "X", "status": "True"}}
    lab.cluster.client.patch("shops", "s", [theirs], subresource="status")
    lab.edit(shop, size=2)
    names = set(conditions_of(shops.wait(shop, "Complete")["status"]))
    assert names == {"BackedUp", "Ready", "Reconciling", "Stalled", "X"}
    lab.wait_idle()
    assert len(lab.notes()) == 2
    assert "set status.ready, which is ignored" in lab.operator.log


def test_a_refused_result_is_never_shown_as_ready(shops, lab):
    def handlers():
        @on.create(Shop, when=lambda name: name == "result")
        def by_result():
            return {"size": "large"}

        @on.create(Shop, when=lambda name: name == "patch")
        def by_patch(patch):
            patch.spec["size"] = 0

    lab.run(handlers)
    for name in ("result", "patch"):
        assert "size" in shops.wait(shops.create(name), "Failed")["status"]["message"]
        assert not any(it.get("ready") for it in statuses_written(lab, name))


def test_two_operators_that_disagree_come_to_rest(shops, lab):
    def reporting(message):
        def handlers():
            on.create(Shop, id="provision")(lambda report: report(message))

        return handlers

    for name in ("first", "second"):
        lab.run(reporting(name), "--name", name)
    shops.wait(shops.create(), "Complete")
    lab.wait_idle()
    assert len(lab.relay.writes("s")) < 20


def untyped(kind):
    def handlers():
        trimtab.standard_status(kind)
        on.create(kind, id="provision")(lambda report: report("up"))

    return handlers


def test_a_hand_written_crd_is_told_once_what_it_lacks_and_the_printed_yaml_cures_it(lab):
    kind = unique_kind()
    own = crd(kind, status=fields(phase="string"))
    lab.cluster.apply(own)
    lab.run(untyped(kind))
    bodies = [lab.create(name=name, kind=kind) for name in "ab"]
    for body in bodies:
        lab.cluster.wait_for(body, status={"phase": "Complete"})
    lab.wait_idle()
    [warning] = [it for it in lab.operator.log.splitlines() if "WARNING" in it]
    assert "lacks status.ready" in warning
    assert "trimtab crd --status-schema" in warning

    code, output = command("crd", "--status-schema")
    version, fragment = own["spec"]["versions"][0], yaml.safe_load(output)
    properties = fragment.pop("schema")["openAPIV3Schema"]["properties"]
    version["schema"]["openAPIV3Schema"]["properties"] |= properties
    version |= fragment
    lab.cluster.apply(own)
    for body in bodies:
        lab.cluster.wait_for(
            body, lambda it: conditions_of(it["status"])["Ready"]["status"] == "True"
        )
    assert (code, lab.cluster.get(bodies[0])["status"]["message"]) == (0, "up")


def test_without_the_subresource_the_start_fails_with_the_fix(lab):
    kind = unique_kind()
    lab.install(kind, subresource=False)
    operator = lab.run(untyped(kind), wait=False)
    assert lab.cluster.wait_until(lambda: operator.exit_code) == 1
    assert "Add `subresources: {status: {}}` to v1" in operator.log
    assert "Traceback" not in operator.log


def test_stopping_the_operator_says_nothing_about_its_objects(shops, lab):
    def handlers():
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

    lab.run(handlers)
    bodies = [
        shops.wait(shops.create("broken"), "Failed"),
        shops.wait(shops.create("well"), "Reconciling"),
    ]
    lab.restart().stop()
    assert [lab.cluster.get(it)["status"] for it in bodies] == [it["status"] for it in bodies]
