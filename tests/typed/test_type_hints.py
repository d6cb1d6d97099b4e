"""Tools that read annotations at run time, such as documentation builders, can read all of ours."""

import inspect
import subprocess
import sys
import typing

import trimtab
import trimtab.testing

MODULES = (trimtab, trimtab.on, trimtab.conversion, trimtab.testing, trimtab.lifecycles)


def annotated():
    """Each public function and class, and each one's methods and properties."""
    for module in MODULES:
        for name in getattr(module, "__all__", vars(module)):
            value = getattr(module, name)
            if inspect.isfunction(value) or inspect.isclass(value):
                yield name, value
            for base in value.__mro__ if inspect.isclass(value) else ():
                if base.__module__.startswith("trimtab."):
                    yield from ((f"{name}.{key}", it) for key, it in methods_of(base))


def methods_of(cls):
    for name, member in vars(cls).items():
        if isinstance(member, classmethod | staticmethod | property):
            member = member.fget if isinstance(member, property) else member.__func__
        if inspect.isfunction(member) and (name.endswith("__") or not name.startswith("_")):
            yield name, member


def resolve(value):
    overloads = typing.get_overloads(value) if inspect.isfunction(value) else ()
    for variant in (value, *overloads):
        for hint in typing.get_type_hints(variant).values():
            if typing.get_origin(hint) is typing.Unpack:
                resolve(*typing.get_args(hint))


def test_f56_the_type_hints_of_every_public_name_resolve():
    failures = {}
    for name, value in annotated():
        try:
            resolve(value)
        except NameError as error:
            failures[name] = str(error)
    assert failures == {}


def test_f56_a_decorators_hints_resolve_without_the_cost_of_importing_pydantic():
    code = (
        "import sys, typing, trimtab; trimtab.alias_kopf(); import kopf\n"
        "for on in (trimtab.on, kopf.on):\n"
        "    assert 'resource' in typing.get_type_hints(on.create)\n"
        "assert 'pydantic' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
