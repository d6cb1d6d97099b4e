"""The generator alone: any CRD comes back from its models, and none of its text becomes code."""

import ast
import contextlib
import copy
import re
from pathlib import Path

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.imports import loaded, meaning, own_crds
from support.lab import crd, fields, manifest

import trimtab
from trimtab.codegen.crd_reading import MAX_LEVELS, MalformedError
from trimtab.codegen.imported import imported_module
from trimtab.errors import DeclarationError, ModelError
from trimtab.kube.schemas import INT_OR_STRING, LIST_KEYS, LIST_TYPE, PRESERVE, RULES

FLEET = yaml.safe_load(Path(__file__).with_name("fleet.yaml").read_text())
PIECES = ['"""', "'''", '"', "'", "\\", "\n", "\r", "\0", "\u2028", "\u202e", "{", ")", "#", " "]
TEXTS = st.lists(
    st.sampled_from([*PIECES, "exit()", "\nimport os\n", "\\N{", "é"]) | st.text(max_size=2),
    max_size=5,
).map("".join)
NAMES = TEXTS | st.sampled_from(
    "class None self str list datetime trimtab schema copy model_config register mro Field Shape "  # noqa: SIM905
    "a-b aB a_b a_b_ AB _a __init__ 1st $ref größe 名前 ﬁ fi metadata kind properties default".split()
)
RULE = st.fixed_dictionaries(
    {"rule": TEXTS.map("self == {!r}".format)},
    optional={
        "message": TEXTS,
        "messageExpression": TEXTS,
        "fieldPath": TEXTS,
        "reason": st.just("FieldValueForbidden"),
        "optionalOldSelf": st.just(True),
    },
)


def some(draw, **choices):
    return {key: draw(it) for key, it in choices.items() if draw(st.integers(0, 2)) == 2}


@st.composite
def schemas(draw, levels=3):
    """A schema, and a value that fits it."""
    kinds = ["string", "integer", "number", "boolean", "time", "either", "any", "free"]
    kind = draw(st.sampled_from(["object", "object", "array", "map"] * 2 * (levels > 0) + kinds))
    schema, yes = {"type": kind}, st.just(True)
    if kind == "string":
        value = draw(TEXTS)
        schema |= some(draw, pattern=TEXTS, format=TEXTS, enum=st.just([value, value + "2"]))
        schema |= some(draw, minLength=st.just(len(value)), maxLength=st.just(len(value) + 1))
    elif kind in ("integer", "number"):
        value = draw(st.integers(-9, 9))
        gaps = st.sampled_from([1, 0.5, 2**31 - value, 2**31 + value, 2**63])
        schema |= some(
            draw, minimum=gaps.map(lambda it: value - it), maximum=gaps.map(lambda it: value + it)
        )
        schema |= some(draw, exclusiveMinimum=yes, exclusiveMaximum=yes, multipleOf=st.just(0.5))
        schema |= some(draw, format=st.sampled_from(["int32", "int64"]), enum=st.just([value]))
    elif kind == "boolean":
        value = draw(st.booleans())
    elif kind == "time":
        schema, value = {"type": "string", "format": "date-time"}, "2030-01-31T12:00:00Z"
    elif kind == "either":
        schema, value = {INT_OR_STRING: True}, draw(st.sampled_from([1, "1"]))
        schema |= some(
            draw, anyOf=st.just([{"type": "integer"}, {"type": "string"}]), pattern=TEXTS
        )
    elif kind in ("any", "free"):
        value = draw(st.dictionaries(NAMES, TEXTS, max_size=2))
        other = {"type": "object", "additionalProperties": True}
        schema = (
            {PRESERVE: True}
            if kind == "any"
            else draw(st.sampled_from([other, {"type": "object", PRESERVE: True}]))
        )
        schema = dict(schema)
    elif kind == "object":
        drawn = draw(st.dictionaries(NAMES, schemas(levels - 1), max_size=4))
        value = {name: it for name, (_, it) in drawn.items()}
        schema["properties"] = {name: it for name, (it, _) in drawn.items()}
        schema["required"] = [name for name in drawn if draw(st.booleans())]
        schema |= some(
            draw,
            oneOf=st.just([{"required": [*drawn]}]),
            maxProperties=st.just(9),
            **{PRESERVE: yes},
        )
    else:
        inner, item = draw(schemas(levels - 1))
        if kind == "map":
            schema, value = {"type": "object", "additionalProperties": inner}, {draw(NAMES): item}
            schema |= some(draw, minProperties=st.just(1))
        else:
            schema, value = schema | {"items": inner} | some(draw, maxItems=st.just(4)), [item]
            schema |= some(draw, **{LIST_TYPE: st.sampled_from(["set", "atomic"])})
            if inner.get("required") and draw(st.booleans()):
                schema |= {LIST_TYPE: "map", LIST_KEYS: inner["required"]}
    rules = {RULES: st.lists(RULE, min_size=1, max_size=2)}
    schema |= some(
        draw, description=TEXTS, title=TEXTS, nullable=yes, default=st.just(value), **rules
    )
    return schema, value


def is_inert(node):
    """Whether that syntax can do no more than declare models."""
    if isinstance(node, ast.Call):
        allowed = r"[A-Z]\w*(\.model_validate)?|trimtab\.[A-Z]\w+|datetime\.fromisoformat"
        return re.fullmatch(allowed, ast.unparse(node.func))
    if isinstance(node, ast.Expr):
        return isinstance(node.value, ast.Constant)
    if isinstance(node, ast.Import | ast.ImportFrom):
        module = getattr(node, "module", node.names[0].name)
        return module in ("datetime", "typing", "pydantic", "trimtab", "trimtab.k8s")
    return not isinstance(node, ast.stmt) or type(node) in (
        ast.ClassDef,
        ast.AnnAssign,
        ast.Assign,
        ast.Pass,
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


def nested(levels):
    schema, value = {"type": "string"}, "a"
    for _ in range(levels - 1):
        schema, value = fields(inner=schema), {"inner": value}
    return schema, value


@settings(max_examples=150)
@given(schemas())
@example(({PRESERVE: True, "default": {"$ref": "#/a"}}, {"$ref": "b"}))
@example((fields(**{"$ref": "string"}) | {"default": {"$ref": "a"}}, {"$ref": "b"}))
def test_any_schema_comes_back_from_models_that_read_its_values(folder, drawn):
    schema, value = drawn
    original = crd("Thing", spec=schema)
    source = imported_module([original], is_own=True).source
    assert all(map(is_inert, ast.walk(ast.parse(source))))
    with loaded(source, folder) as models:
        assert [meaning(it) for it in own_crds()] == [meaning(original)]
        assert models.Thing.from_body({"spec": value}).to_body()["spec"] == value


@given(TEXTS)
def test_no_text_becomes_code_and_a_description_keeps_its_words(text):
    def tree(text):
        field = {"type": "string", "description": f"A {text}", "enum": [text], "default": text}
        body = crd("Thing", spec=fields(a=field, b={"type": "string", "pattern": f"^{text}"}))
        body["metadata"] |= {"name": text, "annotations": {text: text}}
        column = {"name": f"A{text}", "type": "string", "jsonPath": f".metadata.{text}"}
        body["spec"]["versions"][0]["additionalPrinterColumns"] = [column]
        return ast.parse(imported_module([body], is_own=True).source)

    made = tree(text)
    assert [*map(type, ast.walk(made))] == [*map(type, ast.walk(tree("plain")))]
    spec = next(it for it in made.body if isinstance(it, ast.ClassDef))
    assert spec.body[1].value.value.split() == f"A {text}".split()


def places(value):
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(child, dict | list):
            yield from places(child)


@given(
    st.integers(0, 10**6), st.sampled_from([None, True, -1, 1.5, "", "x y", [], [1], {}, {"a": 1}])
)
@settings(max_examples=100)
def test_a_damaged_crd_is_refused_or_gives_models_that_load(folder, number, wrong):
    body = copy.deepcopy(FLEET)
    found = list(places(body["spec"]))
    holder, key = found[number % len(found)]
    holder[key] = wrong
    with contextlib.suppress(MalformedError):
        source = imported_module([body], is_own=True).source
        with loaded(source, folder):
            pass


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        (nested(MAX_LEVELS + 1)[0], "inner is nested over 32 levels deep"),
        (fields(a={"$ref": "#/b"}), r"v1.spec.a has a \$ref"),
        (fields(a={"description": "?"}), "v1.spec.a has no type"),
        (fields(a={"type": "array"}), "v1.spec.a is an array with no `items`"),
        (fields(a={"type": "integer", "default": "1"}), "the default of Thing.spec.a does not fit"),
    ],
)
def test_a_malformed_schema_is_refused_with_its_path(schema, expected):
    with pytest.raises(MalformedError, match=f"The CRD things.* can't be imported: .*{expected}"):
        imported_module([crd("Thing", spec=schema)], is_own=False)


def test_a_kind_whose_name_is_in_use_gets_another_class_name(folder):
    other = crd("Gate")
    other["spec"]["group"] = "mesh.example"
    module = imported_module([crd("Gate"), other, crd("Field"), crd("None")], is_own=True)
    assert module.kinds == ["Gate", "GateMesh", "FieldTest", "NoneTest"]
    assert len(module.warnings) == 3
    with loaded(module.source, folder):
        assert [it["spec"]["names"]["kind"] for it in own_crds()] == [
            "Gate",
            "Gate",
            "Field",
            "None",
        ]


def test_two_different_crds_of_one_kind_are_refused():
    with pytest.raises(MalformedError, match="given twice"):
        imported_module([crd("Gate"), crd("Gate", scope="Cluster")], is_own=False)


def test_a_reserved_group_gets_the_annotation_that_it_needs(folder):
    module = imported_module([FLEET | {"metadata": {"name": "fleets"}}], is_own=True)
    assert "api-approved.kubernetes.io" in module.warnings[0]
    with loaded(module.source, folder):
        assert own_crds()[0]["metadata"]["annotations"]["api-approved.kubernetes.io"].startswith(
            "unapproved"
        )


def test_a_patch_is_refused_where_no_crd_is_made():
    with pytest.raises(DeclarationError, match="crd_patch= has no effect"):

        class Gate(
            trimtab.CustomResource, group="a.b", version="v1", external=True, crd_patch={"a": 1}
        ):
            pass


def test_someone_elses_enum_may_gain_values_but_ones_own_may_not(tmp_path):
    definition = crd("Tier", spec=fields(level={"type": "string", "enum": ["gold"]}))
    body = manifest("Tier", "a", {"level": "iron"})
    with loaded(imported_module([definition], is_own=False).source, tmp_path) as module:
        assert module.Tier.from_body(body).to_body() == body
        with pytest.raises(ValueError, match="'gold'"):
            module.TierSpec(level="iron")
    with (
        loaded(imported_module([definition], is_own=True).source, tmp_path) as module,
        pytest.raises(ModelError, match="level"),
    ):
        module.Tier.from_body(body)
