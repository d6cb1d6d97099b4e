"""`trimtab import` as it is used, and its CRDs on the real API server."""

import json
import re
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest
import yaml
from support.commands import ROOT, trimtab
from support.imports import loaded, meaning
from support.lab import crd, fields, manifest, unique_kind
from support.raw import try_creating

from trimtab.codegen.crd_reading import MAX_LEVELS
from trimtab.testing import Cluster

FLEET = Path(__file__).with_name("fleet.yaml")
SHIP = {"name": "a", "sails": 1}
TAKEN = [
    {},
    {"size": 9, "speed": 0.75, "class": "ferry", "import": True, "größe": 1, "tons": 2**31},
    {"schema": None, "cargo": None, "crews": {"night": None}, "size": None},
    {"register": "b.2", "home-port": "https://example.com", "homePort": "äöü", "home_port": 1},
    {"home_port": 1},
    {"berth": "7", "cargo": [{"a": None}], "nothing": {"pruned": 1}, "owner": "me"},
    {"berth": 7, "launched": "2031-02-03T04:05:06+01:00", "flags": ["a", "b"]},
    {"manifest": {"apiVersion": "v1", "kind": "Pod", "spec": {"a": 1}}},
    {"ships": [SHIP, {"name": "b", "engine": "steam"}], "stops": [{"day": 1}, {"day": 2}]},
]
REFUSED = [
    None,
    *({"size": it} for it in (0, 10, "3")),
    *({"speed": it} for it in (0.5, 0.8)),
    *({"register": it} for it in ("bx2", "ä.2")),
    *({"ships": it} for it in ([SHIP, SHIP], [{"name": "a"}], [SHIP | {"name": "wreck"}])),
    {"flagship": SHIP | {"engine": "steam"}},
    {"class": "yacht"},
    {"import": True, "schema": "a"},
    {"home-port": "a b:c"},
    {"homePort": "abcd"},
    {"launched": "today"},
    {"berth": 0.5},
    {"manifest": {"spec": {}}},
    {"flags": ["a", "a"]},
    {"crews": {"a": 1, "b": 2, "c": 3}},
    {"stops": [{"day": 1}, {"day": 1}]},
    {"owner": "nobody"},
]


@pytest.fixture(scope="module")
def owned(tmp_path_factory):
    file = tmp_path_factory.mktemp("owned") / "fleet.py"
    wrote = f"Wrote {file}, with FleetV1alpha1, FleetV1beta1, Fleet.\n"
    assert trimtab("import", FLEET, "--own", "-o", file) == (0, wrote)
    return file


@pytest.fixture(scope="module")
def twins(owned, control_plane):
    """The original CRD and the one made from its models, as installed in two groups."""
    code, made = trimtab("crd", owned)
    assert code == 0, made
    with Cluster(control_plane) as cluster:
        texts = (FLEET.read_text(), made.replace("imported.k8s.io", "again.k8s.io"))
        installed = [cluster.apply(yaml.safe_load(it)) for it in texts]
        yield installed
        for it in installed:
            cluster.delete(it)


def test_the_server_stores_the_same_crd_again(twins):
    original, again = twins
    assert meaning(again) | {"group": "imported.k8s.io"} == meaning(original)
    assert again["metadata"]["labels"] == {"part-of": "harbour"}


def test_both_crds_judge_alike_and_the_model_reads_all_they_take(twins, owned, cluster, tmp_path):
    def stored(group, name, spec):
        reply = try_creating(cluster, manifest("Fleet", name, spec, f"{group}.k8s.io/v1"))
        assert reply.code in (201, 422), reply.text
        return json.loads(reply.text) if reply.code == 201 else None

    for name, spec in [*(("a", it) for it in REFUSED), ("ghost", {}), ("a" * 13, {})]:
        assert stored("imported", name, spec) is stored("again", name, spec) is None, spec
    with loaded(owned.read_text(), tmp_path) as models:
        for spec in TAKEN:
            body = stored("imported", "a", spec)
            assert body["spec"] == stored("again", "a", spec)["spec"]
            assert models.Fleet.from_body(body).to_body()["spec"] == body["spec"]


def test_the_models_have_python_names_defaults_and_descriptions(owned, tmp_path):
    with loaded(owned.read_text(), tmp_path) as models:
        spec = models.FleetSpec(class_="ferry", home_port__="abc", größe=2)
        assert (spec.size, spec.flagship.name, spec.register_) == (3, "first", "a.1")
        assert spec.launched == datetime(2030, 1, 31, 12, tzinfo=UTC)
        sent = models.Fleet(spec=spec).to_body()
        assert sent["spec"] == {"class": "ferry", "homePort": "abc", "größe": 2}
        assert "status" not in sent
        assert models.Fleet.__doc__ == "Ships that sail together."
        assert models.FleetSpec.model_fields["size"].description == "How many ships."
        assert models.FleetSpec.model_fields["flags"].description == "A country."
    assert owned.read_text().count("sails: int") == 1


def test_the_output_is_formatted_and_passes_mypy(owned):
    for tool in (("ruff", "format", "--check", "--no-cache"), ("mypy", "--strict")):
        # In the project's folder, mypy finds what `make lint` has cached.
        folder = owned.parent if tool[0] == "ruff" else None
        done = subprocess.run(
            [sys.executable, "-m", *tool, owned], cwd=folder, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr


def test_a_crd_on_the_cluster_gives_external_classes_of_its_served_versions(
    twins, cluster, tmp_path
):
    config = ("--kubeconfig", cluster.control_plane.kubeconfig)
    code, source = trimtab("import", "fleets.imported.k8s.io", *config)
    assert code == 0, source
    with loaded(source, tmp_path) as models:
        assert not hasattr(models, "FleetV1alpha1")
        assert models.Fleet.__definition__.external
        fleet = models.Fleet(metadata={"name": "spring"}, spec=models.FleetSpec(tons=5))
        assert cluster.client.create(fleet).status.conditions[0].status == "Unknown"
        assert cluster.client.get(models.FleetV1beta1, "spring").spec.size == 3
    code, output = trimtab("import", "navies.imported.k8s.io", *config)
    assert (code, "neither a file nor a CRD on the cluster" in output) == (1, True)


def test_a_folder_may_hold_other_documents_and_what_is_left_out_is_named(tmp_path):
    kind = unique_kind()
    odd = crd(kind, spec=fields(a={"type": "string", "x-display": "wide"}))
    (tmp_path / "a.json").write_text(json.dumps(odd))
    (tmp_path / "kustomization.yaml").write_text("resources: [a.json]")
    code, output = trimtab("import", tmp_path, tmp_path / "a.json")
    assert code == 0
    assert (
        output.count(f"class {kind}(") == output.count("`x-display` of v1.spec.a is left out") == 1
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("kind: Service\n---\nkind: Service\n---\n[]", "Service (2), document with no kind (1)."),
        ("# Nothing.", "It holds: nothing."),
        ("a: [", "is not valid YAML"),
        (FLEET.read_text().replace("maxItems: 3", "maxItems: many"), "`maxItems` of v1.spec.ships"),
        (None, "There is no file or folder"),
    ],
    ids=["others", "empty", "broken", "malformed", "missing"],
)
def test_a_bad_source_is_explained_and_the_old_output_stays(text, expected, tmp_path):
    if text is not None:
        (tmp_path / "in.yaml").write_text(text)
    (tmp_path / "out.py").write_text("old")
    code, output = trimtab("import", "in.yaml", "-o", "out.py", cwd=tmp_path)
    assert (code, (tmp_path / "out.py").read_text()) == (1, "old")
    assert expected in output


def test_the_manual_shows_what_is_written(tmp_path):
    page = (ROOT / "docs/import.md").read_text()
    given, written = (
        re.search(f"```{it}\n(.*?)```", page, re.DOTALL)[1] for it in ("yaml", "python")
    )
    (tmp_path / "bucket.yaml").write_text(given)
    (tmp_path / "ruff.toml").write_text("line-length = 100")
    assert trimtab("import", "bucket.yaml", cwd=tmp_path) == (0, written)


def test_the_models_break_nothing_of_the_original(owned):
    assert trimtab("check", owned, "--against", FLEET) == (
        0,
        "fleets.imported.k8s.io: no breaking change\n",
    )


def test_converters_are_refused_beside_the_conversion_that_was_kept(owned, tmp_path):
    converter = "@trimtab.on.convert\ndef up(old: FleetV1beta1) -> Fleet: ..."
    (tmp_path / "main.py").write_text(f"{owned.read_text()}\n{converter}")
    code, output = trimtab("crd", tmp_path / "main.py")
    assert code == 1
    assert "remove `conversion`" in output


def test_the_deepest_schema_that_is_imported_gives_its_crd_again(tmp_path):
    schema, checks = (
        {"type": "string"},
        {"nullable": True, "x-kubernetes-validations": [{"rule": "true"}]},
    )
    for _ in range(MAX_LEVELS - 1):
        schema = fields(**{"in-here": schema}) | checks
    (tmp_path / "deep.json").write_text(json.dumps(original := crd("Deep", spec=schema)))
    assert trimtab("import", "deep.json", "--own", "-o", "deep.py", cwd=tmp_path)[0] == 0
    _, made = trimtab("crd", tmp_path / "deep.py")
    assert meaning(yaml.safe_load(made)) == meaning(original)
