"""`trimtab crd` and `trimtab check`: print the CRDs, and compare them with those in use."""

import asyncio
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from trimtab.client.api import Client
from trimtab.client.crds import read_crd
from trimtab.client.files import read_file
from trimtab.core.breaking import breaking_changes
from trimtab.core.documents import MAX_BYTES, parse_manifests
from trimtab.core.errors import TrimtabError
from trimtab.core.text import printable
from trimtab.core.values import Json

# What kubectl reads as a number or a boolean, though PyYAML would write it bare.
_AMBIGUOUS = re.compile(r"[yYnN]|[-+]?[\d._]+([eE][-+]?\d+)?|[-+]?0[oOxXbB][\da-fA-F_]+")


def as_yaml(documents: Iterable[Json]) -> str:
    import yaml

    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: Any) -> bool:
            return True

    def text(dumper: Dumper, value: str) -> Any:
        is_odd = _AMBIGUOUS.fullmatch(value) or printable(value) != value
        return dumper.represent_scalar("tag:yaml.org,2002:str", value, '"' if is_odd else None)

    Dumper.add_representer(str, text)
    return yaml.dump_all(documents, Dumper=Dumper, sort_keys=False, allow_unicode=True, width=100)


def status_schema() -> str:
    from trimtab.schema.crds import standard_status_fragment

    heading = "# Merge this into each entry of your CRD's spec.versions.\n"
    return heading + as_yaml([standard_status_fragment()])


def read_bodies(path: Path) -> list[Json]:
    """`-` is the standard input."""
    if str(path) == "-":
        return parse_manifests(sys.stdin.buffer.read(MAX_BYTES + 1), "the standard input")
    return parse_manifests(read_file(path, "the file"), str(path))


def crds_in_cluster(client: Client, crds: list[Json]) -> list[Json | None]:
    async def read() -> list[Json | None]:
        async with client:
            return [await read_crd(client, crd["metadata"]["name"]) for crd in crds]

    return asyncio.run(read())


def crds_in_file(path: Path, crds: list[Json]) -> list[Json | None]:
    found = [it for it in read_bodies(path) if it["kind"] == "CustomResourceDefinition"]
    if not found:
        raise TrimtabError(f"There is no CRD in {path}. `trimtab crd` prints what belongs there.")
    for crd in found:
        _check_shape(crd, path)
    by_name = {it["metadata"].get("name"): it for it in found}
    by_kind = {_kind(it): it for it in found}
    return [by_name.get(crd["metadata"]["name"]) or by_kind.get(_kind(crd)) for crd in crds]


def _kind(crd: Json) -> tuple[object, object]:
    return crd["spec"].get("group"), crd["spec"]["names"].get("kind")


def _check_shape(crd: Json, path: Path) -> None:
    """A file has not been through the API server, so compare it with itself first."""
    try:
        breaking_changes(crd, crd)
        is_whole = crd["apiVersion"] == "apiextensions.k8s.io/v1" and crd["spec"]["versions"]
    except (LookupError, TypeError, AttributeError, ArithmeticError):
        is_whole = False
    if not is_whole:
        raise TrimtabError(
            f"{crd['metadata'].get('name')} in {path} is not a well-formed apiextensions.k8s.io/v1 "
            "CRD. `kubectl apply --dry-run=server` says what is wrong with it."
        )


def compare(olds: list[Json | None], crds: list[Json]) -> bool:
    """Prints what it finds, and returns whether all is well."""
    is_well = True
    for old, crd in zip(olds, crds, strict=True):
        name, changes = crd["metadata"]["name"], breaking_changes(old, crd) if old else []
        if changes:
            is_well = False
            count = f"{len(changes)} breaking change{'s' * (len(changes) > 1)}"
            click.secho(f"{name}: {count}", fg="red")
            for change in changes:
                click.echo(f"  {printable(change)}")
        else:
            click.echo(f"{name}: {'no breaking change' if old else 'new, so nothing can break'}")
    return is_well
