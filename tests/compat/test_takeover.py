"""Kopf, then Trimtab, then Kopf again, on the same objects; and the step to `import trimtab`."""

import json

import pytest
from support.kopfs import real_kopf
from support.lab import FINALIZER

LONG = "a-handler-whose-id-is-far-longer-than-the-sixty-three-characters-of-a-key"
HANDLERS = f"""
    @kopf.on.create(*WIDGETS, id="{LONG}-c")
    @kopf.on.update(*WIDGETS, id="{LONG}-u")
    @kopf.on.delete(*WIDGETS, id="{LONG}-d")
    def handle(name, reason, old, new, retry, spec, **_):
        note(reason, name=name, retry=retry, step=[it and it["spec"]["n"] for it in (old, new)])
        if spec.get("waits") == reason and not is_open(name):
            raise kopf.TemporaryError("wait", delay=0.7)
    @kopf.on.create(*WIDGETS)
    def sibling(name, **_): note("sibling", name=name)
"""
STORAGES = {
    "default": "pass",
    "prefix": """p.finalizer = "own.example/keep"; \
p.progress_storage = kopf.AnnotationsProgressStorage(prefix="own.example"); \
p.diffbase_storage = kopf.AnnotationsDiffBaseStorage(prefix="own.example")""",
    "status": """p.progress_storage = kopf.StatusProgressStorage(); \
p.diffbase_storage = kopf.StatusDiffBaseStorage()""",
}
WAITING = ("create", "update", "delete")


def operator(storage):
    return f"""
    import kopf
    @kopf.on.startup()
    def configure(settings, **_): p = settings.persistence; {STORAGES[storage]}
    {HANDLERS}"""


def wait_handled(lab, body):
    def is_handled(it):
        annotations = it["metadata"].get("annotations", {})
        kopfs = [text for key, text in annotations.items() if not key.endswith("/trimtab-state")]
        marks = json.dumps([kopfs, it.get("status")]).replace("\\", "")
        return "started" not in marks and f'"n":{it["spec"]["n"]}' in marks

    return lab.cluster.wait_for(body, is_handled)


def leave_mid_flight(lab, tag):
    """One object that is idle, one to be edited, and one that retries each kind of handler."""
    made = {
        it: lab.create({"n": 1, "waits": it}, name=f"{tag}-{it}")
        for it in ("idle", "edited", *WAITING)
    }
    for it in made.keys() - {"create"}:
        wait_handled(lab, made[it])
    lab.edit(made["update"], n=2)
    lab.cluster.delete(made["delete"])
    for it in WAITING:
        lab.wait_notes(it, 2, name=f"{tag}-{it}")
    return made


def carry_on(lab, tag, made, wait=wait_handled):
    for it in WAITING:
        lab.wait_notes(it, len(lab.notes(it, name=f"{tag}-{it}")) + 1, name=f"{tag}-{it}")
        lab.open(f"{tag}-{it}")
    lab.cluster.wait_gone(made["delete"])
    lab.wait_notes("update", name=f"{tag}-edited")
    for it in made.keys() - {"delete"}:
        wait(lab, made[it])


def check(lab, tag):
    for it in ("idle", "edited", *WAITING):
        notes = lab.notes(name=f"{tag}-{it}")
        assert sum(each["call"] == "sibling" for each in notes) == 1
        for reason in WAITING:
            retries = [each["retry"] for each in notes if each["call"] == reason]
            is_due = reason == "create" or (it, reason) == ("edited", "update")
            # Kopf may be stopped between a call and its record, and then repeats that number.
            expected = list(range(retries[-1] + 1)) if it == reason else [0] * is_due
            assert (sorted(set(retries)) if it == reason else retries) == expected, (it, notes)
            assert len(retries) <= len(expected) + 1, (it, notes)
        assert all(each["step"] == [1, 2] for each in notes if each["call"] == "update")


@pytest.mark.parametrize("storage", STORAGES)
def test_there_and_back(lab, storage):
    with real_kopf(lab, operator(storage)):
        theirs = leave_mid_flight(lab, "theirs")
    lab.edit(theirs["edited"], n=2)
    lab.run(operator(storage))
    carry_on(lab, "theirs", theirs)
    assert lab.relay.writes("theirs-idle") == []
    ours = leave_mid_flight(lab, "ours")
    assert lab.operator.stop() == 0
    lab.edit(ours["edited"], n=2)
    with real_kopf(lab, operator(storage)):
        carry_on(lab, "ours", ours)
        check(lab, "theirs")
        check(lab, "ours")
        for it in lab.cluster.client.list("widgets.test.example"):
            lab.cluster.delete(it)
            lab.cluster.wait_gone(it)


@pytest.mark.parametrize(
    ("storage", "flags"),
    [
        ("default", ()),
        ("prefix", ("--formerly", "own.example")),
        ("status", ("--formerly", "status.kopf")),
    ],
)
def test_the_step_to_import_trimtab(lab, storage, flags):
    lab.run(operator(storage))
    made = leave_mid_flight(lab, "w")
    assert lab.operator.stop() == 0
    lab.edit(made["edited"], n=2)
    lab.run(f"\n    kopf = trimtab{HANDLERS}", *flags)
    carry_on(lab, "w", made, lambda lab, it: lab.wait_state(it))
    check(lab, "w")
    for it in lab.cluster.client.list("widgets.test.example"):
        assert it["metadata"]["finalizers"] == [FINALIZER]
        assert not flags or "last-handled" not in json.dumps(
            [it["metadata"]["annotations"], it.get("status")]
        )
