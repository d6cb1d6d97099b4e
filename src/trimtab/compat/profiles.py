"""The two profiles. Each is only a set of defaults, and an identity."""

import functools
import logging
import re
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import Any, Literal

import msgspec

from trimtab.app.operator import Config, Extension, Operator
from trimtab.compat import lifecycles
from trimtab.compat.kopf_format import KOPF_FINALIZER, KopfFormat
from trimtab.compat.loggers import use_kopfs_names
from trimtab.compat.logins import configure_libraries
from trimtab.compat.storages import (
    AnnotationsDiffBaseStorage,
    DiffBaseStorage,
    ProgressStorage,
    SmartProgressStorage,
    StatusDiffBaseStorage,
    StatusProgressStorage,
)
from trimtab.core.annotation import AnnotationFormat
from trimtab.core.errors import TrimtabError
from trimtab.core.essence import KOPF_PREFIX, PREFIX_SUFFIX
from trimtab.core.identity import (
    DEFAULT_NAME,
    Identity,
    Predecessor,
    finalizer_of,
    named_predecessor,
    prefix_of,
)
from trimtab.core.namespaces import Namespaces
from trimtab.core.settings import OperatorSettings, PeeringSettings
from trimtab.core.values import Json
from trimtab.registry.handlers import OperatorRegistry, Role

Profile = Literal["trimtab", "kopf"]

_PREFIX = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")

logger = logging.getLogger("trimtab.app")


class Peer(msgspec.Struct, frozen=True):
    """What the command line, or an embedding program, says of peering."""

    standalone: bool | None = None
    name: str | None = None
    priority: int | None = None
    identity: str | None = None


class KopfSettings(OperatorSettings):
    """The settings with the Kopf profile's defaults."""

    def __post_init__(self) -> None:
        self.diffs.lists, self.diffs.loose = "whole", True
        self.diffs.deletion_from_handled = True
        self.execution.rerun_failed, self.execution.reread_after_patch = False, True
        self.peering.standalone = False
        persistence, posting = self.persistence, self.posting
        persistence.finalizer, persistence.remember = KOPF_FINALIZER, "everything"
        persistence.store_secret_values = True
        persistence.progress_storage = SmartProgressStorage()
        persistence.diffbase_storage = AnnotationsDiffBaseStorage()
        posting.failures, posting.event_name_prefix = False, "kopf-event-"
        posting.error_type = "Error"
        posting.reporting_component, posting.reporting_instance = "kopf", "dev"
        self._overlook_unknown_names()


def make_config(
    registry: OperatorRegistry,
    profile: Profile,
    *,
    name: str | None,
    formerly: Sequence[str],
    peer: Peer,
    settings: OperatorSettings | None = None,
    **options: Any,
) -> Config:
    """`options` are the rest of the Config."""
    registry._check_arguments()
    identity = _identity(profile, name, formerly)
    if settings is None:
        settings = KopfSettings() if profile == "kopf" else OperatorSettings()
    if settings.persistence.finalizer == finalizer_of(DEFAULT_NAME):
        settings.persistence.finalizer = finalizer_of(identity.name)
    settings.execution.lifecycle = settings.execution.lifecycle or lifecycles.chosen()
    _join(settings.peering, peer)
    extensions: list[Extension] = [
        _storages,
        functools.partial(_peering, peer.identity),
        _admission,
    ]
    if profile == "kopf":
        use_kopfs_names()
        settings.execution.lifecycle = settings.execution.lifecycle or lifecycles.asap
        extensions.insert(0, _libraries)
        logger.info("Using the Kopf profile: Kopf's defaults, annotations and finalizer.")
        if name:
            logger.info("Under that profile, --name names events and Leases, and keys no state.")
            settings.posting.reporting_instance = name
    else:
        logger.info("Using the Trimtab profile, as the operator %r.", identity.name)
    config = Config(
        registry,
        settings,
        identity,
        extensions=extensions,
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


async def _libraries(operator: Operator, _: AsyncExitStack) -> None:
    config = operator.config
    if all(it.role is not Role.LOGIN for it in config.registry._handlers):
        await configure_libraries(config.kubeconfig, config.context)


async def _storages(operator: Operator, _: AsyncExitStack) -> None:
    """With a storage set, the state is Kopf's, whatever the profile."""
    persistence, identity = operator.config.settings.persistence, operator.config.identity
    progress, diffbase = persistence.progress_storage, persistence.diffbase_storage
    if progress is None and diffbase is None:
        return
    for name, it, kind in (
        ("progress", progress, ProgressStorage),
        ("diffbase", diffbase, DiffBaseStorage),
    ):
        if it is not None and not isinstance(it, kind):
            raise TrimtabError(f"settings.persistence.{name}_storage takes a {kind.__name__}.")
    identity.format = KopfFormat(KOPF_PREFIX, progress, diffbase)
    identity.predecessors = tuple(it for it in identity.predecessors if not it.presumed)
    persistence.remember = "everything"
    _check_formerly(identity.format, identity.predecessors)


async def _peering(identity: str | None, operator: Operator, stack: AsyncExitStack) -> None:
    config, own = operator.config, operator.config.settings.peering
    # An operator that names its peering wants it, even where the default is to stand alone.
    is_named = own.mandatory or own.priority or own.name != "default"
    is_wanted = not own.standalone or (is_named and "standalone" not in own._assigned)
    if config.shards:  # Its own replicas would pause each other.
        if is_wanted and is_named:
            logger.warning("The peering has no effect, since Leases elect the replicas.")
    elif is_wanted:
        from trimtab.compat.peering import Peering, own_id

        namespaces = Namespaces() if own.clusterwide else config.namespaces
        pause = functools.partial(operator.serving.pause, "peering")
        peering = Peering(
            operator.services.client, own, namespaces, identity or own_id(is_manual=False), pause
        )
        await stack.enter_async_context(peering.taking_part())


async def _admission(operator: Operator, stack: AsyncExitStack) -> None:
    if operator.config.settings.admission.server is not None:
        from trimtab.compat.admission import OwnServer

        await stack.enter_async_context(OwnServer(operator).serving())


def _identity(profile: Profile, name: str | None, formerly: Sequence[str]) -> Identity:
    own = AnnotationFormat(prefix_of(name or DEFAULT_NAME))
    predecessors = [_predecessor(each) for each in formerly]
    if profile != "kopf":
        _check_formerly(own, predecessors)
    if name is None and profile != "kopf":
        presumed = Predecessor(KopfFormat(), lambda each, _: each == KOPF_FINALIZER, presumed=True)
        predecessors.append(presumed)
    return Identity(
        name or DEFAULT_NAME, KopfFormat() if profile == "kopf" else own, tuple(predecessors)
    )


def _check_formerly(
    own: AnnotationFormat | KopfFormat, predecessors: Sequence[Predecessor]
) -> None:
    formats = (it.format for it in predecessors if isinstance(it.format, type(own)))
    if any(getattr(it, "places", it) == getattr(own, "places", own) for it in formats):
        raise TrimtabError("--formerly names this operator's present identity. Drop it.")


def _predecessor(former: str) -> Predecessor:
    if "/" in former:
        return Predecessor(None, lambda finalizer, _: finalizer == former)
    if former.startswith("status."):
        name = former.removeprefix("status.")
        stored = KopfFormat(
            KOPF_PREFIX, StatusProgressStorage(name=name), StatusDiffBaseStorage(name=name)
        )
        return Predecessor(stored, lambda finalizer, _: finalizer == KOPF_FINALIZER)
    if "." not in former or former.endswith(PREFIX_SUFFIX):
        return named_predecessor(former.removesuffix(PREFIX_SUFFIX))
    if not _PREFIX.fullmatch(former):
        raise TrimtabError(
            f"--formerly takes an operator's name, a Kopf prefix like {KOPF_PREFIX}, or a "
            f"finalizer's full name, not {former!r}."
        )

    def owns(finalizer: str, metadata: Json) -> bool:
        # Kopf operators with a prefix of their own often keep the default finalizer.
        prefixes = {key.partition("/")[0] for key in metadata.get("annotations") or ()}
        is_only_kopf = former in prefixes and KOPF_PREFIX not in prefixes
        return finalizer.startswith(f"{former}/") or (finalizer == KOPF_FINALIZER and is_only_kopf)

    return Predecessor(KopfFormat(former), owns)
