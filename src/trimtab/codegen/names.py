"""Python's names for what a schema names. Whatever text goes in, an identifier comes out."""

import keyword
import re
from collections.abc import Container
from typing import Final

from trimtab.schema.kinds import Kind

# In order: an acronym's plural (IPs), one with a version (IPv6), one before a version (API in
# openAPIV3), any other acronym, and a plain word.
_WORD: Final = re.compile(
    r"[A-Z]{2,}s(?![a-z])|[A-Z]{2,}v\d+|[A-Z]{2,}?(?=V\d)|[A-Z]+\d*(?![a-z])|[A-Z]?[a-z0-9]+"
)
# A field of one of these names would hide that type from the annotations after it.
_TYPE_NAMES: Final = frozenset("bool date datetime dict float int list str trimtab".split())  # noqa: SIM905
_TAKEN: Final = _TYPE_NAMES | set(dir(Kind)) | set(keyword.kwlist) | {"self", "cls"}


def words_of(text: str) -> list[str]:
    return _WORD.findall(text)


def field_name(wire_name: str, taken: Container[str] = ()) -> str:
    """In snake_case, with underscores after it until it is neither reserved nor `taken`."""
    name = "_".join(words_of(wire_name)).lower()
    if not name or name[0].isdigit():
        name = f"field_{name}".rstrip("_")
    while name in _TAKEN or name in taken:
        name += "_"
    return name
