"""Writes one module of models for some CRDs. `trimtab import` runs it."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Final

import msgspec

from trimtab.codegen.crd_keywords import naming_keywords, owning_keywords
from trimtab.codegen.crd_reading import Crd, MalformedError, Version, read_crd
from trimtab.codegen.crd_shapes import ALIASES, Shapes
from trimtab.codegen.names import words_of
from trimtab.values.json import Json
from trimtab.values.text import printable, shorten

_HEADINGS: Final = {
    False: '"""Models of someone else\'s CRDs. To update them, run `trimtab import` again."""\n',
    True: '"""Models from which `trimtab crd` makes CRDs. `trimtab import --own` began them."""\n',
}
_IMPORTS: Final = """
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field

import trimtab
from trimtab import ListMap, ListSet
from trimtab.k8s import Int64, Keywords, Kind, MayGrow, Shape
"""
_RESERVED: Final = frozenset({*re.findall(r"\b[A-Z]\w+", _IMPORTS), *ALIASES})


class Module(msgspec.Struct, frozen=True):
    # It is not formatted yet, and imports more than it uses.
    source: str
    # The names of the kinds' classes.
    kinds: list[str]
    # What could not be kept as it was.
    warnings: list[str]


def imported_module(bodies: Sequence[Json], *, is_own: bool) -> Module:
    """Raises MalformedError, which names the CRD and the place in it."""
    warnings: list[str] = []
    crds: dict[tuple[str, str], Crd] = {}
    for body in bodies:
        with _about(body["metadata"].get("name", ""), warnings) as own:
            crd = read_crd(body, own)
            if crds.setdefault((crd.spec.group, crd.spec.names.kind), crd).spec != crd.spec:
                raise MalformedError("its kind is given twice, and the two differ")
    # Kinds are named before any shape is, so that none loses its name to a shape.
    classes: dict[str, tuple[Crd, Version]] = {}
    for crd in crds.values():
        with _about(crd.metadata.name, warnings) as own:
            named = _named_versions(crd, {*classes, *_RESERVED}, own, is_own=is_own)
        classes |= {name: (crd, version) for name, version in named.items()}
    shapes = Shapes({*classes, *_RESERVED}, is_own=is_own)
    for name, (crd, version) in classes.items():
        with _about(crd.metadata.name, warnings) as own:
            others = owning_keywords(crd, version, own) if is_own else {"external": True}
            keywords = naming_keywords(crd, version, name) | others
            shapes.add_kind(name, keywords, version.schema.root)
    aliases = "".join(f"{k} = {it}\n" for k, it in ALIASES.items() if k in shapes.used_aliases)
    source = "\n".join([_HEADINGS[is_own] + _IMPORTS, aliases, *shapes.sources])
    return Module(source, list(classes), list(dict.fromkeys(warnings)))


@contextlib.contextmanager
def _about(crd_name: str, warnings: list[str]) -> Iterator[list[str]]:
    """Puts the CRD's name before an error, and before the warnings in the list that it gives."""
    name, own = shorten(crd_name, 253), list[str]()
    try:
        yield own
    except MalformedError as error:
        text = shorten(str(error), 1000)
        raise MalformedError(printable(f"The CRD {name} can't be imported: {text}.")) from None
    warnings += (printable(f"{name}: {it}.") for it in own)


def _named_versions(
    crd: Crd, taken: set[str], warnings: list[str], *, is_own: bool
) -> dict[str, Version]:
    """The versions that get a class, by its name. Only a CRD's owner needs those not served."""
    kind, versions = crd.spec.names.kind, crd.spec.versions
    if not is_own and not (versions := [it for it in versions if it.served]):
        warnings.append("it serves no version, so it gets no class")
        return {}
    main = next((it for it in versions if it.storage), versions[0])
    suffixes = ["" if it is main else it.name.capitalize().replace("-", "_") for it in versions]
    stem, qualifiers = kind, words_of(crd.spec.group)
    while any(stem + it in taken or stem + it in ("None", "True", "False") for it in suffixes):
        stem += qualifiers.pop(0).capitalize() if qualifiers else "_"
    if stem != kind:
        warnings.append(f"the name {kind} is in use, so its class is {stem}")
    return {stem + suffix: it for suffix, it in zip(suffixes, versions, strict=True)}
