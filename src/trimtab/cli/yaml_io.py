"""The YAML that commands read and print."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from trimtab.client.manifest_files import read_manifests_at
from trimtab.kube.yaml.documents import MAX_BYTES, parse_manifests
from trimtab.kube.yaml.scalars import read_scalar
from trimtab.values.json import Json
from trimtab.values.text import printable


def as_yaml(documents: Iterable[Json]) -> str:
    import yaml

    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: Any) -> bool:
            return True

    def text(dumper: Dumper, value: str) -> Any:
        # PyYAML quotes only what it would misread itself, and kubectl has other rules.
        is_odd = read_scalar(value) != value or printable(value) != value
        return dumper.represent_scalar("tag:yaml.org,2002:str", value, '"' if is_odd else None)

    Dumper.add_representer(str, text)
    return yaml.dump_all(documents, Dumper=Dumper, sort_keys=False, allow_unicode=True, width=100)


def read_bodies(path: Path, *, recursive: bool = False) -> list[Json]:
    """The objects in a file or a folder. `-` is the standard input."""
    if str(path) == "-":
        return parse_manifests(sys.stdin.buffer.read(MAX_BYTES + 1), "the standard input")
    return read_manifests_at(path, recursive=recursive)


def read_crds(path: Path) -> list[Json]:
    return [it for it in read_bodies(path) if it["kind"] == "CustomResourceDefinition"]
