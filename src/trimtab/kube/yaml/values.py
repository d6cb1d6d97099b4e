"""Builds values from a YAML parser's events, as kubectl does, in one pass and within limits.

PyYAML's own constructor reads scalars and merges by other rules, and expands merges before
anything can count them.
"""

import base64
import itertools
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from typing import Any, Final

import msgspec
import yaml

from trimtab.kube.yaml.scalars import as_key, as_value, read_scalar
from trimtab.values.json import MAX_DEPTH, MISSING

_STANDARD: Final = "tag:yaml.org,2002:"
_SCALAR_TAGS: Final[dict[str, tuple[type, ...]]] = {
    f"{_STANDARD}int": (int,),
    f"{_STANDARD}float": (int, float),
    f"{_STANDARD}bool": (bool,),
    f"{_STANDARD}null": (type(None),),
}
_COLLECTION_TAGS: Final = {None, "!", *(_STANDARD + it for it in ("map", "seq", "set", "omap"))}
_MISFIT: Final = "it has a malformed number, or a value that does not fit its !!tag"
# The key `<<`, as opposed to the text "<<".
_MERGE: Final = object()


class TooManyValuesError(Exception):
    """The text has too many values, counting each alias as all that it stands for."""


class _Collection(msgspec.Struct):
    """A list or mapping whose end has not come yet."""

    value: Any
    anchor: str | None
    size_before: int
    # In a mapping, the key that waits for its value.
    key: Any = MISSING


def parse_events(text: str, max_values: int) -> Iterator[Any]:
    """The parser's events. A long text's are counted first, which is quicker than using them."""
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    kinds, seen = map(type, iter(loader(text).get_event, None)), Counter[type]()
    while len(text) > max_values and not seen[yaml.StreamEndEvent]:
        seen.update(itertools.islice(kinds, 1000))
        begun = seen[yaml.SequenceStartEvent] + seen[yaml.MappingStartEvent]
        if begun - seen[yaml.SequenceEndEvent] - seen[yaml.MappingEndEvent] > MAX_DEPTH:
            raise RecursionError
        if begun + seen[yaml.ScalarEvent] + seen[yaml.AliasEvent] > max_values:
            raise TooManyValuesError
    return iter(loader(text).get_event, None)


def build_documents(events: Iterable[Any], max_values: int, text_keys: Container[str]) -> list[Any]:
    """Aliases share their anchor's value. Raises RecursionError if it is nested too deeply."""
    opened = [_Collection([], None, 0)]
    # Each anchor's value and size. The value is MISSING until its end has come.
    anchors: dict[str | None, tuple[Any, int]] = {}
    size = 0
    for event in events:
        if size > max_values:
            raise TooManyValuesError
        if isinstance(event, yaml.ScalarEvent):
            value, weight = _scalar(event), 1 + len(event.value) // 64
            if text_keys and value is not None and _awaited_key(opened) in text_keys:
                value = value if event.tag else event.value
            anchors[event.anchor] = (value, weight)
            size += weight
        elif isinstance(event, yaml.CollectionStartEvent):
            if len(opened) > MAX_DEPTH:
                raise RecursionError
            if event.tag not in _COLLECTION_TAGS:
                raise _error(event, "it has a !tag that Kubernetes does not know")
            is_list = isinstance(event, yaml.SequenceStartEvent)
            opened.append(_Collection([] if is_list else {}, event.anchor, size))
            anchors[event.anchor] = (MISSING, 0)
            size += 1
            continue
        elif isinstance(event, yaml.CollectionEndEvent):
            ended = opened.pop()
            value = ended.value
            # If a value inside the collection has reused the anchor's name, that value keeps it.
            if anchors[ended.anchor][0] is MISSING:
                anchors[ended.anchor] = (value, size - ended.size_before)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise _error(event, "no anchor has that name (quote text that starts with *)")
            value, weight = anchors[event.anchor]
            if value is MISSING:
                raise _error(event, "an anchor's value contains itself")
            size += weight
        else:
            anchors.clear()
            continue
        _add(opened[-1], value, event)
    documents: list[Any] = opened[0].value
    return documents


def _awaited_key(opened: list[_Collection]) -> Any:
    """The key whose value, or an item of whose list, comes next."""
    is_item = isinstance(opened[-1].value, list) and len(opened) > 1
    return opened[-2 if is_item else -1].key


def _scalar(event: Any) -> Any:
    text, tag = event.value, event.tag
    if tag is None:
        if event.style:  # It is quoted, or a block.
            return text
        return _MERGE if text == "<<" else read_scalar(text)
    if tag in ("!", f"{_STANDARD}str"):
        return text
    if tag == f"{_STANDARD}merge" and text == "<<":
        return _MERGE
    if tag == f"{_STANDARD}binary":
        try:
            return base64.b64decode("".join(text.split()), validate=True).decode()
        except ValueError:
            raise _error(event, _MISFIT) from None
    if not tag.startswith(_STANDARD):
        raise _error(event, "it has a !tag that Kubernetes does not know")
    if type(value := read_scalar(text)) not in _SCALAR_TAGS.get(tag, ()):
        raise _error(event, _MISFIT)
    return value


def _add(parent: _Collection, value: Any, event: Any) -> None:
    key, parent.key = parent.key, MISSING
    if isinstance(parent.value, list):
        parent.value.append("<<" if value is _MERGE else as_value(value))
    elif key is MISSING:
        if value is None or isinstance(value, dict | list):
            raise _error(event, "a key is null, a list or a mapping")
        parent.key = value if value is _MERGE else as_key(value)
    elif key is _MERGE:
        # Of several mappings, the first wins. Unlike in the YAML standard, a merge also replaces
        # the keys that were written before it.
        for source in reversed(value) if isinstance(value, list) else (value,):
            if not isinstance(source, dict):
                raise _error(event, "only mappings can be merged with <<")
            parent.value.update(source)
    else:
        parent.value[key] = "<<" if value is _MERGE else as_value(value)


def _error(event: Any, problem: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)
