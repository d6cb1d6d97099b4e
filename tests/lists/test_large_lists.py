"""Thousands of items: what is remembered of them, and what their refused results cost."""

import random
import uuid
from pathlib import Path

import pytest
from support.lab import OPEN, STATE

COUNTING = Path(__file__).with_name("operators") / "counting.py"
RESULT = {
    "type": "string",
    "x-kubernetes-validations": [{"rule": "self != 'bad'", "message": "it is bad"}],
}
RESULTS = {
    "type": "object",
    "additionalProperties": RESULT,
    "maxProperties": 1000,
    "x-kubernetes-validations": [
        {"rule": "self.all(key, self[key] != 'evil')", "message": "one is evil"}
    ],
}
STATUS = OPEN | {"properties": {"each": RESULTS}}


@pytest.fixture
def crowds(lab):
    lab.install("Crowd", status=STATUS)
    lab.run(COUNTING)
    return lab


def names(count, seed=0):
    dice = random.Random(seed)
    return [str(uuid.UUID(int=dice.getrandbits(128))) for _ in range(count)]


def settle(lab, body, phase="Complete"):
    lab.wait_idle(timeout=90)
    body = lab.cluster.get(body)
    status = body["status"]
    assert (status["observedGeneration"], status["phase"]) == (
        body["metadata"]["generation"],
        phase,
    )
    return body


def keys(notes, op):
    return sorted(it["key"] for it in notes if it["call"] == op)


def test_f34_a_list_that_fits_at_rest_fits_in_the_middle_of_a_pass(crowds):
    """Longer lists, which only just fit, are tried in `tests/controller`."""
    lab, (added, *first) = crowds, names(1501)

    def items(keys, n):
        return [{"name": it, "n": n} for it in keys]

    crowd = settle(lab, lab.create({"items": items(first, 1)}, kind="Crowd"))
    lab.open("stop-at-1600")
    lab.edit(crowd, items=items(first, 2))
    lab.wait_notes("stopped")
    before = crowd["metadata"]["annotations"][STATE]
    lab.cluster.wait_for(crowd, lambda it: it["metadata"]["annotations"][STATE] != before)
    lab.operator.kill()
    lab.close("stop-at-1600")
    gone = first[50::300]
    kept = [it for it in first if it not in gone]
    lab.edit(crowd, items=items([added, *kept], 2))
    made = len(lab.notes())
    lab.start_again()
    settle(lab, crowd)
    notes = lab.notes()[made:]
    assert (keys(notes, "add"), keys(notes, "remove")) == ([added], sorted(gone))
    assert set(keys(lab.notes(), "change")) >= set(kept)
    assert {it["old"]["n"] for it in notes if it["call"] == "change"} == {1}


def test_f35_a_list_that_is_too_large_to_remember_does_not_stall_the_loop(lab):
    """Calls are counted, since a time would vary. `benchmarks/items.py` has the times."""
    lab.install("Crowd", status=STATUS)
    lab.run(COUNTING, env={"COUNT_CALLS": "yes"})
    every = names(5000)
    crowd = settle(lab, lab.create({"items": [{"name": it} for it in every]}, kind="Crowd"))
    lab.edit(crowd, items=[{"name": it} for it in every[1:]])
    settle(lab, crowd)
    assert keys(lab.notes(), "add") == sorted(every)
    assert keys(lab.notes(), "remove") == every[:1]
    assert lab.notes("stretch")[-1]["calls"] < 100 * len(every)
    assert "can't be stored" not in lab.operator.log


def refusals(lab, name):
    return sum(it.code != 200 for it in lab.relay.answered_writes(name))


def errors(lab, name):
    return [it for it in lab.operator.log.splitlines() if "ERROR" in it and f"/{name}]" in it]


def test_f36_a_refused_result_is_found_in_a_few_writes(crowds):
    lab, every = crowds, names(300)
    # The server names the first sort of result, and leaves us to find the second.
    cases = {"bad": [200], "evil": [200], "bads": range(0, 300, 3), "evils": range(300)}
    for name, places in cases.items():
        wrong = {every[it] for it in places}
        items = [
            {"name": it, "result": name[:4].rstrip("s") if it in wrong else "ok"} for it in every
        ]
        status = settle(lab, lab.create({"items": items}, name, "Crowd"), "Failed")["status"]
        assert status.get("each", {}).keys() == set(every) - wrong
        assert ("it is bad" if name.startswith("bad") else "one is evil") in status["message"]
        assert len(lab.relay.writes(name)) <= (6 if name.startswith("bad") else 36), name
        assert len(errors(lab, name)) == 1

    # Where many are refused, halving must not cost much more than sending each alone.
    every = every[:90]
    items = [{"name": it, "result": "ok" if at % 3 else "evil"} for at, it in enumerate(every)]
    status = settle(lab, lab.create({"items": items}, "many", "Crowd"), "Failed")["status"]
    assert status["each"].keys() == set(every) - set(every[::3])
    assert len(lab.relay.writes("many")) < len(every) + 30


def test_f36_results_that_an_object_can_not_hold_are_one_clear_failure(crowds):
    lab, every = crowds, names(1000)
    many = lab.create({"items": [{"name": it, "size": 2000} for it in every]}, "many", "Crowd")
    status = settle(lab, many, "Failed")["status"]
    assert "too large" in status["message"]
    assert refusals(lab, "many") <= 6
    assert 1 <= len(errors(lab, "many")) <= 2
    lab.cluster.wait_until(lambda: "HandlerFailed" in {it["reason"] for it in lab.events(many)})

    items = [{"name": it, "size": 2_000_000 if it == every[5] else 10} for it in every[:300]]
    status = settle(lab, lab.create({"items": items}, "one", "Crowd"), "Failed")["status"]
    assert status["each"].keys() == set(every[:300]) - {every[5]}
    assert refusals(lab, "one") == 1

    # Each edit tries the rest again, until the object is full. It still says why it has failed.
    for attempt in range(3):
        lab.edit(many, attempt=attempt)
        assert "too large" in settle(lab, many, "Failed")["status"]["message"]
    lab.edit(many, items=[{"name": it, "size": 2000} for it in every[-100:]])
    assert settle(lab, many)["status"]["each"].keys() == set(every[-100:])
