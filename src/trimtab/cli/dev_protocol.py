"""What the operator's process tells `trimtab dev`, one JSON line at a time."""

from typing import Literal

import msgspec

Condition = Literal["working", "retrying", "failed", "handled", "gone"]


class Loaded(msgspec.Struct, tag=True):
    """Its code is imported, or could not be. If it is, it waits for a line on stdin."""

    error: str = ""
    # The user's own source files.
    files: list[str] = []


class Served(msgspec.Struct, tag=True):
    # Each as its group and kind.
    kinds: list[tuple[str, str]]
    problems: list[str]


class Row(msgspec.Struct, tag=True):
    uid: str
    version: str
    kind: str
    namespace: str
    name: str
    condition: Condition
    detail: str
    status: str


Message = Loaded | Served | Row
