"""Reads YAML or JSON the way kubectl does, however an editor saved it."""

import codecs
import json
import re
from typing import Any, Final

from trimtab.core.errors import TrimtabError
from trimtab.core.values import MAX_DEPTH, Json, NotJsonError, to_json

MAX_BYTES: Final = 16 * 2**20
# Counted after aliases are expanded, since a small file can expand without bound.
MAX_VALUES: Final = 2_000_000

_YAML = "tag:yaml.org,2002:"


class DocumentError(TrimtabError, ValueError):
    """Text that is not usable YAML. The message never quotes it, since it may hold secrets."""


def parse_documents(data: bytes, source: str) -> list[Any]:
    """The documents that are not empty. `source` names the text in errors."""
    if len(data) > MAX_BYTES:
        raise DocumentError(f"{source} is larger than {MAX_BYTES // 2**20} MiB. Split it.")
    text = _decode(data, source)
    try:
        documents = _as_json(text) or _as_yaml(text, source)
        return [to_json(each, "the document") for each in documents if each is not None]
    except RecursionError:
        raise DocumentError(f"{source} is nested over {MAX_DEPTH} levels deep.") from None
    except NotJsonError as error:
        raise DocumentError(f"{source} can't be used: {error}.") from None


def parse_manifests(data: bytes, source: str) -> list[Json]:
    """The Kubernetes objects in a file, with those of any `List` unpacked."""
    manifests = []
    for number, document in enumerate(parse_documents(data, source), start=1):
        is_list = isinstance(document, dict) and str(document.get("kind")).endswith("List")
        items = (document.get("items", document) or []) if is_list else document
        for manifest in items if is_list and isinstance(items, list) else [document]:
            check_manifest(manifest, f"Document {number} of {source}")
            manifests.append(manifest)
    return manifests


def check_manifest(manifest: Any, what: str) -> None:
    if not isinstance(manifest, dict):
        raise DocumentError(f"{what} is not a mapping, so it can't be a Kubernetes object.")
    metadata = manifest.get("metadata")
    name = isinstance(metadata, dict) and (metadata.get("name") or metadata.get("generateName"))
    needed = {key: manifest.get(key) for key in ("apiVersion", "kind")} | {"metadata.name": name}
    for key, value in needed.items():
        if not value or not isinstance(value, str):
            raise DocumentError(f"{what} needs a string in {key}, as every Kubernetes object does.")


def _decode(data: bytes, source: str) -> str:
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise DocumentError(f"{source} is not UTF-8 at line {line}. Save it as UTF-8.") from None


def _as_json(text: str) -> list[Any]:
    # JSON is YAML, except when indented with tabs or when it escapes emoji.
    try:
        return [json.loads(text)] if text.lstrip().startswith("{") else []
    except ValueError:
        return []


def _as_yaml(text: str, source: str) -> list[Any]:
    import yaml

    class Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
        def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
            # To Kubernetes, dates, `=` and `1:30` are strings, and `1e3` is a number.
            tag = super().resolve(kind, value, implicit)
            if kind is not yaml.ScalarNode or not implicit[0]:
                return tag
            if tag in (f"{_YAML}timestamp", f"{_YAML}value") or ":" in value:
                return f"{_YAML}str"
            return (
                f"{_YAML}float" if re.fullmatch(r"[-+]?\d+(\.\d*)?[eE][-+]?\d{1,2}", value) else tag
            )

    try:
        _check_size(yaml.parse(text, Loader), source)
        return list(yaml.load_all(text, Loader))
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        problem = re.sub(r"'[^']{3,}'", "...", error.problem or "it can't be parsed")
        if "nesting depth" in problem:  # Newer parsers have a limit of their own.
            raise RecursionError from None
        if mark and "\t" in "".join(text.splitlines()[mark.line : mark.line + 1]):
            problem += " (indent with spaces, not tabs)"
        elif mark and "\xa0" in "".join(text.splitlines()[: mark.line + 1][-2:]):
            problem += " (retype the no-break space there, which looks like a space)"
        raise DocumentError(f"{source} is not valid YAML{place}: {problem}.") from None
    except DocumentError:
        raise
    except (yaml.YAMLError, ValueError):
        raise DocumentError(
            f"{source} is not valid YAML: it has a control character or a malformed number."
        ) from None


def _check_size(events: Any, source: str) -> None:
    import yaml

    total = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in events:
        if isinstance(event, yaml.AliasEvent):
            total += sizes.get(event.anchor, 1)
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
            total += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = total - start
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1 + len(event.value) // 64
            total += sizes[event.anchor]
        if len(opened) > MAX_DEPTH:
            raise RecursionError
        if total > MAX_VALUES:
            raise DocumentError(f"{source} expands to over {MAX_VALUES:,} values. Split it.")
