"""The CRD accepts what the model accepts: each value is tried on both."""

import collections
import dataclasses
import datetime
import enum
import fractions
import ipaddress
import re
import uuid
from typing import Annotated, Any, Literal, NamedTuple

import pydantic
import pytest
from pydantic import AliasChoices, AliasPath, Field, StringConstraints
from support.commands import trimtab as command
from support.lab import GROUP, manifest, unique_kind
from support.models import model, resource, schema_of_spec, text
from typing_extensions import TypedDict

import trimtab
import trimtab.testing
from trimtab import Immutable, InvalidError, ListMap, ListSet, Model, Rule

ID = "12345678-1234-4234-8234-123456789abc"
RENAMED = AliasChoices("newName", "oldName")


class Level(enum.Enum):
    LOW = "low"

    @classmethod
    def _missing_(cls, value):
        return cls.LOW if value == "LOW" else None


class Cat(Model):
    kind: Literal["cat"] = "cat"


class Dog(Model):
    kind: Literal["dog"] = "dog"
    coat: Literal["long", "short"] | None = None


class Login(Model):
    user_name: str
    password: pydantic.SecretStr


class Counted(Model):
    model_config = pydantic.ConfigDict(extra="ignore")

    values: pydantic.Json[list[int]]

    @pydantic.computed_field
    @property
    def count(self) -> int:
        return len(self.values)


class Pair(NamedTuple):
    left: int
    right: str = "x"


class Options(TypedDict, total=False):
    newName: Annotated[int, Field(validation_alias=RENAMED)]


@dataclasses.dataclass
class Record:
    newName: Annotated[int, Field(validation_alias=RENAMED)] = 1


def configured(annotation, **config):
    namespace = {"__annotations__": {"a": annotation}, "model_config": config}
    return type(Model)(unique_kind(), (Model,), namespace)


def keyed(item, **bounds):
    """A list in whose items one field is immutable."""
    items = model(name=(str, ...), id=(Annotated[item, Immutable], ...))
    return Annotated[list[items], ListMap("name"), Field(**bounds)]


# Each is a type, values that its model takes, and values that both it and the server refuse.
CASES = [
    (pydantic.AnyUrl, ["s3://bucket#x", "http://a/100%", " http://a "], ["example.com"]),
    (pydantic.HttpUrl, ["http://a#x", "http://ü.example/é"], ["a b"]),
    (pydantic.PostgresDsn, ["postgres://a:b@one,two/db"], [1]),
    (ipaddress.IPv6Address, ["fe80::1%eth0", "::ffff:1.2.3.4"], ["1.2.3.4", "::g"]),
    (ipaddress.IPv4Network, ["1.2.3.4", "10.0.0.0/255.0.0.0"], ["10.0.0.0/33", "bad"]),
    (ipaddress.IPv6Network, ["::1", "fe80::%eth0/64"], ["::/129"]),
    (pydantic.IPvAnyInterface, ["fe80::1%eth0/64"], [[]]),
    (uuid.UUID, [f"{{{ID}}}", f"urn:uuid:{ID}", ID.replace("-", "")], ["id"]),
    (pydantic.UUID4, [f"{{{ID}}}"], [ID.replace("-4", "-1")]),
    (datetime.datetime, ["2020-01-01t00:00:00.123456789z"], ["noon"]),
    (datetime.time, ["10:00"], [[]]),
    (pydantic.ByteSize, ["1 KiB", 5, "1\u00a0kB"], ["lots"]),
    (pydantic.Json, ['{"a": [null]}', '"text"', "1"], [{}]),
    (list[pydantic.Json[int]], [["1"]], [[1]]),
    (pydantic.Json[Login], ['{"userName": "a", "password": "b"}'], [{}]),
    (Counted, [{"values": "[1]"}], []),
    (pydantic.Secret[int], [1234], ["a"]),
    (fractions.Fraction, ["1/3"], []),
    (Annotated[bytes, Field(min_length=2, max_length=2)], ["é"], ["abc"]),
    (Annotated[pydantic.SecretBytes, Field(min_length=2)], ["é"], [1]),
    (Annotated[pydantic.Base64Bytes, Field(max_length=3)], ["YWJj"], [1]),
    (Annotated[pydantic.Base64UrlStr, Field(max_length=3)], ["YWJj"], [1]),
    (
        configured(
            Annotated[bytes, Field(max_length=1)], val_json_bytes="hex", ser_json_bytes="hex"
        ),
        [{"a": "ff"}],
        [{"a": 1}],
    ),
    (
        Annotated[str, StringConstraints(strip_whitespace=True, max_length=2, pattern="^a+$")],
        [" aa\n"],
        ["b"],
    ),
    (configured(text("^a$"), str_strip_whitespace=True), [{"a": " a"}], [{"a": "b"}]),
    (configured(text("^a$"), regex_engine="python-re"), [{"a": "a\n"}], [{"a": "b"}]),
    (text(r"^\s$"), ["\u00a0", "\v", " "], ["a"]),
    (text(r"^\w+-\d$"), ["é-٣"], ["a b", "a-1\n"]),
    (Annotated[int, Field(ge=0)] | text(r"^\d+%$"), [1, "٣%"], [-1, "a%"]),
    # F57, and other patterns that Go refuses or reads in another way.
    (text("^a{2}{2}$"), ["aaaa"], []),
    *(
        (text(it), ["a"], [])
        for it in (
            *("a**", "a{1, 2}", "a{01}", r"\<a\>", r"\b{start}a", "(?P<a.b>a)", "(?i-u)a"),
            *("(?imx) a", "[[:a:]]", "[]-!a]", "(a{0,40}){0,40}"),
        )
    ),
    (Level, ["LOW"], [1]),
    (list[Level | None], [["LOW", None]], [[1]]),
    (keyed(Level), [[{"name": "a", "id": "low"}]], [[{"name": "a", "id": "high"}]]),
    (enum.Enum("Limit", {"NONE": float("inf"), "SOME": 2.5}), [2.5], [1]),
    (Literal[True, "a"] | None, [True, "a", None], ["b"]),
    (Annotated[float, Field(multiple_of=5)], [1e22, 5], ["a"]),
    (Annotated[int, Field(multiple_of=2**62 + 1)], [2**62 + 1], ["a"]),
    (Annotated[int, Field(ge=-(2**63), le=2**63 - 1)], [2**63 - 1, -(2**63)], ["a"]),
    (Annotated[list[int], Field(max_length=2**63)], [[1]], [["a"]]),
    (Pair, [[1], [1, "a"]], [[]]),
    (collections.Counter[str], [{"a": 1}], [{"a": "b"}]),
    (frozenset[tuple[int, int]], [[[1, 2]]], [[[1]]]),
    (pydantic.RootModel[int | None], [None, 1], ["a"]),
    # Other names.
    (
        model(new_name=(int, Field(1, validation_alias=RENAMED))),
        [{"oldName": 5}, {"newName": 5}, {"newName": 5, "oldName": 6}, {}],
        [{"oldName": "a"}],
    ),
    (model(new_name=(int, Field(validation_alias=RENAMED))), [{"oldName": 5}], []),
    (
        model(new_name=(int, Field(validation_alias=AliasChoices("oldName", "newName")))),
        [{"oldName": 5}, {"newName": 5}],
        [],
    ),
    (
        model(size=(int, Field(1, validation_alias=AliasChoices("size", AliasPath("a", "b", 0))))),
        [{"a": {"b": [5]}}],
        [],
    ),
    (Options, [{"oldName": 5}], []),
    (Record, [{"oldName": 5}], []),
    # Defaults.
    (model(a=(list[Dog], [Dog()])), [{}], []),
    (model(a=(list[pydantic.SecretStr], [pydantic.SecretStr("key")])), [{}], []),
    (
        model(a=(Annotated[Cat | Dog, Field(discriminator="kind")], Field(default_factory=Dog))),
        [{}],
        [],
    ),
    # Rules that the server just takes.
    (keyed(str, max_length=31), [[{"name": "a", "id": "b"}]], []),
    (keyed(Annotated[str, Field(max_length=17)]), [[{"name": "a", "id": "b"}]], []),
    (keyed(Annotated[str, StringConstraints(strip_whitespace=True, max_length=9)]), [[]], []),
    (Annotated[list[dict[str, Any]], Immutable], [[{"a": None}]], []),
]


def test_f58_what_a_model_takes_is_kept_and_ordinary_mistakes_are_still_refused(cluster, caplog):
    made = resource(model(**{f"f{n}": (it[0] | None, None) for n, it in enumerate(CASES)}))
    cluster.apply(made.crd())
    assert not caplog.records
    failures = []
    for number, (_, valid, invalid) in enumerate(CASES):
        name = f"f{number}"
        for place, value in enumerate(valid):
            body = manifest(made.__name__, f"{name}-{place}", {name: value})
            read = made.from_body(body)
            written = read.to_body() | {"metadata": {"name": f"{name}-{place}-written"}}
            for sent in (body, written):
                try:
                    stored = made.from_body(cluster.client.create(sent))
                except trimtab.TrimtabError as error:
                    failures.append((sent["spec"], str(error)))
                else:
                    if getattr(stored.spec, name) != getattr(read.spec, name):
                        failures.append((sent["spec"], stored.to_body()["spec"]))
        for value in invalid:
            body = manifest(made.__name__, "invalid", {name: value})
            with pytest.raises(trimtab.ModelError):
                made.from_body(body)
            with pytest.raises(InvalidError, match=rf"spec\.{name}\b"):
                cluster.client.create(body)
    assert failures == []


def test_f58_a_json_field_is_written_as_a_text_whatever_form_its_default_has():
    json = pydantic.Json[dict]
    spec = model(raw=(json, "{}"), parsed=(json, Field(default_factory=dict)), none=(json, None))
    made = resource(model(defaults=(spec, ...), counted=(Counted, ...)))
    obj = made(spec={"defaults": {}, "counted": {"values": "[1, 2]"}})
    assert obj.to_body()["spec"] == {
        "defaults": {"raw": "{}", "parsed": "{}"},
        "counted": {"values": "[1,2]", "count": 2},
    }


def test_f58_a_converter_gets_a_required_field_under_its_other_name():
    names = {"group": GROUP, "kind": unique_kind()}
    before, after = model(new_name=(int, Field(validation_alias=RENAMED))), model(size=(int, ...))

    class V1(trimtab.CustomResource, **names, version="v1", storage=True):
        __annotations__ = {"spec": before}

    class V2(trimtab.CustomResource, **names, version="v2"):
        __annotations__ = {"spec": after}

    def up(old: V1) -> V2:
        return V2(spec=after(size=old.spec.new_name))

    def down(new: V2) -> V1:
        return V1(spec=before(new_name=new.spec.size))

    applied = {"managedFields": [{"operation": "Apply", "apiVersion": f"{GROUP}/v1"}]}
    body = manifest(names["kind"], "a", {"oldName": 5}, **applied)
    assert trimtab.conversion.Converter(up, down).convert(body, "v2")["spec"] == {"size": 5}


# pydantic does not check a default.
UNFIT_DEFAULTS = [
    (Annotated[int, Field(gt=0)], 0),
    (Annotated[int, Field(multiple_of=2)], 1),
    (text("^a"), ""),
    (Annotated[list[int], Field(min_length=1)], []),
    (Annotated[list[int], ListSet], [1, 1]),
    (Literal["a"], "b"),
    (int, "3"),
    (int, True),
    (int, 2**70),
    (datetime.timedelta, 5),
    (datetime.date, "20200101"),
    (list[datetime.datetime], [datetime.datetime(2020, 1, 1)]),
    (uuid.UUID, ""),
    (ipaddress.IPv4Address, "localhost"),
    (pydantic.AnyUrl, "example.com"),
    (pydantic.Json[dict], {}),
    (dict[str, int], {"a": None}),
    (Cat, {"lives": 9}),
    (model(name=(str, ...)), {}),
]
FIT_DEFAULTS = [
    (Annotated[float, Field(ge=0, lt=1)], 0),
    (text(r"^\w$"), "é"),
    (trimtab.Quantity, "10Gi"),
    (datetime.datetime, datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC)),
    (pydantic.UUID4, uuid.UUID(ID)),
    (ipaddress.IPv6Network, ipaddress.IPv6Network("::/64")),
    (pydantic.AnyUrl, "s3://bucket#x"),
    (list[Literal["a"] | None], ["a", None]),
    (Any, {"a": [None]}),
]


def test_f57_a_crd_installs_whatever_its_defaults_and_its_rules_layout(cluster, caplog):
    unfit = {f"unfit{n}": it for n, it in enumerate(UNFIT_DEFAULTS)}
    fit = {f"fit{n}": it for n, it in enumerate(FIT_DEFAULTS)}
    rules = (Rule("self > 0 &&\n  self < 9"), Rule("self != 5", "not\nfive"), Rule("true", " "))
    spec = model(**unfit, **fit, size=(Annotated[int, *rules], 1))
    made = resource(spec, deprecated="Use v2.\n" * 40)
    cluster.apply(made.crd())
    assert re.findall(r"spec\.(\w+) has a default that is not valid", caplog.text) == [*unfit]
    body = cluster.client.create(manifest(made.__name__, "a"))
    assert body["spec"].keys() == {*fit, "size"}
    assert made.from_body(body).spec.unfit0 == 0
    for size, why in ((9, "self > 0 && self < 9"), (5, "not five")):
        with pytest.raises(InvalidError, match=why):
            cluster.patch(body, {"spec": {"size": size}})


def test_a_default_with_a_secret_in_it_or_of_another_model_stays_out_of_the_crd():
    login = model(password=(pydantic.SecretStr, pydantic.SecretStr("hunter2")))
    base = model(size=(int, 1))
    larger = pydantic.create_model("Larger", __base__=base, size=(int, 2))
    made = resource(
        model(
            login=(login, login()),
            pin=(pydantic.Secret[int], pydantic.Secret(1234)),
            disk=(base, Field(default_factory=larger)),
        )
    )
    assert [it.get("default") for it in schema_of_spec(made)["properties"].values()] == [None] * 3


UNTYPED = "has items of no one type"
COSTLY = r"is Immutable, but so long .* Field\(max_length=...\)"


@pytest.mark.parametrize(
    ("annotation", "expected"),
    [
        (Annotated[list[Any], Immutable], UNTYPED),
        (Annotated[dict[str, list[Any]] | None, Immutable], UNTYPED),
        (Annotated[tuple[int, bool], Rule("size(self) == 2")], UNTYPED),
        (keyed(str, max_length=32), COSTLY),
        (keyed(Annotated[str, Field(max_length=18)]), COSTLY),
        (keyed(list[str]), COSTLY),
        (dict[str, Annotated[trimtab.Quantity, Immutable]], COSTLY),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_f57_a_rule_that_the_server_would_refuse_is_an_error_with_a_way_out(annotation, expected):
    with pytest.raises(trimtab.DeclarationError, match=rf"spec\.field\S* {expected}"):
        resource(model(field=(annotation, ...))).crd()


def renamed(annotation=int):
    return {"new_name": (annotation, Field(1, validation_alias=RENAMED))}


@pytest.mark.parametrize(
    ("spec", "keywords"),
    [
        (model(**renamed(Annotated[int, Immutable])), {}),
        (model(**renamed()), {"rules": [Rule("self.spec.newName < 9")]}),
        (model(items=(Annotated[list[model(**renamed())], ListMap("new_name")], [])), {}),
        (model(**renamed()), {"scale": trimtab.Scale("spec.newName")}),
    ],
    ids=["immutable", "rule", "list key", "scale"],
)
def test_f58_a_field_that_the_server_needs_keeps_one_name_with_a_warning(spec, keywords, caplog):
    crd = resource(spec, model(replicas=(int, 0)), **keywords).crd()
    assert "newName can't be given as oldName" in caplog.text
    assert "oldName" not in str(crd)
    assert "'newName': {'type': 'integer'" in str(crd) and "'default': 1" in str(crd)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (
            {"a": (list[Annotated[int, pydantic.PlainSerializer(str, str)]], ...)},
            "spec.a[] is written as string, which the server would refuse",
        ),
        (
            {"cat": (Cat, ...), "lives": (int, Field(9, validation_alias=AliasPath("cat", "age")))},
            "spec.lives can't be given as cat.age, which the server would drop",
        ),
    ],
)
def test_f58_what_a_crd_cannot_say_gets_a_warning(fields, expected, caplog):
    resource(model(**fields)).crd()
    assert expected in caplog.text


def test_an_object_that_does_not_fit_is_still_read_by_its_other_names(lab):
    lab.run(
        f"""
        from pydantic import AliasChoices, Field
        class Spec(trimtab.Model):
            new_name: int = Field(1, validation_alias=AliasChoices("newName", "oldName"))
            size: int = 1
        class Widget(trimtab.CustomResource, group="{GROUP}", version="v1", external=True):
            spec: Spec
        @on.delete(Widget)
        def deleted(obj): note("deleted", new_name=obj.spec.new_name)
        """
    )
    body = lab.create({"oldName": 5})
    lab.cluster.wait_for(body, lambda it: it["metadata"]["finalizers"])
    lab.edit(body, size="large")
    lab.cluster.delete(body)
    assert lab.wait_notes("deleted")[0]["new_name"] == 5


def test_a_model_whose_crd_is_written_by_hand_runs_though_ours_would_be_refused(lab):
    lab.install(kind := unique_kind(), versions=("v1", "v2"))
    lab.run(f"""
        from typing import Annotated, Any
        class Spec(trimtab.Model):
            values: Annotated[list[Any], trimtab.Immutable] = []
        names = dict(group="{GROUP}", kind="{kind}")
        class V1(trimtab.CustomResource, **names, version="v1", storage=True):
            spec: Spec
        class V2(trimtab.CustomResource, **names, version="v2"):
            spec: Spec
        on.create(V1)(lambda obj: note("created", values=obj.spec.values))
    """)
    lab.create({"values": [1]}, kind=kind)
    assert lab.wait_notes("created")[0]["values"] == [1]


def test_a_loosened_check_is_no_breaking_change_but_a_new_one_still_is(tmp_path):
    code, released = tmp_path / "main.py", tmp_path / "crd.yaml"
    code.write_text(rf"""
import pydantic, trimtab
class Spec(trimtab.Model):
    same: str = pydantic.Field(pattern=r"^\d+$")
    url: pydantic.AnyUrl
    unchecked: str = pydantic.Field(pattern=r"^(?:\p{{L}}+ )*$")
    edited: str = pydantic.Field(pattern=r"^\d+$")
    retyped: pydantic.UUID4
class Site(trimtab.CustomResource, group="{GROUP}", version="v1"):
    spec: Spec
""")
    released.write_text(rf"""
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {{name: sites.{GROUP}}}
spec:
  group: {GROUP}
  scope: Namespaced
  names: {{kind: Site, plural: sites}}
  versions:
  - name: v1
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            required: [same, url, unchecked, edited, retyped]
            properties:
              same: {{type: string, pattern: '^\d+$'}}
              url: {{type: string, format: uri, minLength: 1}}
              unchecked: {{type: string}}
              edited: {{type: string, pattern: '^\w+$'}}
              retyped: {{type: string}}
""")
    code, output = command("check", code, "--against", released)
    assert code == 1
    assert re.findall(r"spec\.(\w+) has a new (\w+)", output) == [
        ("edited", "pattern"),
        ("retyped", "format"),
    ]


def test_converters_are_tried_on_texts_that_heed_a_loosened_check():
    spec = model(
        level=(Level, ...),
        word=(text(r"\p{L}"), ...),
        url=(pydantic.AnyUrl, ...),
        id=(uuid.UUID, ...),
        code=(text(r"^x\d{3}$"), ...),
    )
    names = {"group": GROUP, "kind": unique_kind()}

    class V1(trimtab.CustomResource, **names, version="v1", storage=True):
        __annotations__ = {"spec": spec}

    class V2(trimtab.CustomResource, **names, version="v2"):
        __annotations__ = {"spec": spec}

    def up(old: V1) -> V2:
        return V2(spec=old.spec)

    def down(new: V2) -> V1:
        raise ValueError(f"reached with {new.spec.code}")

    with pytest.raises(trimtab.testing.ConverterCheckError, match="reached with x000"):
        trimtab.testing.check_converters(up, down, examples=5)
