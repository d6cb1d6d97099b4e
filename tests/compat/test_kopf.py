"""The same operator file under Kopf itself and under Trimtab."""

import json
import random

import pytest
from support.kopfs import BASELINE, KOPF_FINALIZER, real_kopf
from support.lab import FINALIZER, STATE, manifest

OPERATOR = """
    import kopf
    @kopf.on.create(*WIDGETS)
    @kopf.on.update(*WIDGETS)
    @kopf.on.delete(*WIDGETS)
    def handle(name, reason, old, new, diff, retry, spec, **_):
        note(reason, name=name, old=old, new=new, diff=sorted(map(tuple, diff), key=repr), retry=retry)
        if spec.get("wait") and not is_open("go"):
            raise kopf.TemporaryError("wait", delay=2)
        return {"last": str(reason)}
    @kopf.on.field(*WIDGETS, field="spec.types")
    def types(name, old, new, diff, **_):
        note("field", name=name, old=old, new=new, diff=sorted(map(tuple, diff), key=repr))
"""
NATIVE = OPERATOR.replace("import kopf", "kopf = trimtab")


def handled(lab, body):
    """Wait until the stored baseline is the object's spec, with no progress beside it."""

    def is_handled(current):
        annotations = current["metadata"]["annotations"]
        return (
            annotations.keys() == {BASELINE}
            and json.loads(annotations[BASELINE])["spec"] == current["spec"]
        )

    return lab.cluster.wait_for(body, is_handled)


def generated_specs():
    dice = random.Random(5)

    def item():
        return dice.choice(
            [{"name": dice.choice("abc"), "n": dice.randrange(3)}, dice.randrange(3), [None], {}]
        )

    for turn in range(15):
        types = dice.choice(
            [[item() for _ in range(dice.randrange(4))]] * 3 + [{"k": item()}, "text", None]
        )
        yield {
            "turn": turn,
            "types": types,
            "deep": {dice.choice("xy"): [item()], dice.choice("xyz"): None},
        }


def play(lab, name):
    widget = lab.create({"types": [1]}, name=name)
    for spec in generated_specs():
        handled(lab, widget)
        lab.edit(widget, **spec)
    final = handled(lab, widget)
    lab.cluster.delete(widget)
    lab.cluster.wait_gone(widget)
    calls = [it | {"name": None} for it in lab.notes(name=name)]
    metadata = final["metadata"]
    return (
        calls,
        final["status"],
        metadata["finalizers"],
        json.loads(metadata["annotations"][BASELINE]),
    )


def test_generated_edits_give_the_same_calls_diffs_and_final_object(lab):
    with real_kopf(lab, OPERATOR):
        theirs = play(lab, "theirs")
    lab.run(OPERATOR)
    assert play(lab, "ours") == theirs
    assert len(theirs[0]) > 25
    assert "Using the Kopf profile" in lab.operator.log


def test_mid_cycle_an_extra_key_keeps_an_edit_from_being_lost_and_then_goes(lab):
    lab.run(OPERATOR)
    widget = handled(lab, lab.create({"types": [1]}))
    lab.edit(widget, types=[2], wait=True)
    lab.cluster.wait_for(
        widget, lambda it: it["metadata"]["annotations"]["kopf.zalando.org/trimtab-state"]
    )
    lab.operator.kill()
    lab.edit(widget, types=[3])
    lab.open("go")
    lab.start_again()
    handled(lab, widget)
    assert [(it["old"], it["new"]) for it in lab.notes("field")] == [
        (None, [1]),
        ([1], [2]),
        ([2], [3]),
    ]


def test_a_permanent_failure_counts_as_done(lab):
    lab.run("""
        from kopf import on, PermanentError
        @on.create(*WIDGETS)
        @on.delete(*WIDGETS)
        def fails(reason): note(reason); raise PermanentError("no")
    """)
    widget = handled(lab, lab.edit(handled(lab, lab.create()), n=1))
    lab.cluster.delete(widget)
    lab.cluster.wait_gone(widget)
    assert [it["call"] for it in lab.notes()] == ["create", "delete"]


def test_list_paths_and_item_handlers_work_under_the_kopf_profile(lab):
    lab.run("""
        import kopf
        def declare(id, **options):
            kopf.on.update(*WIDGETS, id=id, **options)(lambda diff: note(id, paths=[it.field for it in diff]))
        declare("whole", field="spec.t")
        declare("items", field="spec.t", lists="items")
        declare("brackets", field="spec.t[].l")
        declare("number", field="spec.t.0.l")
        @kopf.on.item(*WIDGETS, field="spec.t")
        def each(op, retry):
            if not retry: raise kopf.TemporaryError("once more", delay=0)
            return op
    """)
    widget = handled(lab, lab.create({"t": [{"name": "a", "l": [1]}]}))
    lab.edit(widget, t=[{"name": "a", "l": [1, 2]}])
    assert handled(lab, widget)["status"] == {"each": {"a": "change"}}
    assert {it["call"]: it["paths"] for it in lab.notes()} == {
        "whole": [[]],
        "items": [["0", "l", "1"]],
        "brackets": [["0"]],
        "number": [["1"]],
    }


@pytest.mark.parametrize("store", [True, False])
def test_storing_a_secrets_values_warns_once_and_names_the_setting(lab, store):
    lab.run(f"""
        import kopf
        @kopf.on.startup()
        def configure(settings): settings.persistence.store_secret_values &= {store}
        kopf.on.create("secrets")(lambda: None)
    """)
    for name in "ab":
        secret = lab.core("Secret", name, data={"k": "c2VjcmV0"})
        secret = lab.cluster.wait_for(secret, lambda it: it["metadata"]["annotations"][BASELINE])
        assert ("c2VjcmV0" in secret["metadata"]["annotations"][BASELINE]) == store
    assert lab.operator.log.count("settings.persistence.store_secret_values") == store


@pytest.mark.parametrize(
    ("code", "profile", "key"),
    [(OPERATOR, "trimtab", STATE), (NATIVE, "kopf", BASELINE)],
    ids=["trimtab", "kopf"],
)
def test_the_profile_can_be_overridden(lab, code, profile, key):
    lab.run(code, "--profile", profile)
    lab.cluster.wait_for(lab.create(), lambda it: it["metadata"]["annotations"][key])


def left_by_kopf(lab, name, prefix="kopf.zalando.org", n=1):
    marks = {
        f"{prefix}/last-handled-configuration": '{"spec":{"n":1}}\n',
        f"{prefix}/kopf-managed": "yes",
    }
    return lab.create({"n": n}, name=name, annotations=marks, finalizers=[KOPF_FINALIZER])


def test_an_unnamed_operator_adopts_kopfs_marks(lab):
    idle, _, deleted = (
        left_by_kopf(lab, "idle"),
        left_by_kopf(lab, "edited", n=2),
        left_by_kopf(lab, "deleted"),
    )
    lab.cluster.delete(deleted)
    lab.run(NATIVE)
    assert lab.wait_state(idle)["metadata"]["finalizers"] == [FINALIZER]
    lab.cluster.wait_gone(deleted)
    assert sorted((it["call"], it["name"]) for it in lab.wait_notes(count=2)) == [
        ("delete", "deleted"),
        ("update", "edited"),
    ]


def test_it_leaves_kopfs_finalizer_if_it_needs_none_and_built_in_kinds_alone(lab):
    widget = left_by_kopf(lab, "w")
    marked = lab.cluster.apply(manifest("ConfigMap", "m", None, "v1", annotations={BASELINE: "{}"}))
    lab.run("on.create(*WIDGETS, id='h')(on.create('configmaps', id='h')(lambda name: note(name)))")
    assert lab.wait_state(widget)["metadata"]["finalizers"] == [KOPF_FINALIZER]
    lab.wait_state(marked)
    assert lab.notes() == [{"call": "m"}]


def test_a_named_operator_adopts_only_what_formerly_names(lab):
    ours, theirs = left_by_kopf(lab, "ours", "own.example"), left_by_kopf(lab, "theirs")
    lab.run(NATIVE, "--name", "new", "--formerly", "own.example")
    ours, theirs = (
        lab.cluster.wait_for(it, lambda it: it["metadata"]["annotations"]["new.trimtab/state"])
        for it in (ours, theirs)
    )
    assert ours["metadata"]["finalizers"] == ["new.trimtab/finalizer"]
    assert theirs["metadata"]["finalizers"] == [KOPF_FINALIZER, "new.trimtab/finalizer"]
    assert [(it["call"], it["name"]) for it in lab.notes()] == [("create", "theirs")]


def test_it_comes_to_rest_beside_a_live_kopf(lab):
    with real_kopf(lab, OPERATOR):
        widget = handled(lab, lab.create({"n": 1}))
        lab.run(NATIVE)
        lab.cluster.wait_for(
            widget, lambda it: set(it["metadata"]["finalizers"]) == {FINALIZER, KOPF_FINALIZER}
        )
        lab.wait_idle()
        lab.cluster.delete(widget)
        lab.cluster.wait_gone(widget)
    assert sorted(it["call"] for it in lab.notes()) == ["create", "delete", "delete"]


def test_a_copy_of_an_adopted_object_is_created(lab):
    lab.run(NATIVE)
    marks = lab.wait_state(left_by_kopf(lab, "original"))["metadata"]["annotations"]
    lab.wait_state(lab.create({"n": 1}, name="copy", annotations=marks))
    assert [(it["call"], it["name"]) for it in lab.wait_notes()] == [("create", "copy")]
