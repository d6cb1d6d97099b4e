"""The commands and their flags. Each command's work is imported only when it runs."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from trimtab.app.logs import LogOptions
from trimtab.cli.loading import Program
from trimtab.core.errors import TrimtabError
from trimtab.core.text import printable_lines

_F = TypeVar("_F", bound=Callable[..., Any])


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except TrimtabError as error:
            raise click.ClickException(printable_lines(str(error))) from None


def _options(*decorators: Callable[[Any], Any]) -> Callable[[_F], _F]:
    def decorate(function: _F) -> _F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


_program_options = _options(
    click.argument("files", nargs=-1, type=click.Path(path_type=Path)),
    click.option("-m", "--module", "modules", multiple=True, help="Import a module too."),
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
_cluster_options = _options(
    click.option("--kubeconfig", metavar="FILE", help="Use this file instead of KUBECONFIG."),
    click.option("--context", metavar="NAME", help="Use this context, not the current one."),
)


def _program(given: dict[str, Any]) -> Program:
    if not given["files"] and not given["modules"]:
        raise click.UsageError("Name the operator's file, or a module with -m.")
    return Program(
        given["files"], given["modules"], given["name"], given["profile"], given.get("formerly", ())
    )


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="trimtab", prog_name="trimtab")
def cli() -> None:
    """Run, develop and inspect Kubernetes operators."""


@cli.command()
@_program_options
@click.option(
    "-n",
    "--namespace",
    "namespaces",
    multiple=True,
    help="Serve this namespace, or a pattern like 'team-*'. Repeat it for more.",
)
@click.option("-A", "--all-namespaces", is_flag=True, help="Serve every namespace. The default.")
@click.option(
    "--formerly",
    multiple=True,
    metavar="NAME-OR-PREFIX",
    help="Take over the state and finalizer of an earlier name or Kopf prefix.",
)
@click.option("-L", "--liveness", metavar="URL", help="Answer probes there, and at /readyz.")
@_cluster_options
@click.option("-d", "--debug", is_flag=True, help="Log debug messages, asyncio's too.")
@click.option("-q", "--quiet", is_flag=True, help="Log only warnings and errors.")
@click.option(
    "--log-format",
    type=click.Choice(["plain", "full", "json"], case_sensitive=False),
    default="full",
)
@click.option("--log-prefix/--no-log-prefix", default=None, help="Put [namespace/name] first.")
@click.option("--log-refkey", default="object", help="The key for the object in JSON logs.")
@click.option("--standalone", is_flag=True, help="Ignore Kopf's peering objects. The default.")
@click.option("-P", "--peering", hidden=True)
@click.option("-p", "--priority", hidden=True)
@click.option("--dev", is_flag=True, hidden=True)
def run(**given: Any) -> None:
    """Run the operator in FILES against the current cluster."""
    from trimtab.app import logs
    from trimtab.app.health import Endpoint
    from trimtab.cli.running import run_until_signalled, started_file_notifier
    from trimtab.core.namespaces import Namespaces

    if given["namespaces"] and given["all_namespaces"]:
        raise click.UsageError("Give either -n or -A, not both.")
    if given["peering"] or given["priority"] or given["dev"]:
        raise click.UsageError(
            "Trimtab does not take part in Kopf's peering. Drop --peering, --priority and --dev, "
            "and run one replica."
        )
    namespaces = Namespaces(given["namespaces"])
    health = Endpoint.parse(given["liveness"]) if given["liveness"] else None
    is_verbose = given["verbose"] or given["debug"]
    level = logging.DEBUG if is_verbose else logging.WARNING if given["quiet"] else logging.INFO
    logs.configure(
        LogOptions(
            level, given["debug"], given["log_format"], given["log_prefix"], given["log_refkey"]
        )
    )
    config = _program(given).load(
        namespaces=namespaces,
        kubeconfig=given["kubeconfig"],
        context=given["context"],
        health=health,
        on_started=started_file_notifier(),
    )
    run_until_signalled(config)


@cli.command()
@_program_options
@click.option(
    "--apply",
    "manifests",
    multiple=True,
    metavar="YAML",
    type=click.Path(path_type=Path),
    help="Apply this file. Repeat it for more: each is handled before the next is applied.",
)
@click.option(
    "--once",
    is_flag=True,
    help="Exit once the applied objects are handled: with 0, or with 1 on a failure.",
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, min_open=True),
    default=60,
    metavar="SECONDS",
    show_default=True,
    help="How long to wait for each file's objects.",
)
def dev(manifests: tuple[Path, ...], once: bool, timeout: float, **given: Any) -> None:
    """Run the operator in FILES on a private, real control plane, and reload it on edits."""
    from trimtab.cli.dev import DevSession

    raise SystemExit(
        DevSession(_program(given), manifests, verbose=given["verbose"], timeout=timeout).run(
            once=once
        )
    )


@cli.command()
@click.argument("target", metavar="KIND/NAME")
@click.option("-n", "--namespace", help="The object's namespace. Else the context's.")
@_cluster_options
def explain(
    target: str, namespace: str | None, kubeconfig: str | None, context: str | None
) -> None:
    """Show which handlers are done with an object, which wait, why, and for how long."""
    from trimtab.cli.explain import explain_object
    from trimtab.client.api import Client

    kind, _, name = target.partition("/")
    if not kind or not name:
        raise click.UsageError("Name the object as KIND/NAME, as in widgets/example.")
    for line in explain_object(
        Client(kubeconfig, context=context, namespace=namespace), kind, name
    ):
        click.echo(line)


def main() -> None:
    cli(prog_name="trimtab")
