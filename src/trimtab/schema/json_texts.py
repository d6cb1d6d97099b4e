"""Writes `pydantic.Json` fields as the texts that they are read from.

pydantic writes what such a text holds, which neither the CRD nor the model would take. Its own
`round_trip` option can't be used for the whole dump: it drops computed fields and masks secrets.
"""

import contextlib
import functools
import operator
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from trimtab.values.json import Json, canonical

Place = tuple[str | int, ...]


@functools.cache
def has_json_texts(model: type[BaseModel]) -> bool:
    return _has_json(model.__pydantic_core_schema__)


def _has_json(node: Any) -> bool:
    if isinstance(node, dict):
        return node.get("type") == "json" or any(map(_has_json, node.values()))
    return isinstance(node, list | tuple) and any(map(_has_json, node))


def encode_json_texts(model: BaseModel, data: Json) -> None:
    """Encode the `pydantic.Json` fields in `data`, which is the model's dump, in place."""
    dump = functools.partial(model.model_dump, mode="json", by_alias=True, warnings=False)
    plain = dump()
    # pydantic does not parse a default, so one that is a text is encoded already.
    parsed = {at for at, it in _differences(plain, dump(round_trip=True)) if type(it) is not str}
    given = {at for at, _ in _differences(plain, dump(round_trip=True, exclude_unset=True))}
    root: Any = data
    for *steps, last in parsed | given:
        with contextlib.suppress(LookupError):  # The dump leaves out some fields.
            holder = functools.reduce(operator.getitem, steps, root)
            holder[last] = canonical(holder[last]).decode()


def _differences(plain: Any, encoded: Any, at: Place = ()) -> Iterator[tuple[Place, Any]]:
    if isinstance(plain, dict) and isinstance(encoded, dict):
        for key in plain.keys() & encoded.keys():
            yield from _differences(plain[key], encoded[key], (*at, key))
    elif isinstance(plain, list) and isinstance(encoded, list):
        for index, pair in enumerate(zip(plain, encoded, strict=False)):
            yield from _differences(*pair, (*at, index))
    elif at and isinstance(encoded, str) and plain != encoded:
        yield at, plain
