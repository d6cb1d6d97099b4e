"""Makes an operator's configuration. A profile is only a set of defaults, and an identity."""

import logging
from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from trimtab.app.config import Config
from trimtab.compat import alias, lifecycles
from trimtab.compat.kopf_format import KopfFormat
from trimtab.compat.loggers import use_kopfs_names
from trimtab.compat.profile import (
    KopfSettings,
    check_formerly,
    kopf_extensions,
    kopf_predecessor,
    presumed_predecessor,
)
from trimtab.handlers.registry import Declarations
from trimtab.settings import OperatorSettings, PeeringSettings
from trimtab.state.annotation import AnnotationFormat
from trimtab.state.essence import PREFIX_SUFFIX
from trimtab.state.identity import (
    DEFAULT_NAME,
    Identity,
    Predecessor,
    finalizer_of,
    named_predecessor,
    prefix_of,
)

Profile = Literal["trimtab", "kopf"]

logger = logging.getLogger("trimtab.app")


class Peer(msgspec.Struct, frozen=True):
    """What the command line, or an embedding program, says of peering."""

    standalone: bool | None = None
    name: str | None = None
    priority: int | None = None
    identity: str | None = None


def make_config(
    declarations: Declarations,
    profile: Profile | None,
    *,
    name: str | None,
    formerly: Sequence[str],
    peer: Peer,
    settings: OperatorSettings | None = None,
    **options: Any,
) -> Config:
    """With no profile, the import decides. `options` are the rest of the Config."""
    profile = profile or ("kopf" if alias.is_used() else "trimtab")
    declarations.check_arguments()
    identity = _identity(profile, name, formerly)
    if settings is None:
        settings = KopfSettings() if profile == "kopf" else OperatorSettings()
    if settings.persistence.finalizer == finalizer_of(DEFAULT_NAME):
        settings.persistence.finalizer = finalizer_of(identity.name)
    settings.execution.lifecycle = settings.execution.lifecycle or lifecycles.chosen()
    _join(settings.peering, peer)
    if profile == "kopf":
        use_kopfs_names()
        settings.execution.lifecycle = settings.execution.lifecycle or lifecycles.asap
        logger.info("Using the Kopf profile: Kopf's defaults, annotations and finalizer.")
        if name:
            logger.info("Under that profile, --name names events and Leases, and keys no state.")
            settings.posting.reporting_instance = name
    else:
        logger.info("Using the Trimtab profile, as the operator %r.", identity.name)
    config = Config(
        declarations,
        settings,
        identity,
        extensions=kopf_extensions(peer.identity, is_kopf_profile=profile == "kopf"),
        refuses_namesakes=profile == "kopf",
        **options,
    )
    settings.peering.clusterwide = not config.namespaces.patterns
    return config


def _join(settings: PeeringSettings, peer: Peer) -> None:
    if peer.name is not None:
        settings.name, settings.mandatory, settings.standalone = peer.name, True, False
    if peer.priority is not None:
        settings.priority, settings.standalone = peer.priority, False
    if peer.standalone is not None:
        settings.standalone = peer.standalone


def _identity(profile: Profile, name: str | None, formerly: Sequence[str]) -> Identity:
    own = AnnotationFormat(prefix_of(name or DEFAULT_NAME))
    predecessors = [_predecessor(each) for each in formerly]
    if profile == "kopf":
        return Identity(name or DEFAULT_NAME, KopfFormat(), tuple(predecessors))
    check_formerly(own, predecessors)
    if name is None:
        predecessors.append(presumed_predecessor())
    return Identity(name or DEFAULT_NAME, own, tuple(predecessors))


def _predecessor(former: str) -> Predecessor:
    """What one value of `--formerly` stands for."""
    if "/" in former:
        return Predecessor(None, lambda finalizer, _: finalizer == former)
    is_ours = "." not in former or former.endswith(PREFIX_SUFFIX)
    if is_ours and not former.startswith("status."):
        return named_predecessor(former.removesuffix(PREFIX_SUFFIX))
    return kopf_predecessor(former)
