"""`trimtab migrate`: runs a migration, and shows how far it has got."""

import asyncio
import contextlib
import sys
import time
from collections.abc import Callable, Iterator

import click

from trimtab.client.api import Client
from trimtab.conversion import Migration, migrate_resources

Show = Callable[[Migration], None]


def migrate(client: Client, crd_name: str, *, dry_run: bool, concurrency: int) -> int:
    async def run() -> Migration:
        async with client:
            with _bar() if sys.stdout.isatty() else _lines() as show:
                return await migrate_resources(
                    client, crd_name, dry_run=dry_run, concurrency=concurrency, on_progress=show
                )

    try:
        done = asyncio.run(run())
    except KeyboardInterrupt:
        click.echo("Interrupted. No harm is done; run it again to finish.", err=True)
        return 130
    objects = f"{done.migrated} object{'s' * (done.migrated != 1)} of {done.crd}"
    stored = ", ".join(done.stored_versions)
    click.echo(
        f"{objects} can be stored at {done.storage_version}. Nothing was written, so "
        f"storedVersions is still [{stored}]."
        if dry_run
        else f"{objects} stored at {done.storage_version}. storedVersions is now [{stored}]."
    )
    return 0


def _count(migration: Migration) -> int:
    return migration.migrated + migration.vanished + migration.failed


@contextlib.contextmanager
def _lines() -> Iterator[Show]:
    due = time.monotonic() + 2

    def show(migration: Migration) -> None:
        nonlocal due
        if time.monotonic() > due:
            due = time.monotonic() + 2
            click.echo(f"{_count(migration)} of {migration.total}")

    yield show


@contextlib.contextmanager
def _bar() -> Iterator[Show]:
    from rich import progress

    columns = (progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn())
    with progress.Progress(*columns) as bar:
        task = bar.add_task("", total=None)
        yield lambda it: bar.update(task, total=it.total, completed=_count(it))
