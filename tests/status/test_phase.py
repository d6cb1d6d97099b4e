"""The pure rules of the standard status."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trimtab.kube.readiness import Outlook, readiness
from trimtab.kube.standard_status import (
    Facts,
    Failure,
    FailureReason,
    Summary,
    conditions_of,
    phase_of,
    read_summary,
    with_summary,
)

failures = st.builds(
    Failure, st.sampled_from(FailureReason), st.sampled_from(["h", "a/b"]), st.text()
)
flags = [st.booleans()] * 5
facts = st.builds(Facts, st.none() | failures, *flags)
summaries = st.builds(
    Summary, st.integers(1, 3), facts, st.none() | st.text(), st.booleans(), st.none() | st.text()
)


def failure(reason):
    return Failure(reason, "h", "why")


@pytest.mark.parametrize(
    ("known", "phase"),
    [
        (Facts(failure(FailureReason.PENDING)), "Pending"),
        (Facts(is_working=True), "Progressing"),
        (Facts(failure(FailureReason.RETRYING)), "Progressing"),
        (Facts(is_held=True, is_maintained=True), "Progressing"),
        (Facts(), "Complete"),
        (Facts(is_maintained=True), "Reconciling"),
        (Facts(failure(FailureReason.FAILED), is_maintained=True), "Failed"),
        (Facts(failure(FailureReason.INVALID)), "Failed"),
        (Facts(failure(FailureReason.RETRYING), is_deleting=True), "Terminating"),
        (Facts(failure(FailureReason.FAILED), is_deleting=True), "Failed"),
    ],
)
def test_the_phase_follows_the_table(known, phase):
    assert phase_of(known) == phase


@given(summaries)
def test_the_fields_and_the_conditions_agree(summary):
    status = with_summary({}, summary, {}, "now")
    holds = {name: it["status"] == "True" for name, it in conditions_of(status).items()}
    known = summary.facts
    is_unsettled = known.failure or known.is_working or known.is_held or known.is_waiting
    assert status["ready"] == (status["phase"] in ("Complete", "Reconciling"))
    assert status["ready"] == (not is_unsettled and not known.is_deleting) == holds["Ready"]
    assert holds["Stalled"] == (status["phase"] == "Failed")
    assert sum(holds.values()) == 1
    assert {it["observedGeneration"] for it in status["conditions"]} == {summary.generation}


@given(summaries, summaries)
def test_a_transition_time_moves_only_on_a_transition(first, second):
    before = with_summary({"conditions": [{"type": "Theirs"}], "own": 1}, first, {}, "then")
    after = with_summary(before, second, before, "now")
    assert (after["own"], after["conditions"][0]) == (1, {"type": "Theirs"})
    for old, new in zip(before["conditions"][1:], after["conditions"][1:], strict=True):
        assert new["lastTransitionTime"] == ("then" if old["status"] == new["status"] else "now")


@given(summaries)
def test_a_later_process_reads_back_the_generation_and_the_hold(summary):
    found = read_summary(with_summary({}, summary, {}, "now"))
    assert (found.generation, found.facts.is_held) == (summary.generation, summary.facts.is_held)


@given(summaries, st.integers(1, 3))
def test_only_the_current_generation_is_ready_or_failed(summary, generation):
    status = with_summary({}, summary, {}, "now")
    generation = max(generation, summary.generation)
    body = {"apiVersion": "a.b/v1", "metadata": {"generation": generation}, "status": status}
    expected = "ready" if status["ready"] else "failed" if status["phase"] == "Failed" else None
    is_current = generation == summary.generation
    assert readiness(body).outlook == ((is_current and expected) or Outlook.WAITING)


def test_long_texts_are_cut_between_characters():
    status = with_summary({}, Summary(1, Facts(), "é" * 5000, version="é" * 500), {}, "now")
    assert 1000 < len(status["message"].encode()) <= 1024
    assert 100 < len(status["version"].encode()) <= 128


def condition(name, status="True", **more):
    return {"conditions": [{"type": name, "status": status, **more}]}


@pytest.mark.parametrize(
    ("api_version", "kind", "status", "outlook"),
    [
        ("apps/v1", "Deployment", {"updatedReplicas": 2, "availableReplicas": 2}, "ready"),
        ("apps/v1", "Deployment", {"updatedReplicas": 1, "availableReplicas": 2}, "waiting"),
        (
            "apps/v1",
            "Deployment",
            {"updatedReplicas": 2, "availableReplicas": 2, "replicas": 3},
            "waiting",
        ),
        (
            "apps/v1",
            "Deployment",
            {"updatedReplicas": 2, "availableReplicas": 2, "observedGeneration": 1},
            "waiting",
        ),
        (
            "apps/v1",
            "Deployment",
            condition("Progressing", "False", reason="ProgressDeadlineExceeded"),
            "failed",
        ),
        ("apps/v1", "StatefulSet", {"readyReplicas": 2}, "ready"),
        ("apps/v1", "StatefulSet", {"readyReplicas": 2, "updateRevision": "b"}, "waiting"),
        ("apps/v1", "DaemonSet", {"desiredNumberScheduled": 1}, "waiting"),
        ("apps/v1", "DaemonSet", {"desiredNumberScheduled": 0}, "ready"),
        ("batch/v1", "Job", condition("Complete"), "ready"),
        ("batch/v1", "Job", condition("Failed"), "failed"),
        ("batch/v1", "Job", {}, "waiting"),
        ("v1", "Pod", condition("Ready"), "ready"),
        ("v1", "Pod", {"phase": "Running"}, "waiting"),
        ("v1", "PersistentVolumeClaim", {"phase": "Bound"}, "ready"),
        ("v1", "PersistentVolumeClaim", {"phase": "Pending"}, "waiting"),
        ("v1", "ConfigMap", {}, "ready"),
        ("a.example/v1", "Thing", {}, "waiting"),
        ("a.example/v1", "Thing", condition("Ready"), "ready"),
        ("a.example/v1", "Thing", condition("Ready", observedGeneration=1), "waiting"),
        ("a.example/v1", "Thing", condition("Stalled"), "failed"),
    ],
)
def test_other_controllers_objects_are_understood(api_version, kind, status, outlook):
    body = {"apiVersion": api_version, "kind": kind, "metadata": {"generation": 2}}
    body |= {"spec": {"replicas": 2}, "status": {"observedGeneration": 2} | status}
    assert readiness(body).outlook == outlook
