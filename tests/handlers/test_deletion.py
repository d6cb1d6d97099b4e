"""Finalizers: never stuck, never early, and never anyone else's."""

import threading

import pytest
from support.lab import FINALIZER, manifest
from support.probe import WIDGETS, note, opened
from support.relay import LOSE_REPLY, refusal

import trimtab
from trimtab import on

OTHER = "other.example/hold"


def deletes():
    @on.delete(*WIDGETS)
    def deleted(name):
        note("delete", name=name)


def finalizers(lab, body, *expected):
    return lab.cluster.wait_for(
        body, lambda it: it["metadata"].get("finalizers", []) == list(expected)
    )


def test_a_deletion_handler_is_not_repeated_while_the_watch_lags(lab):
    def handlers():
        @on.delete(*WIDGETS)
        async def deleted():
            note("delete")
            await opened("go")

    lab.run(handlers)
    widget = finalizers(lab, lab.create(), FINALIZER)
    lab.cluster.delete(widget)
    lab.wait_notes()
    lab.label(widget, wakes="it")
    lab.wait_idle()
    lab.relay.hold_watches()
    lab.open("go")
    lab.cluster.wait_gone(widget)
    lab.wait_idle(watches_lag=True)
    assert len(lab.notes()) == 1


@pytest.mark.parametrize("operator_is_down", [False, True])
def test_an_object_that_stops_matching_is_let_go(lab, operator_is_down):
    def handlers():
        @on.delete(*WIDGETS, labels={"mine": "yes"})
        def deleted():
            note("delete")

    lab.run(handlers)
    widget = finalizers(lab, lab.create(labels={"mine": "yes"}), FINALIZER)
    if operator_is_down:
        lab.operator.stop()
    lab.label(widget, mine=None)
    if not operator_is_down:
        finalizers(lab, widget)
    lab.cluster.delete(widget)
    if operator_is_down:
        lab.start_again()
    lab.cluster.wait_gone(widget)
    assert lab.notes() == []


def test_a_release_without_a_deletion_handler_takes_the_finalizer_off(lab):
    lab.run(deletes)
    kept, deleted = (finalizers(lab, lab.create(name=name), FINALIZER) for name in "ab")
    lab.operator.stop()
    lab.cluster.delete(deleted)

    def handlers():
        on.event(*WIDGETS)(lambda: None)

    lab.run(handlers)
    finalizers(lab, kept)
    lab.cluster.wait_gone(deleted)


@pytest.mark.parametrize(
    ("before", "during"), [([], [OTHER]), ([OTHER], []), ([OTHER], ["b.example/b"])]
)
def test_a_foreign_finalizer_edited_during_our_write_is_neither_lost_nor_brought_back(
    lab, before, during
):
    widget = lab.create(finalizers=before)

    def interfere(seen):
        if seen.method == "PATCH" and len(lab.relay.writes()) == 1:
            lab.cluster.patch(widget, {"metadata": {"finalizers": during}})

    lab.relay.rule = interfere
    lab.run(deletes)
    finalizers(lab, widget, *during, FINALIZER)


def test_a_foreign_finalizer_removed_during_our_release_stays_removed(lab):
    lab.run(deletes)
    widget = finalizers(
        lab, lab.create(finalizers=[OTHER, "b.example/b"]), OTHER, "b.example/b", FINALIZER
    )

    def interfere(seen):
        if seen.method == "PATCH":
            lab.relay.rule = None
            lab.cluster.patch(widget, {"metadata": {"finalizers": ["b.example/b", FINALIZER]}})

    lab.relay.rule = interfere
    lab.cluster.delete(widget)
    finalizers(lab, widget, "b.example/b")
    assert len(lab.notes()) == 1


def test_an_object_that_others_edit_without_pause_is_still_handled_and_released(lab):
    def handlers():
        @on.create(*WIDGETS)
        def created():
            return 1

    lab.run([deletes, handlers])
    widget, stop = lab.create(), threading.Event()

    def pester():
        for n in range(100_000):
            if stop.is_set():
                return
            try:
                lab.cluster.client.patch(
                    "widgets", "w", {"status": {"other": n}}, subresource="status"
                )
            except (trimtab.NotFoundError, trimtab.ConflictError):
                return

    thread = threading.Thread(target=pester)
    thread.start()
    try:
        lab.cluster.wait_for(
            widget, lambda it: it["status"]["created"] and it["status"]["other"] > 20
        )
        lab.cluster.delete(widget)
        lab.cluster.wait_gone(widget)
    finally:
        stop.set()
        thread.join()


def test_a_lost_reply_does_not_add_the_finalizer_twice(lab):
    lab.run(deletes)
    lab.relay.hold_watches()
    lab.relay.rule = lambda seen: (
        LOSE_REPLY if seen.method == "PATCH" and len(lab.relay.writes()) == 1 else None
    )
    widget = lab.create()
    lab.relay.release_watches()
    finalizers(lab, widget, FINALIZER)
    lab.wait_idle()
    assert lab.cluster.get(widget)["metadata"]["finalizers"] == [FINALIZER]


def test_an_object_with_no_room_for_any_state_can_still_be_deleted(lab):
    def handlers():
        @on.delete(*WIDGETS)
        def deleted(memo):
            if not memo.get("tried"):
                memo.tried = True
                raise trimtab.TemporaryError("once more", delay=0)

    lab.run(handlers)
    widget = finalizers(lab, lab.create(annotations={"a": "x" * 262_100}), FINALIZER)
    lab.cluster.delete(widget)
    lab.cluster.wait_gone(widget)


def test_a_release_that_must_be_repeated_does_not_repeat_the_handler(lab):
    lab.run(deletes)
    widget = finalizers(lab, lab.create(), FINALIZER)

    def refuse_once(seen):
        if seen.method == "PATCH" and len(lab.relay.writes()) == 2:
            lab.relay.hold_watches()
            return refusal(500)
        return None

    lab.relay.rule = refuse_once
    lab.cluster.delete(widget)
    lab.cluster.wait_gone(widget)
    lab.wait_idle(watches_lag=True)
    assert len(lab.notes()) == 1


def test_objects_in_a_terminating_namespace_served_by_pattern_are_released(lab):
    base = lab.cluster.namespace
    spaces = [lab.cluster.apply(manifest("Namespace", f"{base}-{end}", None, "v1")) for end in "ab"]
    lab.run(deletes, "-n", f"{base}-*,!*-b")
    outside = lab.create(namespace=f"{base}-b")
    inside = finalizers(lab, lab.create(namespace=f"{base}-a"), FINALIZER)
    lab.cluster.delete(spaces[0])
    lab.cluster.delete(inside)
    lab.cluster.wait_gone(inside)
    assert len(lab.notes()) == 1
    assert "finalizers" not in lab.cluster.get(outside)["metadata"]
