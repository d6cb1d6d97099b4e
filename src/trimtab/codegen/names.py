"""Python's names for what a schema names. Whatever text goes in, an identifier comes out."""

import builtins
import keyword
import re
import unicodedata
from collections.abc import Collection, Container, Sequence
from typing import Final

from trimtab.schema.kinds import Kind

# In order: an acronym's plural (IPs), one with a version (IPv6), one before a version (API in
# openAPIV3), any other acronym, and a plain word.
_WORD: Final = re.compile(
    r"[A-Z]{2,}s(?![a-z])|[A-Z]{2,}v\d+|[A-Z]{2,}?(?=V\d)|[A-Z]+\d*(?![a-z])|[A-Z]?[a-z0-9]+"
)
# A field of one of these names would hide that type from the annotations after it.
_TYPE_NAMES: Final = frozenset("bool date datetime dict float int list str trimtab".split())  # noqa: SIM905
# pydantic would take an attribute of the metaclass, such as `register`, for a field's default.
_TAKEN: Final = _TYPE_NAMES | {*dir(Kind), *dir(type(Kind)), *keyword.kwlist, "self", "cls"}
_BUILT_IN: Final = frozenset(dir(builtins))


def words_of(text: str) -> list[str]:
    return _WORD.findall(text)


def field_name(wire_name: str, taken: Container[str] = ()) -> str:
    """In snake_case, with underscores after it until it is neither reserved nor `taken`."""
    name = "_".join(words_of(wire_name)).lower()
    if not wire_name.isascii():
        name = _in_own_letters(wire_name) or name
    if not name or name[0].isdigit():
        name = f"field_{name}".rstrip("_")
    while name in _TAKEN or name in taken:
        name += "_"
    return name


def _in_own_letters(wire_name: str) -> str | None:
    """`größe_max` for `größeMax`. None unless Python reads that name just as it is spelled."""
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[^\W_A-Z])(?=[A-Z])", " ", wire_name))
    name = "_".join(words).lower()
    return name if name.isidentifier() and unicodedata.is_normalized("NFKC", name) else None


def field_names(wire_names: Collection[str], inherited: Collection[str] = ()) -> dict[str, str]:
    """The names of one class's fields, by their names on the wire."""
    # A model also reads a field by its Python name, so that may not be another's on the wire.
    taken, names = {*inherited, *wire_names}, {}
    for wire_name in wire_names:
        if wire_name not in inherited:
            taken.discard(wire_name)
        names[wire_name] = field_name(wire_name, taken)
        taken |= {wire_name, names[wire_name]}
    return names


def class_name(path: Sequence[str], taken: Container[str]) -> str:
    """For the end of that path of fields, with as much of the rest as it takes to be free."""
    name = ""
    for step in reversed(path):
        name = "".join(word[0].upper() + word[1:] for word in words_of(step)) + name
        if name[:1].isalpha() and name not in taken and name not in _BUILT_IN:
            return name
    stem = name if name[:1].isalpha() else f"Shape{name}"
    number = 2
    while f"{stem}{number}" in taken:
        number += 1
    return f"{stem}{number}"


def singular(name: str) -> str:
    """What to call one item of the list or mapping of that name."""
    for plural, ending in (
        ("ies$", "y"),
        ("(?<=ss|us|ch|sh)es$|(?<=lias)es$", ""),
        ("(?<=.[^sui])s$", ""),
    ):
        if (changed := re.sub(plural, ending, name)) != name:
            return changed
    return name
