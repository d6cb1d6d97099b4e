"""`trimtab wait`: names the objects, and shows them until they are ready."""

import asyncio
import contextlib
import re
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Final

import click

from trimtab.cli.yaml_io import read_bodies
from trimtab.client.api import Client, api_server_of
from trimtab.client.collection import Collection
from trimtab.client.errors import NotReadyError, ReadyTimeoutError
from trimtab.client.waiting import ObjectState, Target, wait_until_ready
from trimtab.errors import TrimtabError
from trimtab.kube.readiness import Outlook
from trimtab.kube.resources import Resource
from trimtab.values.text import duration, printable

_FAILED: Final = 1
_TIMED_OUT: Final = 3
_UNITS: Final = {"": 1, "s": 1, "m": 60, "h": 3600}


@dataclass(frozen=True, slots=True)
class Wanted:
    """The objects as the command line names them."""

    words: tuple[str, ...]
    files: tuple[Path, ...]
    selector: str | None
    everywhere: bool
    recursive: bool

    @property
    def is_by_kind(self) -> bool:
        return self.selector is not None

    def named(self) -> list[tuple[str, str]]:
        """Each `KIND/NAME`, and each name after a `KIND`."""
        words = self.words
        if self.recursive and not self.files:
            raise click.UsageError("-R goes with -f and a folder.")
        if self.is_by_kind:
            if not words or any("/" in word for word in words) or self.files:
                raise click.UsageError(
                    "-l and --all go with a kind, as in `databases -l app=shop`."
                )
            return []
        if self.everywhere:
            raise click.UsageError("-A goes with -l or --all.")
        if words and "/" not in words[0] and words[1:]:
            words = tuple(f"{words[0]}/{name}" for name in words[1:])
        pairs = [word.partition("/")[::2] for word in words]
        if not (pairs or self.files) or not all(kind and name for kind, name in pairs):
            raise click.UsageError(
                "Name the objects: as KIND/NAME, with -f FILE, or as KIND with -l or --all."
            )
        return pairs


def parse_timeout(text: str) -> float:
    if (match := re.fullmatch(r"(\d{1,9}(?:\.\d+)?)([smh]?)", text)) is None:
        raise click.UsageError(f"--timeout takes seconds, or a time like 5m, not {text!r}.")
    return float(match[1]) * _UNITS[match[2]]


def wait(client: Client, wanted: Wanted, timeout: float) -> int:
    async def run() -> None:
        async with client:
            targets = await _targets(client, wanted)
            with _live_table() if sys.stdout.isatty() else _lines() as show:
                await wait_until_ready(targets, timeout, show)

    try:
        asyncio.run(run())
    except NotReadyError as error:
        click.secho(printable(str(error)), err=True, fg="red")
        return _TIMED_OUT if isinstance(error, ReadyTimeoutError) else _FAILED
    except KeyboardInterrupt:
        return 130
    return 0


async def _targets(client: Client, wanted: Wanted) -> list[Target]:
    """One watch serves all the names of a kind in a namespace."""
    named, server = wanted.named(), api_server_of(client)
    if wanted.is_by_kind:
        kinds = [kind for word in wanted.words for kind in word.split(",")]
        where = None if wanted.everywhere else client.namespace
        resources = [await client.resource(kind) for kind in kinds]
        return [
            Target(Collection(server.transport, it, where, wanted.selector)) for it in resources
        ]
    bodies = [it for path in wanted.files for it in read_bodies(path, recursive=wanted.recursive)]
    if not (named or bodies):
        raise TrimtabError(f"There is no object in {', '.join(map(str, wanted.files))}.")
    groups: dict[tuple[Resource, str], dict[str, None]] = {}
    for kind, name in named:
        groups.setdefault((await client.resource(kind), client.namespace), {})[name] = None
    for body in bodies:
        resource = await server.resource_of(body)
        namespace = body["metadata"].get("namespace") or client.namespace
        if "name" not in body["metadata"]:
            raise TrimtabError(f"A {resource.kind} has no name yet. Select it with -l instead.")
        groups.setdefault((resource, namespace), {})[body["metadata"]["name"]] = None
    return [
        Target.named(server.transport, resource, namespace, list(names))
        for (resource, namespace), names in groups.items()
    ]


Show = Callable[[list[ObjectState]], None]


@contextlib.contextmanager
def _lines() -> Iterator[Show]:
    shown: set[str] = set()

    def show(states: list[ObjectState]) -> None:
        lines = [printable(str(it)) for it in states]
        for line in lines:
            if line not in shown:
                click.echo(line)
        shown.clear()
        shown.update(lines)

    yield show


@contextlib.contextmanager
def _live_table() -> Iterator[Show]:
    from rich.console import Console
    from rich.live import Live
    from rich.spinner import Spinner
    from rich.table import Table
    from rich.text import Text

    console, began, spinner = Console(), time.monotonic(), Spinner("dots", style="cyan")
    marks = {Outlook.READY: Text("✓", "green"), Outlook.FAILED: Text("✗", "red")}
    current: list[ObjectState] = []

    def table() -> Table:
        grid, room = Table.grid(padding=(0, 2)), max(3, console.height - 3)
        # Those that are not ready are the last to be cut off.
        rows = current
        if len(rows) > room:
            rows = sorted(rows, key=lambda it: it.readiness.outlook is Outlook.READY)[:room]
        for it in rows:
            cells = (it.title, it.readiness.phase, it.readiness.message)
            grid.add_row(
                marks.get(it.readiness.outlook, spinner), *(Text(printable(c)) for c in cells)
            )
        ready = sum(it.readiness.outlook is Outlook.READY for it in current)
        grid.caption = f"{ready} of {len(current)} ready, {duration(time.monotonic() - began)}"
        grid.caption_justify = "left"
        return grid

    def show(states: list[ObjectState]) -> None:
        nonlocal current
        current = states

    with Live(console=console, get_renderable=table, refresh_per_second=10):
        yield show
