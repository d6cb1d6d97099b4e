"""An operator's identity: where it keeps its state, and whose marks it takes over."""

from collections.abc import Callable
from typing import Final

import msgspec

from trimtab.errors import TrimtabError
from trimtab.kube.names import DNS_LABEL
from trimtab.state.annotation import AnnotationFormat
from trimtab.state.essence import PREFIX_SUFFIX
from trimtab.state.records import StateFormat
from trimtab.values.json import Json

DEFAULT_NAME: Final = "default"


class Predecessor(msgspec.Struct, frozen=True):
    """An earlier identity of this operator."""

    format: StateFormat | None
    # Whether a finalizer, on an object with that metadata, is this identity's.
    owns_finalizer: Callable[[str, Json], bool]
    # Nobody said that it is ours, so it counts for custom resources only. Its state is left in
    # place, and its finalizer is taken over only where we need one.
    presumed: bool = False


class Identity(msgspec.Struct):
    """The operator's name and state format. Startup handlers may still choose another format."""

    name: str
    format: StateFormat
    predecessors: tuple[Predecessor, ...] = ()

    def switch_format(self, format: StateFormat) -> None:
        """An operator that chooses its format itself has no predecessor presumed for it."""
        self.format = format
        self.predecessors = tuple(it for it in self.predecessors if not it.presumed)

    @property
    def former_prefixes(self) -> list[str]:
        formats = (it.format for it in self.predecessors)
        return [it.prefix for it in formats if isinstance(it, AnnotationFormat)]


def prefix_of(name: str) -> str:
    if not DNS_LABEL.fullmatch(name):
        raise TrimtabError(
            f"{name!r} can't name an operator. Use at most 63 lower-case letters, digits and '-', "
            "as in 'db-operator'."
        )
    return name + PREFIX_SUFFIX


def finalizer_of(name: str) -> str:
    return f"{prefix_of(name)}/finalizer"


def named_predecessor(name: str) -> Predecessor:
    finalizer = finalizer_of(name)
    return Predecessor(AnnotationFormat(prefix_of(name)), lambda each, _: each == finalizer)
