"""Reads YAML or JSON the way kubectl does, however an editor saved it."""

import json
import re
from collections.abc import Container, Iterator
from typing import Any, Final

from trimtab.errors import TrimtabError
from trimtab.values.json import MAX_DEPTH, Json, NotJsonError, to_json
from trimtab.values.json_size import exceeds_values

MAX_BYTES: Final = 16 * 2**20
# Counted after aliases are expanded, since a small file can expand without bound.
MAX_VALUES: Final = 2_000_000
# The parser compares each %TAG directive with all the others, which takes quadratic time.
_MAX_TAG_DIRECTIVES: Final = 100

_TAG_DIRECTIVE = re.compile(r"[\r\n\x85\u2028\u2029]%TAG[ \t]")
_BLANK = re.compile(r"\s*")
# YAML takes a no-break space for a letter, so in an indent or after a key it moves the field.
_FALSE_SPACE = re.compile(r"-?\xa0|[\w./-]+:\xa0")
_RETYPE: Final = "retype the no-break space there, which looks like a space"


class DocumentError(TrimtabError, ValueError):
    """Text that is not usable YAML. The message never quotes it, since it may hold secrets."""


def parse_documents(
    data: bytes, source: str, *, once: str | None = None, text_keys: Container[str] = ()
) -> list[Any]:
    """The documents that are not empty. `source` names the text in errors.

    As in kubectl, the last of two equal keys wins, except that `once` can't repeat at the top.
    The values of `text_keys` stay as they are written, even if they look like numbers or booleans.
    """
    if len(data) > MAX_BYTES:
        raise DocumentError(f"{source} is larger than {MAX_BYTES // 2**20} MiB. Split it.")
    text = _decode(data, source)
    if text.lstrip().startswith(("{", "[")) and exceeds_values(text.encode(), MAX_VALUES):
        raise DocumentError(f"{source} has over {MAX_VALUES:,} values. Split it.")
    try:
        documents = _as_json(text) or _as_yaml(text, source, once, text_keys)
        return [to_json(each, "the document") for each in documents if each is not None]
    except RecursionError:
        raise DocumentError(f"{source} is nested over {MAX_DEPTH} levels deep.") from None
    except NotJsonError as error:
        raise DocumentError(f"{source} can't be used: {error}.") from None


def parse_manifests(data: bytes, source: str) -> list[Json]:
    """The Kubernetes objects in a file, with those of any `List` unpacked."""
    manifests = []
    for number, document in enumerate(parse_documents(data, source, once="kind"), start=1):
        for manifest in objects_in(document):
            check_manifest(manifest, f"Document {number} of {source}")
            manifests.append(manifest)
    return manifests


def objects_in(document: Any) -> list[Any]:
    if isinstance(document, dict) and str(document.get("kind")).endswith("List"):
        items = document.get("items", document) or []
        if isinstance(items, list):
            return items
    return [document]


def check_manifest(manifest: Any, what: str, *, needs_name: bool = True) -> None:
    if not isinstance(manifest, dict):
        raise DocumentError(f"{what} is not a mapping, so it can't be a Kubernetes object.")
    metadata = manifest.get("metadata")
    name = isinstance(metadata, dict) and (metadata.get("name") or metadata.get("generateName"))
    needed = {key: manifest.get(key) for key in ("apiVersion", "kind")}
    if needs_name or not isinstance(metadata, dict | None):
        needed["metadata.name"] = name
    for key, value in needed.items():
        if not value or not isinstance(value, str):
            raise DocumentError(f"{what} needs a string in {key}, as every Kubernetes object does.")


def _decode(data: bytes, source: str) -> str:
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise DocumentError(f"{source} is not UTF-8 at line {line}. Save it as UTF-8.") from None
    # Where files were concatenated, each has brought its own byte order mark.
    return text.replace("\n\ufeff", "\n")


def _as_json(text: str) -> list[Any]:
    """The JSON objects that the text consists of, or nothing if it is not JSON.

    A YAML parser refuses JSON that is indented with tabs, escapes emoji, or is a stream from jq.
    """
    documents, decoder, at = [], json.JSONDecoder(), len(text) - len(text.lstrip())
    try:
        while text.startswith("{", at):
            document, end = decoder.raw_decode(text, at)
            documents.append(document)
            at = blank.end() if (blank := _BLANK.match(text, end)) else end
    except ValueError:
        return []
    return documents if at == len(text) else []


def _as_yaml(text: str, source: str, once: str | None, text_keys: Container[str]) -> list[Any]:
    import yaml

    from trimtab.kube.yaml.values import TooManyValuesError, build_documents, parse_events

    if len(_TAG_DIRECTIVE.findall(text)) > _MAX_TAG_DIRECTIVES:
        raise DocumentError(f"{source} has over {_MAX_TAG_DIRECTIVES} %TAG lines. Remove them.")
    try:
        events = parse_events(text, MAX_VALUES)
        return build_documents(_refusing_typos(events, source, once), MAX_VALUES, text_keys)
    except TooManyValuesError:
        raise DocumentError(f"{source} expands to over {MAX_VALUES:,} values. Split it.") from None
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        problem = re.sub(r"'[^']{3,}'", "...", error.problem or "it can't be parsed")
        if "nesting depth" in problem:  # Newer parsers have a limit of their own.
            raise RecursionError from None
        if mark and (hint := _hint(text.splitlines()[: mark.line + 1])):
            problem += f" ({hint})"
        raise DocumentError(f"{source} is not valid YAML{place}: {problem}.") from None
    except yaml.YAMLError:
        raise DocumentError(
            f"{source} is not valid YAML: it has a control character, such as a terminal's colour "
            "code. Remove it, and save the file as UTF-8."
        ) from None


def _hint(lines: list[str]) -> str | None:
    """The likely cause of a syntax error in the last of these lines."""
    last = "".join(lines[-1:])
    if last.lstrip().startswith("```"):
        return "remove the Markdown code fence"
    if any(it.startswith("<<<<<<< ") for it in lines):
        return "resolve the merge conflict"
    if any(it.lstrip().startswith(("// ", "/* ")) for it in lines[:1] + lines[-3:]):
        return "a comment starts with #, and JSON has none"
    if "\t" in last:
        return "indent with spaces, not tabs"
    if "\xa0" in "".join(lines[-2:]):
        return _RETYPE
    return "render the template first" if "{{" in last else None


def _refusing_typos(events: Any, source: str, once: str | None) -> Iterator[Any]:
    """Pass the events on, but refuse a no-break space in an indent, and a second key `once`."""
    import yaml

    depth, nodes, last_line, is_seen = 0, 0, -1, False
    for event in events:
        line, end_line = event.start_mark.line, event.end_mark.line
        if isinstance(event, yaml.ScalarEvent):
            if line != last_line and not event.style and _FALSE_SPACE.match(event.value):
                raise DocumentError(f"{source} can't be used at line {line + 1}: {_RETYPE}.")
            if depth == 1 and nodes % 2 == 0 and event.value == once:
                if is_seen:
                    raise DocumentError(
                        f"{source} has a second `{once}` at line {line + 1}. Put a line with --- "
                        "between two objects."
                    )
                is_seen = True
            last_line = end_line
        elif isinstance(event, yaml.DocumentStartEvent):
            nodes, is_seen = 0, False
        # At the top, keys and values take turns.
        nodes += depth == 1 and isinstance(event, yaml.NodeEvent)
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        yield event
