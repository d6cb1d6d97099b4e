"""`trimtab freeze` and `trimtab resume`: pause operators through their peering objects."""

import asyncio
import contextlib
from typing import Any

import click

from trimtab.cli.flags import (
    DEV_PRIORITY,
    cluster_options,
    log_options,
    namespace_options,
    namespaces_of,
    server_of,
    set_up_logging,
)
from trimtab.errors import TrimtabError
from trimtab.values.text import printable

_id = click.option("-i", "--id", help="The name to go by. Else user@host.")
_peering = click.option("-P", "--peering", required=True, help="The peering object's name.")


@click.command()
@_peering
@click.option(
    "-t", "--lifetime", type=click.IntRange(1), required=True, help="For so many seconds."
)
@click.option("-p", "--priority", type=int, default=100, show_default=True)
@click.option("--dev", is_flag=True, help=f"With the priority {DEV_PRIORITY}.")
@click.option("-m", "--message", help="A note for whoever reads the peering object.")
@_id
@namespace_options
@cluster_options
@log_options
def freeze(**given: Any) -> None:
    """Pause the operators of a peering that have a lower priority."""
    from trimtab.compat.peering import entry

    own = entry(DEV_PRIORITY if given["dev"] else given["priority"], given["lifetime"]) or {}
    _note(given, own | {"message": given["message"]}, "Froze")


@click.command()
@_peering
@_id
@namespace_options
@cluster_options
@log_options
def resume(**given: Any) -> None:
    """Undo a freeze before its time is up."""
    _note(given, None, "Resumed")


def _note(given: dict[str, Any], own: dict[str, Any] | None, verb: str) -> None:
    from trimtab.client.following import list_all
    from trimtab.compat import peering

    set_up_logging(given)
    name, namespaces = given["peering"], namespaces_of(given)

    async def write() -> int:
        count, peers = 0, {given["id"] or peering.own_id(is_manual=True): own}
        async with contextlib.aclosing(server_of(given)) as server:
            for collection in await peering.collections(server, name, namespaces):
                for body in await list_all(collection):
                    if body["metadata"].get("namespace", "") in namespaces:
                        await peering.note(server, collection.resource, body, peers)
                        count += 1
        return count

    if not asyncio.run(write()):
        kind = "KopfPeering" if namespaces.patterns else "ClusterKopfPeering"
        raise TrimtabError(f"There is no {kind} {name!r} for {namespaces}. Create it, or check -n.")
    click.echo(printable(f"{verb} the peering {name!r} in {namespaces}."))
