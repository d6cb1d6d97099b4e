"""Models as CRDs, on the real server."""

import datetime
import decimal
import enum
import ipaddress
import uuid
from typing import Annotated, Any, Literal

import pydantic
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from pydantic import Field
from support.lab import manifest
from support.models import model, resource

import trimtab
from trimtab import Immutable, InvalidError, ListMap, ListSet, Model, Quantity, Rule


class Colour(enum.StrEnum):
    RED = "red"
    BLUE = "blue"


class Cat(Model):
    kind: Literal["cat"]
    lives: int = 9


class Dog(Model):
    kind: Literal["dog"]
    tricks: list[dict[str, int]]


class Renamed(Model):
    new_name: int = Field(1, validation_alias=pydantic.AliasChoices("newName", "oldName"))


class Tree(Model):
    children: list["Tree"]


words = st.text(st.characters(codec="utf-8"), max_size=4)
whole = st.integers(-(2**62), 2**62)
anything = st.recursive(
    st.none() | st.booleans() | whole | words,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(words, inner, max_size=2),
    max_leaves=4,
)
trees = st.recursive(
    st.just({"children": []}),
    lambda it: st.fixed_dictionaries({"children": st.lists(it, max_size=2)}),
)
moments = st.datetimes(timezones=st.just(datetime.UTC)).map(datetime.datetime.isoformat)
one_of = st.sampled_from
# Each is a type, its valid values on the wire, and values that the server must refuse.
LEAVES = [
    (str, words, [1]),
    (bool, st.booleans(), ["yes"]),
    (int, whole, [1.5, "1"]),
    (float, st.floats(-1e9, 1e9), ["1"]),
    (Annotated[int, Field(ge=1, le=9)], st.integers(1, 9), [0, 10]),
    (Annotated[float, Field(gt=0, lt=1)], one_of([0.001, 0.5]), [0, 1]),
    (Annotated[int, Field(multiple_of=5)], one_of([0, 5, -10]), [3]),
    (Annotated[str, Field(min_length=1, max_length=2)], one_of(["é", "😀😀"]), ["", "abc"]),
    (Annotated[str, Field(pattern=r"^[a-z]+-\d$")], one_of(["a-1"]), ["A-1"]),
    (Annotated[float, Field(gt=-0.5, lt=0.5)], one_of([0, 0.25]), [1, -0.75]),
    (Annotated[str, Field(pattern=r"^\p{Script=Greek}$")], st.just("λ"), [1]),
    (enum.IntFlag("Rights", "READ WRITE"), one_of([1, 3]), ["READ"]),
    (Colour, one_of(["red", "blue"]), ["green"]),
    (Literal["only"], st.just("only"), ["other"]),
    (Literal[1, "auto"], one_of([1, "auto"]), [2]),
    (int | str, whole | words, [True, 1.5]),
    (Quantity, one_of([1, "500m", "1.5Gi", "1e3"]), ["lots", "1 Gi"]),
    (datetime.datetime, moments, ["noon"]),
    (datetime.date, st.dates().map(str), ["noon"]),
    (datetime.timedelta, one_of(["PT5S", "P400D"]), [True]),
    (uuid.UUID, st.uuids().map(str), ["id"]),
    (ipaddress.IPv4Address, st.ip_addresses(v=4).map(str), ["::1"]),
    (decimal.Decimal, one_of(["1.10", "3"]), []),
    (Any, anything, []),
    (dict[str, Any], st.dictionaries(words, anything, max_size=2), [[]]),
    (set[int], st.lists(whole, unique=True, max_size=3), [[1, 1]]),
    (Annotated[list[str], ListSet], st.lists(words, unique=True, max_size=3), [["a", "a"]]),
    (tuple[int, str], st.tuples(whole, words).map(list), [[1], [1, "a", "b"]]),
    (
        Annotated[list[Cat], ListMap("lives")],
        st.just([{"kind": "cat"}, {"kind": "cat", "lives": 1}]),
        [[{"kind": "cat"}, {"kind": "cat", "lives": 9}]],
    ),
    (
        Annotated[Cat | Dog, Field(discriminator="kind")],
        one_of([{"kind": "cat", "lives": 1}, {"kind": "dog", "tricks": [{"sit": 1}]}]),
        [{"kind": "eel"}],
    ),
    (Annotated[Tree, trimtab.Schemaless], trees, []),
    (pydantic.AnyUrl, one_of(["s3://bucket#x", "http://a/100%"]), ["example.com"]),
    (Annotated[str, Field(pattern=r"^\w\s$")], one_of(["a ", "é\u00a0"]), ["a"]),
    (Renamed, one_of([{"oldName": 2}, {"newName": 3}, {}]), [{"oldName": "a"}]),
]


def optional(inner):
    return (inner[0] | None, st.none() | inner[1], inner[2])


def listed(inner):
    return (list[inner[0]], st.lists(inner[1], max_size=2), [{}, *([it] for it in inner[2])])


def mapped(inner):
    valid = st.dictionaries(words, inner[1], max_size=2)
    return (dict[str, inner[0]], valid, [[], *({"key": it} for it in inner[2])])


def nested(inner):
    made = model(inner_value=(inner[0], ...), note=(str | None, None), count=(int, 3))
    valid = st.fixed_dictionaries({"innerValue": inner[1]}, optional={"note": words})
    return (made, valid, [{}, *({"innerValue": it} for it in inner[2])])


@st.composite
def specs(draw):
    """Every leaf, each wrapped in its own way."""
    shapes = {}
    for number, shape in enumerate(LEAVES):
        for wrap in draw(st.lists(one_of([optional, listed, mapped, nested]), max_size=3)):
            shape = wrap(shape)
        shapes[f"f{number}"] = shape
    valid = st.fixed_dictionaries({name: it[1] for name, it in shapes.items()})
    return shapes, draw(st.lists(valid, min_size=4, max_size=4))


def test_generated_models_take_what_is_valid_and_refuse_the_rest(cluster):
    cases = []

    @settings(max_examples=6, phases=[Phase.generate])
    @given(specs())
    def install(case):
        made = resource(model(**{name: (it[0], ...) for name, it in case[0].items()}))
        cluster.apply(made.crd())
        cases.append((made, *case))

    install()
    assert len(cases) == 6
    for made, shapes, values in cases:
        for number, spec in enumerate(values):
            sent = made.from_body(manifest(made.__name__, f"valid-{number}", spec))
            assert cluster.client.create(sent).spec == sent.spec
        for name, shape in shapes.items():
            for bad in shape[2]:
                with pytest.raises(InvalidError, match=rf"spec\.{name}\b"):
                    cluster.client.create(manifest(made.__name__, "bad", values[0] | {name: bad}))


def test_defaults_rules_columns_and_scale_work_with_kubectl(cluster):
    class Backup(Model):
        keep_days: int = 7

    class Spec(Model, rules=[Rule("self.replicas <= self.most", "too many")]):
        replicas: int = Field(1, description="Servers to run.")
        most: Annotated[int, Rule("self >= oldSelf", message="can only grow")] = 5
        zone: Annotated[str | None, Immutable] = None
        backup: Backup = Field(default_factory=Backup)

    class Status(trimtab.StandardStatus):
        replicas: int = 0

    made = resource(Spec, Status, scale=True, columns={"Size": "spec.replicas"})
    cluster.apply(made.crd())
    kind = made.__name__.lower()
    body = cluster.client.create(manifest(made.__name__, "a"))
    assert body["spec"] == {"replicas": 1, "most": 5, "backup": {"keepDays": 7}}
    cluster.kubectl("scale", f"{kind}/a", "--replicas=3")
    titles, row = map(str.split, cluster.kubectl("get", kind).splitlines())
    assert titles == ["NAME", "READY", "PHASE", "VERSION", "SIZE", "AGE"]
    assert row[:4] == ["a", "false", "Pending", "3"]
    for edit, why in (
        ({"replicas": 6}, "too many"),
        ({"most": 4}, "only grow"),
        ({"zone": "b"}, "immutable"),
    ):
        with pytest.raises(InvalidError, match=why):
            cluster.patch(body, {"spec": edit})
    schema = made.crd()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    assert (
        schema["properties"]["spec"]["properties"]["replicas"]["description"] == "Servers to run."
    )


@pytest.mark.parametrize(
    ("annotation", "expected"),
    [
        (Tree, r"spec\.field\.children\[\] contains Tree inside itself.*Schemaless"),
        (type, r"spec\.field has a type .* that JSON can't hold"),
        (Annotated[list[Cat], ListMap("name")], r"spec\.field has no field 'name'.*kind, lives"),
        (Annotated[list[str], ListMap("name")], r"spec\.field is a ListMap.*use ListSet"),
        (Annotated[list[Cat], ListSet], r"spec\.field is a ListSet.*use ListMap"),
        (Annotated[int, ListSet], r"spec\.field is not a list"),
        (list[model(id=(Annotated[int, Immutable], ...))], r"spec\.field\[\]\.id .*ListMap"),
        (pydantic.json_schema.SkipJsonSchema[int], r"spec\.field .*would drop"),
        (model(at=(datetime.datetime, datetime.datetime(2020, 1, 1))), r"spec\.field\.at .*zone"),
        (Annotated[Any, Rule("true")], r"spec\.field has no one type"),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_what_a_crd_cannot_express_fails_with_the_path_and_a_way_out(annotation, expected):
    with pytest.raises(trimtab.TrimtabError, match=expected):
        resource(model(field=(annotation, ...))).crd()


@pytest.mark.parametrize(
    ("keywords", "expected"),
    [
        ({"short_name": ["a"]}, "did you mean short_names="),
        ({"scope": "global"}, "'Namespaced' or 'Cluster'"),
        ({"plural": "Dbs"}, "plural"),
        ({"scale": True}, "spec.replicas, which the model lacks"),
        ({"columns": {"Lives": "spec.lifes"}}, "spec.lifes, which the model lacks"),
        ({"storage": False}, "needs storage=True"),
    ],
)
def test_a_wrong_class_keyword_is_explained(keywords, expected):
    with pytest.raises(trimtab.TrimtabError, match=expected):
        resource(Cat, **keywords).crd()


def test_a_typo_in_code_is_refused_though_unknown_fields_from_the_server_are_kept():
    made = resource(Cat)
    body = manifest(made.__name__, "a", {"kind": "cat", "lives": 2, "newer": {"a": None}})
    assert made.from_body(body).to_body() == body
    with pytest.raises(TypeError, match="Did you mean lives"):
        Cat(kind="cat", livs=1)
    with pytest.raises(AttributeError, match="Did you mean lives"):
        Cat(kind="cat").livs = 1


@pytest.mark.parametrize(
    ("text", "number"),
    [("500m", "0.5"), ("1Ki", "1024"), ("1e3", "1000"), (2, "2"), ("1.5G", "1.5e9")],
)
def test_quantities_are_parsed_exactly(text, number):
    assert trimtab.parse_quantity(text) == decimal.Decimal(number)


def test_defaults_that_json_would_garble_are_left_to_the_model():
    made = resource(
        model(key=(pydantic.SecretStr, pydantic.SecretStr("k")), most=(float, float("inf")))
    )
    spec = made.crd()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    assert [it.get("default") for it in spec["properties"].values()] == [None, None]
