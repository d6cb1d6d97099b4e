"""Random mixes of handlers, endings and refused writes. `ROUNDS=` and `SEED=` make other runs.

`tests/controller/test_ready_at_random.py` tries many more mixes, with no server and no threads.
"""

import asyncio
import os
import random
from pathlib import Path

import pytest
from support.history import History
from support.lab import GROUP, OPEN, fields
from support.mixtures import HANDLERS, random_spec, what_is_missing
from support.relay import LOSE_REPLY, refusal

SEED = int(os.environ.get("SEED") or 1)
ROUNDS = int(os.environ.get("ROUNDS") or 3)
OBJECTS = 3
NUMBERS = {"type": "object", "additionalProperties": {"type": "integer"}}
STATUS = OPEN | fields(**dict.fromkeys(HANDLERS, "integer") | {"items": NUMBERS})


def unreliable(dice):
    async def rule(seen):
        if seen.method != "PATCH":
            return None
        fault = dice.choices(["none", "slow", "500", "lost"], [80, 10, 7, 3])[0]
        await asyncio.sleep(0.1 if fault == "slow" else 0)
        return {"500": refusal(500), "lost": LOSE_REPLY}.get(fault)

    return rule


@pytest.mark.timeout(200 + 20 * ROUNDS)
def test_no_version_is_ready_ahead_of_its_generations_results(lab):
    print(f"\nSEED={SEED}")
    dice, specs = random.Random(SEED), {}
    lab.install("Mixture", status=STATUS)
    lab.run(Path(__file__).with_name("operators") / "mixed.py")
    lab.relay.rule = unreliable(random.Random(SEED))

    def wait(body, *phases):
        def holds(it):
            status = it["status"]
            return status["observedGeneration"] == it["spec"]["n"] and status["phase"] in phases

        lab.cluster.wait_for(body, holds, timeout=60)

    with History(lab.cluster, f"mixtures.{GROUP}") as history:
        bodies = {}
        for n in range(1, ROUNDS + 1):
            for name in (f"m{it}" for it in range(OBJECTS)):
                spec = specs[name, n] = random_spec(dice, n, may_fail=n < ROUNDS)
                if name in bodies:
                    lab.edit(bodies[name], **spec)
                else:
                    bodies[name] = lab.create(spec, name, "Mixture")
            # The others are edited again in the middle of their work.
            for body in bodies.values():
                if n == ROUNDS:
                    wait(body, "Reconciling")
                elif dice.random() < 0.6:
                    wait(body, "Reconciling", "Failed")
        versions = [it for body in bodies.values() for it in history.of(body)]
    ready = [it for it in versions if it.get("status", {}).get("ready")]
    for version in ready:
        spec = specs[version["metadata"]["name"], version["status"]["observedGeneration"]]
        assert what_is_missing(version, spec) == [], version
    assert {it["metadata"]["name"] for it in ready} == bodies.keys()
    assert "Traceback" not in lab.operator.log
