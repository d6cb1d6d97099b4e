"""Prints the public surface of the Trimtab that is installed, as JSON: `surface.py CHECKOUT`.

It looks only through public names and entry points, so it reads any release and any layout of the
code. It runs in a process of its own, because it makes Trimtab serve `import kopf`.

The result is flat, with one fact a line. A key that ends in `()` holds a signature, which may grow
as `growth.py` says. Any other fact must stay as it is.
"""

import ast
import contextlib
import enum
import functools
import importlib
import importlib.metadata
import inspect
import json
import re
import sys
import textwrap
import typing
from pathlib import Path

import click
import pydantic

import trimtab
import trimtab.testing

MODULES = (trimtab, trimtab.on, trimtab.conversion, trimtab.testing)
# The special methods that callers can tell are missing.
PROTOCOLS = {
    f"__{it}__"
    for it in "aenter aexit aiter bool call contains enter exit getitem iter len setitem".split()  # noqa: SIM905
}
# Being one of these libraries' classes is part of what a class offers. Others are how it is built.
VISIBLE_BASES = ("builtins", "collections.abc", "enum", "logging", "pydantic.main")
Parameter = inspect.Parameter


class Source(str):
    """Text that a signature shows as it is, without quotes."""

    __repr__ = str.__str__


def spell(value):
    """A value as an expression, the same in every process. What has no literal is `...`."""
    if isinstance(value, enum.Enum):
        return Source(f"{type(value).__name__}.{value.name}")
    with contextlib.suppress(ValueError, SyntaxError):
        ast.literal_eval(repr(value))
        return Source(repr(value))
    is_exported = getattr(trimtab, type(value).__name__, None) is type(value)
    return Source(f"{type(value).__name__}()" if is_exported else "...")


def keyword(name, default=...):
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default)


def spell_parameters(parameters):
    bare = [
        Parameter(
            it.name, it.kind, default=it.empty if it.default is it.empty else spell(it.default)
        )
        for it in parameters
    ]
    return str(inspect.Signature(bare))


def signature_of(function, is_method=False):
    """With the keys of `**options: Unpack[...]` as the keyword parameters that they are."""
    parameters = []
    for it in list(inspect.signature(function).parameters.values())[is_method:]:
        hint = it.annotation
        if isinstance(hint, str) and hint.startswith("Unpack["):
            hint = eval(hint, inspect.unwrap(function).__globals__)
        if typing.get_origin(hint) is typing.Unpack:
            [options] = typing.get_args(hint)
            parameters += [
                keyword(name, it.empty if name in options.__required_keys__ else ...)
                for name in sorted(options.__annotations__)
            ]
        else:
            parameters.append(it)
    return "async " * inspect.iscoroutinefunction(function) + spell_parameters(parameters)


def is_ours(value):
    return getattr(value, "__module__", "").partition(".")[0] == "trimtab"


def describe_module(module, title):
    for name in module.__all__:
        yield from describe(getattr(module, name), f"{title}.{name}")


def describe(value, title):
    yield title, True
    if inspect.isfunction(value):
        yield f"{title}()", signature_of(value)
    elif inspect.ismodule(value) and value not in MODULES and not title.startswith("kopf"):
        for name, it in vars(value).items():
            if inspect.isfunction(it) and is_ours(it) and not name.startswith("_"):
                yield from describe(it, f"{title}.{name}")
    elif inspect.isclass(value) and is_ours(value):
        yield from describe_class(value, title)


def describe_class(cls, title):
    exported = {id(getattr(it, name)) for it in MODULES for name in it.__all__}
    for base in cls.__mro__[1:-1]:
        if id(base) in exported or base.__module__ in VISIBLE_BASES:
            yield f"{title} is a {base.__name__}", True
    if issubclass(cls, enum.Enum):
        for name, member in cls.__members__.items():
            yield f"{title}.{name}", spell(member.value)
    elif issubclass(cls, pydantic.BaseModel):
        cls.model_rebuild()  # Older versions of pydantic make the aliases only then.
        fields = cls.model_fields
        defaults = {
            k: Parameter.empty if it.is_required() else it.default for k, it in fields.items()
        }
        yield f"{title}()", spell_parameters(keyword(*it) for it in defaults.items())
        yield f"class of {title}()", signature_of(cls.__init_subclass__)
        for name, field in fields.items():
            yield f"{title}.{name} on the wire", field.alias
    elif not typing.is_typeddict(cls):
        with contextlib.suppress(ValueError):  # A built-in constructor has no signature.
            yield f"{title}()", signature_of(cls)
    for name in sorted({name for it in cls.__mro__ if is_ours(it) for name in members_of(it)}):
        if name.startswith("_") and name not in PROTOCOLS:
            continue
        if name not in getattr(cls, "__members__", ()):
            yield f"{title}.{name}", True
        member = inspect.getattr_static(cls, name, None)
        is_function = inspect.isfunction(member)
        if (
            is_function or isinstance(member, classmethod | staticmethod)
        ) and name not in PROTOCOLS:
            yield f"{title}.{name}()", signature_of(getattr(cls, name), is_method=is_function)


@functools.cache
def members_of(cls):
    """What its body declares, and what its methods assign to `self`."""
    names = {*vars(cls), *getattr(cls, "__annotations__", ())}
    for method in filter(inspect.isfunction, vars(cls).values()):
        with contextlib.suppress(OSError):  # A generated one has no source.
            for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(method)))):
                match node:
                    case ast.Attribute(ast.Name("self"), name, ast.Store()):
                        names.add(name)
    return names


def describe_settings(settings, title):
    for name in dir(settings):
        if not name.startswith("_"):
            value = getattr(settings, name)
            if "." in title.partition(" ")[2]:
                yield f"{title}.{name}", spell(value)
            else:
                yield from describe_settings(value, f"{title}.{name}")


def describe_arguments(reference):
    """Which of the documented arguments each decorator lets a handler name."""
    table = reference.split("\n## Arguments\n")[1].split("\n## ")[0]
    names = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|[^|]*", table, re.MULTILINE)))

    class Thing(trimtab.CustomResource, group="example.com", version="v1"):
        spec: dict

    for decorator in sorted({*trimtab.on.__all__} - {"convert", "register", "subhandler"}):
        resource = () if decorator in ("startup", "cleanup", "login", "probe") else (Thing,)
        options = {"field": "spec.things"} if decorator in ("field", "item") else {}
        for name in names:
            declare = getattr(trimtab.on, decorator)
            with contextlib.suppress(trimtab.DeclarationError):
                registry = trimtab.OperatorRegistry()
                declare(*resource, registry=registry, **options)(eval(f"lambda {name}: None"))
                yield f"a handler of on.{decorator} takes {name}", True


def describe_command(command, title):
    """A command is a function: its arguments are positional, and its flags are keywords."""
    positional, flags = [], []
    for parameter in command.params:
        about = parameter.to_info_dict()
        default = Parameter.empty if about["required"] else about["default"]
        if isinstance(parameter, click.Argument):
            is_many = about["nargs"] == -1
            kind = Parameter.VAR_POSITIONAL if is_many else Parameter.POSITIONAL_ONLY
            default = Parameter.empty if is_many else default
            positional.append(Parameter(about["name"], kind, default=default))
            continue
        longest = max(about["opts"], key=len)
        flags.append(keyword(longest.lstrip("-").replace("-", "_"), default))
        takes = "" if about["is_flag"] else " VALUE"
        for spelling in (*about["opts"], *about["secondary_opts"]):
            yield f"{title} {spelling}", f"{longest}{takes}"
        if about["multiple"]:
            yield f"{title} {longest} may be repeated", True
        for choice in about["type"].get("choices", ()):
            yield f"{title} {longest}={choice}", True
        variables = about["envvar"] or ()
        for variable in [variables] if isinstance(variables, str) else variables:
            yield f"{title} reads ${variable}", longest
    yield f"{title}()", spell_parameters([*positional, *flags])
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from describe_command(subcommand, f"{title} {name}")


def describe_variables(manual):
    """Those that are no flag's: the manual names them, and the code does."""
    code = "".join(it.read_text() for it in Path(trimtab.__file__).parent.rglob("*.py"))
    for name in sorted({*re.findall(r"`([A-Z]+(?:_[A-Z]+)+|KUBECONFIG)[`=]", manual)}):
        if f'"{name}"' in code:
            yield f"reads ${name}", True


def describe_package():
    package = importlib.metadata.distribution("trimtab")
    for extra in package.metadata.get_all("Provides-Extra"):
        if extra not in ("benchmark", "test"):  # Those are for work on Trimtab itself.
            yield f"the extra {extra}", True
    for script in package.entry_points.select(group="console_scripts"):
        yield f"the program {script.name}", callable(script.load())
    for plugin in package.entry_points.select(group="pytest11"):
        for name, it in vars(plugin.load()).items():
            # Where pytest keeps what `@pytest.fixture` was given, since 8.4 and before.
            for place in ("_fixture_function_marker", "_pytestfixturefunction"):
                if marker := getattr(it, "__dict__", {}).get(place):
                    yield f"the fixture {marker.name or name}", marker.scope


def describe_kopf():
    trimtab.alias_kopf()
    kopf = importlib.import_module("kopf")
    for module in (kopf, kopf.on):
        own = trimtab if module is kopf else trimtab.on
        for name in module.__all__:
            value, title = getattr(module, name), f"{module.__name__}.{name}"
            is_same = inspect.unwrap(value) is getattr(own, name, None)
            yield from [(title, f"{own.__name__}.{name}")] if is_same else describe(value, title)
    yield "kopf.testing.KopfRunner", kopf.testing.KopfRunner is trimtab.testing.KopfRunner
    yield from describe_settings(kopf.OperatorSettings(), "Kopf's settings")
    yield from describe_command(kopf.cli.main, "$ trimtab")


def read_manual(checkout):
    return "\n".join(it.read_text() for it in sorted(checkout.glob("docs/*.md")))


def describe_all(checkout):
    parts = (
        *(describe_module(it, it.__name__) for it in MODULES),
        describe_settings(trimtab.OperatorSettings(), "Trimtab's settings"),
        describe_arguments((checkout / "docs/reference.md").read_text()),
        describe_variables(read_manual(checkout)),
        describe_package(),
        describe_kopf(),
    )
    return {key: value for part in parts for key, value in part}


if __name__ == "__main__":
    json.dump(describe_all(Path(sys.argv[1])), sys.stdout, indent=1)
