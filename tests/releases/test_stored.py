"""What a release stored on objects is read whole by today's code."""

import importlib

import pytest
from releases.growth import breaks
from releases.record import recorded
from releases.stage import RELEASES, open_stage


@pytest.mark.long
@pytest.mark.parametrize("release", RELEASES, ids=lambda it: it.name)
def test_an_upgraded_operator_carries_on_and_serves_all_that_it_did(release, tmp_path):
    name = f"releases.{release.name}.scenario"
    pytest.register_assert_rewrite(name)
    with open_stage(release, tmp_path) as stage:
        stage.restore(recorded(release, "stored"))
        importlib.import_module(name).carry_on(stage)
        assert breaks(recorded(release, "served"), stage.served()) == []
