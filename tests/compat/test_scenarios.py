"""Trimtab against what Kopf did. `make compat` runs Kopf itself, and records that anew."""

import json
import os

import pytest
from compat.scenarios import SCENARIOS
from compat.stage import HERE, Stage
from support.commands import ROOT

RECORDED = HERE / "recorded"


def load(name, tool):
    return json.loads((RECORDED / f"{name}.{tool}.json").read_text())


def record(lab, name, tool):
    outcomes = Stage(lab, name, SCENARIOS[name], tool).play()
    steps = ",\n".join(json.dumps(it, sort_keys=True) for it in outcomes)
    (RECORDED / f"{name}.{tool}.json").write_text(f"[\n{steps}\n]\n")


if os.environ.get("RECORD"):

    @pytest.mark.parametrize("name", SCENARIOS)
    def test_record_kopf(name, lab):
        record(lab, name, "kopf")
        assert any(it["calls"] or it["objects"] for it in load(name, "kopf"))


@pytest.mark.parametrize("name", SCENARIOS)
def test_trimtab_does_what_kopf_does(name, lab):
    scenario, expected = SCENARIOS[name], load(name, "kopf")
    if scenario.differs:
        assert f"\n- {scenario.differs}" in (ROOT / "docs/kopf.md").read_text()
        if not (RECORDED / f"{name}.trimtab.json").exists():
            record(lab, name, "trimtab")
            pytest.fail("Trimtab's own outcome is now recorded. Check it, and commit it.")
        assert expected != (expected := load(name, "trimtab"))
    stage = Stage(lab, name, scenario, "trimtab")
    assert stage.play(expected) == expected, stage.log.read_text()
