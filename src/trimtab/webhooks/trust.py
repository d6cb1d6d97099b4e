"""Compares a webhook's `clientConfig` with ours."""

import base64

from trimtab.values.json import Json


def trusts(config: Json, authorities: bytes) -> bool:
    """Whether its bundle has these. It may have more, or replicas would overwrite each other."""
    from trimtab.webhooks.certificates import blocks

    return set(blocks(authorities)) <= set(blocks(base64.b64decode(config.get("caBundle") or "")))


def is_same_place(config: Json, ours: Json) -> bool:
    return all(config.get(key) == ours.get(key) for key in ("url", "service"))
