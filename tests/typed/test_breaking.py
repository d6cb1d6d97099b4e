"""`trimtab check`, `trimtab crd` and `--install-crds`."""

import pytest
import yaml
from support.commands import trimtab
from support.lab import GROUP, OPEN, crd, fields, unique_kind

from trimtab.kube.breaking_changes import breaking_changes

INT, TEXT = {"type": "integer"}, {"type": "string"}
EITHER = {"x-kubernetes-int-or-string": True}


def changes(old, new):
    return breaking_changes(crd("A", spec=fields(x=old)), crd("A", spec=fields(x=new)))


@pytest.mark.parametrize(
    ("wide", "narrow", "expected"),
    [
        (EITHER, INT, "spec.x changes from int-or-string to integer"),
        ({"type": "number"}, INT, "spec.x changes from number to integer"),
        (fields(a=INT, b=INT), fields(a=INT), "spec.x.b is removed"),
        (OPEN, fields(), "spec.x no longer keeps fields other than those it lists"),
        (fields(a=INT), fields(a=INT) | {"required": ["a"]}, "spec.x.a is newly required"),
        (INT | {"maximum": 9}, INT | {"maximum": 5}, "spec.x has a tighter maximum: 5, was 9"),
        (INT, INT | {"minimum": 0}, "spec.x has a tighter minimum: 0, was none"),
        (TEXT, TEXT | {"maxLength": 3}, "spec.x has a tighter maxLength"),
        (TEXT | {"enum": ["a", "b"]}, TEXT | {"enum": ["a"]}, 'spec.x no longer allows "b"'),
        (TEXT, TEXT | {"pattern": "^a"}, "spec.x has a new pattern"),
        (TEXT | {"nullable": True}, TEXT, "spec.x may no longer be null"),
        (
            {"type": "array", "items": fields(a=INT)},
            {"type": "array", "items": fields()},
            "spec.x[].a is removed",
        ),
        (
            {"type": "object", "additionalProperties": EITHER},
            {"type": "object", "additionalProperties": TEXT},
            "spec.x.* changes",
        ),
    ],
)
def test_narrowing_breaks_and_widening_does_not(wide, narrow, expected):
    [found] = changes(wide, narrow)
    assert found.startswith(f"v1: {expected}")
    assert changes(narrow, wide) == changes(wide, wide) == []


def test_scope_and_stored_versions_count_but_a_default_excuses_a_new_field():
    assert changes(fields(), fields(a=INT | {"default": 1}) | {"required": ["a"]}) == []
    [found] = breaking_changes(crd("A"), crd("A", scope="Cluster"))
    assert found == "the scope changes from Namespaced to Cluster"
    both, only_v2 = crd("A", versions=("v2", "v1")), crd("A", versions=("v2",))
    assert breaking_changes(both | {"status": {"storedVersions": ["v2"]}}, only_v2) == []
    [found] = breaking_changes(both | {"status": {"storedVersions": ["v1", "v2"]}}, only_v2)
    assert found.startswith("v1 is dropped, but objects may still be stored in it")


def program(kind, field):
    return f"""
        from pydantic import Field
        print("noise")
        class Spec(trimtab.Model):
            {field}
        class {kind}(trimtab.CustomResource, group="{GROUP}", version="v1"):
            spec: Spec
        @on.create({kind})
        def created(): pass
    """


def test_a_breaking_change_is_named_by_check_and_installed_only_by_force(lab, tmp_path):
    kind, env = unique_kind(), lab.environment()
    old, new = (
        program(kind, "size: int = 1; on: str = 'no'"),
        program(kind, "size: int = Field(1, le=5)"),
    )
    assert "new, so nothing can break" in trimtab("check", lab.source(old), env=env)[1]
    lab.run(old, "--install-crds")
    writes = len(lab.relay.writes())
    lab.restart().stop()
    assert len(lab.relay.writes()) == writes

    printed = tmp_path / "crd.yaml"
    printed.write_text(trimtab("crd", lab.source(old), env=env)[1].replace("noise\n", ""))
    lab.cluster.kubectl("apply", "--server-side", "-f", printed)
    assert trimtab("check", lab.source(old), env=env)[0] == 0
    for where in ((), ("--against", printed)):
        code, output = trimtab("check", lab.source(new), *where, env=env)
        assert code == 1
        assert "spec.size has a tighter maximum: 5" in output
        assert "spec.on is removed" in output

    code, output = trimtab("run", lab.source(new), "--install-crds", env=env)
    assert code == 1
    assert "spec.on is removed" in output
    assert "--force" in output
    assert lab.cluster.get(yaml.safe_load(printed.read_text()))["metadata"]["generation"] == 1


def test_force_installs_it(lab):
    kind = unique_kind()
    lab.run(program(kind, "size: int = 1"), "--install-crds").stop()
    lab.run(program(kind, "name: str = 'a'"), "--install-crds", "--force")
    code = program(kind, "name: str = 'a'")
    assert trimtab("check", lab.source(code), env=lab.environment())[0] == 0
    renamed = lab.source(code.replace('version="v1"', 'version="v1", plural="others"'))
    assert "the plural changes" in trimtab("check", renamed, env=lab.environment())[1]


def test_a_rule_that_the_server_refuses_is_shown_with_its_field(lab):
    field = "size: __import__('typing').Annotated[int, trimtab.Rule('self.big')] = 1"
    source = lab.source(program(unique_kind(), field))
    code, output = trimtab("run", source, "--install-crds", env=lab.environment())
    assert code == 1
    assert "spec.size" in output


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "There is no CRD"),
        (yaml.safe_dump(crd("A", spec=fields(size=INT | {"minimum": "1"}))), "well-formed"),
        ("apiVersion: a/v1\nkind: CustomResourceDefinition\nmetadata: {name: a}\n", "well-formed"),
    ],
)
def test_a_file_that_holds_no_crd_is_never_a_pass(lab, tmp_path, text, expected):
    (tmp_path / "old.yaml").write_text(text)
    source = lab.source(program("A", "size: int"))
    code, output = trimtab(
        "check", source, "--against", tmp_path / "old.yaml", env=lab.environment()
    )
    assert code == 1
    assert expected in output


def test_only_what_old_objects_could_hold_counts():
    assert changes(INT, EITHER | {"pattern": "^1"}) == []
    assert changes(TEXT | {"enum": ["a"]}, TEXT | {"pattern": "^a", "maxLength": 1}) == []
    rule = {"x-kubernetes-validations": [{"rule": "has(self.a) == has(oldSelf.a)"}]}
    assert changes(fields(), fields(a=INT) | rule) == []
    assert changes(fields(a=INT), fields(a=INT) | rule) != []
    assert changes(OPEN, OPEN | fields(a=INT)) == ["v1: spec.x.a changes from any type to integer"]
