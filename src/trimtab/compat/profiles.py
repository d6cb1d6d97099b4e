"""The two profiles. Each is only a set of defaults, and an identity."""

import re
from collections.abc import Sequence
from typing import Literal

from trimtab.compat.kopf_format import KOPF_FINALIZER, KopfFormat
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
from trimtab.core.settings import OperatorSettings
from trimtab.core.values import Json

Profile = Literal["trimtab", "kopf"]

_PREFIX = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")


def default_settings(profile: Profile, name: str | None) -> OperatorSettings:
    settings = OperatorSettings()
    settings.persistence.finalizer = finalizer_of(name or DEFAULT_NAME)
    if profile == "kopf":
        settings.diffs.lists = "whole"
        settings.diffs.loose = True
        settings.execution.rerun_failed = False
        settings.persistence.finalizer = KOPF_FINALIZER
        settings.persistence.remember = "everything"
        settings.persistence.store_secret_values = True
        settings.posting.failures = False
    return settings


def make_identity(profile: Profile, name: str | None, formerly: Sequence[str]) -> Identity:
    prefix = prefix_of(name or DEFAULT_NAME)
    own = KopfFormat() if profile == "kopf" else AnnotationFormat(prefix)
    predecessors = [_predecessor(each) for each in formerly]
    if any(each.format == own for each in predecessors):
        raise TrimtabError("--formerly names this operator's present identity. Drop it.")
    if name is None and profile != "kopf":
        presumed = Predecessor(KopfFormat(), lambda each, _: each == KOPF_FINALIZER, presumed=True)
        predecessors.append(presumed)
    return Identity(name or DEFAULT_NAME, own, tuple(predecessors))


def _predecessor(former: str) -> Predecessor:
    if "/" in former:
        return Predecessor(None, lambda finalizer, _: finalizer == former)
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
