"""The flags that several commands share, and what they stand for."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from trimtab.cli.loading import Program
from trimtab.client.api import Client
from trimtab.webhooks.address import WebhookOptions

_F = TypeVar("_F", bound=Callable[..., Any])


def _options(*decorators: Callable[[Any], Any]) -> Callable[[_F], _F]:
    def decorate(function: _F) -> _F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


code_options = _options(
    click.argument("files", nargs=-1, type=click.Path(path_type=Path)),
    click.option("-m", "--module", "modules", multiple=True, help="Import a module too."),
)
program_options = _options(
    code_options,
    click.option(
        "--name",
        envvar="TRIMTAB_NAME",
        show_envvar=True,
        help="The operator's name, which keys its state and finalizer.",
    ),
    click.option(
        "--profile",
        type=click.Choice(["kopf", "trimtab"]),
        help="Which defaults to use. Else the import decides.",
    ),
    click.option("-v", "--verbose", is_flag=True, help="Log debug messages."),
)
cluster_options = _options(
    click.option("--kubeconfig", metavar="FILE", help="Use this file instead of KUBECONFIG."),
    click.option("--context", metavar="NAME", help="Use this context, not the current one."),
)
address_options = _options(
    click.option("--webhook-url", metavar="URL", help="Where the API server finds the webhooks."),
    click.option(
        "--webhook-service",
        metavar="[NAMESPACE/]NAME[:PORT]",
        help="Their Service. In a pod, the default is trimtab-NAME-webhooks.",
    ),
)
webhook_options = _options(
    address_options,
    click.option(
        "--webhook-listen",
        metavar="[HOST:]PORT",
        help="Where to listen. Else at the URL, or on port 9443.",
    ),
    click.option(
        "--webhook-cert-dir",
        type=click.Path(exists=True, file_okay=False, path_type=Path),
        help="Use tls.crt, tls.key and ca.crt from there, and make no certificate.",
    ),
)


def webhooks_of(given: dict[str, Any]) -> WebhookOptions:
    return WebhookOptions(
        *(given.get(f"webhook_{it}") for it in ("url", "service", "listen", "cert_dir"))
    )


def program_of(given: dict[str, Any]) -> Program:
    if not given["files"] and not given["modules"]:
        raise click.UsageError("Name the operator's file, or a module with -m.")
    return Program(
        given["files"],
        given["modules"],
        given.get("name"),
        given.get("profile"),
        given.get("formerly", ()),
    )


def client_of(given: dict[str, Any]) -> Client:
    """For commands that someone waits for, so it soon gives up on a cluster that is away."""
    client = Client(given["kubeconfig"], context=given["context"], namespace=given.get("namespace"))
    client._transport.settings.networking.error_backoffs = (0.25, 0.5, 1)
    return client
