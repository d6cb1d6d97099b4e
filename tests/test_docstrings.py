"""Users read docstrings in their editors, and must not find ours in their CRDs."""

import ast
import functools
import inspect
import textwrap

import pytest

import trimtab
import trimtab.k8s
import trimtab.testing

MODULES = (trimtab, trimtab.on, trimtab.conversion, trimtab.k8s, trimtab.testing)
METHODS = property | functools.cached_property | classmethod | staticmethod


def is_ours(value):
    is_defined = inspect.isfunction(value) or inspect.isclass(value)
    return is_defined and value.__module__.startswith("trimtab.")


PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in MODULES
    for name in module.__all__
    if is_ours(getattr(module, name))
}


def test_every_public_function_and_class_has_its_own_docstring():
    # From the source, since dataclasses and named tuples make up a `__doc__`.
    missing = [
        name
        for name, value in PUBLIC.items()
        if not ast.get_docstring(ast.parse(inspect.getsource(value)).body[0])
    ]
    assert missing == []


def test_every_public_method_and_property_has_a_docstring_or_overrides_one_of_ours():
    missing = []
    for name, cls in PUBLIC.items():
        documented = {}
        for base in filter(is_ours, getattr(cls, "__mro__", ())):
            for key, member in vars(base).items():
                if not key.startswith("_") and (
                    inspect.isfunction(member) or isinstance(member, METHODS)
                ):
                    documented[key] = documented.get(key) or member.__doc__
        missing += [f"{name}.{key}" for key, docstring in documented.items() if not docstring]
    assert missing == []


@pytest.mark.parametrize("name", sorted(set(trimtab.on.__all__) - {"register"}))
def test_a_decorator_shows_its_use(name):
    example = inspect.getdoc(getattr(trimtab.on, name)).split("\n\n")[1]
    [function] = ast.parse(textwrap.dedent(example)).body
    [decorator] = function.decorator_list
    assert ast.unparse(decorator).partition("(")[0] in (f"trimtab.on.{name}", f"trimtab.{name}")


def test_our_docstrings_stay_out_of_users_crds():
    class Spec(trimtab.Model):
        """The user's own.

        All of it.
        """

        template: trimtab.ObjectMeta
        owner: trimtab.OwnerReference
        condition: trimtab.Condition
        phase: trimtab.Phase
        anything: trimtab.Model

    class Note(trimtab.CustomResource, group="docstrings.example.com", version="v1", external=True):
        spec: Spec
        status: trimtab.StandardStatus | None = None

    schema = Note.crd()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    spec, status = schema["properties"]["spec"], schema["properties"]["status"]
    assert "description" not in schema
    assert spec["description"] == "The user's own.\n\nAll of it."
    assert status["description"] == "How the resource is doing. Its operator keeps this current."
    assert {
        key: it["description"] for key, it in spec["properties"].items() if "description" in it
    } == {"anything": "A pydantic model whose `snake_case` fields are `camelCase` on the wire."}
