"""`trimtab import`: finds the CRDs, and writes their models."""

import asyncio
import contextlib
import os
import re
import shutil
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Final

import click

from trimtab.client.api_server import ApiServer
from trimtab.client.files import read_file
from trimtab.client.manifest_files import SUFFIXES, files_at
from trimtab.client.schemas import CRDS
from trimtab.errors import TrimtabError
from trimtab.kube.yaml.documents import MAX_BYTES, check_manifest, objects_in, parse_documents
from trimtab.values.json import Json
from trimtab.values.text import printable, shorten

# A plural, and then a group with a dot in it.
_CRD_NAME: Final = re.compile(r"[a-z][-a-z0-9]*(\.[a-z0-9][-a-z0-9]*){2,}")


def is_crd_name(source: str) -> bool:
    looks_so = _CRD_NAME.fullmatch(source) and not source.endswith(SUFFIXES)
    return bool(looks_so) and not os.path.exists(source)  # noqa: PTH110 (It never raises.)


def import_crds(
    sources: Sequence[str], output: Path | None, connect: Callable[[], ApiServer], *, is_own: bool
) -> None:
    from trimtab.codegen.formatting import formatted
    from trimtab.codegen.imported import imported_module

    if output and output.suffix in SUFFIXES:
        raise TrimtabError(f"The models are Python, so -o takes a file like {output.stem}.py.")
    names = [it for it in sources if is_crd_name(it)]
    installed = asyncio.run(_in_cluster(connect(), names)) if names else {}
    crds = [crd for it in sources for crd in ([installed[it]] if it in names else _in_files(it))]
    module = imported_module(crds, is_own=is_own)
    for warning in module.warnings:
        click.secho(f"Warning: {warning}", fg="yellow", err=True)
    source = formatted(module.source, str(output or "models.py")).encode()
    if output is None:
        click.echo(source, nl=False)
    else:
        _replace(output, source)
        click.echo(printable(f"Wrote {output}, with {', '.join(module.kinds)}."), err=True)


async def _in_cluster(server: ApiServer, names: list[str]) -> dict[str, Json]:
    found = {}
    async with contextlib.aclosing(server):
        for name in names:
            if (crd := await server.get(CRDS, name)) is None:
                raise TrimtabError(
                    f"{name} is neither a file nor a CRD on the cluster. `kubectl get crds` lists "
                    "those."
                )
            found[name] = crd
    return found


def _in_files(source: str) -> list[Json]:
    """The CRDs in a file or a folder. Other documents, such as a kustomization, are ignored."""
    if source != "-" and not os.path.exists(source):  # noqa: PTH110
        raise TrimtabError(
            f"There is no file or folder {source}. For a CRD on the cluster, give its whole name, "
            "like widgets.example.com."
        )
    if source == "-":
        source = "the standard input"
        texts = {source: sys.stdin.buffer.read(MAX_BYTES + 1)}
    else:
        texts = {str(it): read_file(it, "the file") for it in files_at(Path(source))}
    crds, others = [], Counter[str]()
    for name, text in texts.items():
        for body in (
            it for each in parse_documents(text, name, once="kind") for it in objects_in(each)
        ):
            kind = body.get("kind") if isinstance(body, dict) else None
            if kind == "CustomResourceDefinition":
                check_manifest(body, f"A CRD in {name}")
                crds.append(body)
            else:
                others[shorten(kind, 63) if isinstance(kind, str) else "document with no kind"] += 1
    if not crds:
        held = ", ".join(f"{kind} ({count})" for kind, count in others.most_common(10))
        more = ", and more" * (len(others) > 10)
        raise TrimtabError(f"There is no CRD in {source}. It holds: {held or 'nothing'}{more}.")
    return crds


def _replace(output: Path, content: bytes) -> None:
    """The old file stays whole until the new one is."""
    try:
        if output.exists() and not output.is_file():  # A pipe or a device can't be replaced.
            output.write_bytes(content)
            return
        target = output.resolve()
        draft = target.with_name(f".{target.name}.{os.getpid()}")
        try:
            draft.write_bytes(content)
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise TrimtabError(f"Can't write {output}: {error.strerror}.") from None
