"""Says what to do when a CRD gets other versions, in an upgrade or a rollback."""

import re
from typing import Final

from trimtab.kube.schemas import served_versions
from trimtab.values.json import Json

_VERSION = re.compile(r"v(\d{1,9})(?:(alpha|beta)(\d{1,9}))?")
_STAGES: Final = {"alpha": 0, "beta": 1, None: 2}


def dropped_stored_versions(old: Json, new: Json) -> list[str]:
    """Advice on the versions that `new` lacks though objects may be stored in them.

    The API server refuses such a CRD, whatever else is done.
    """
    stored, kept = _stored(old), _names(new)
    lost = [it for it in stored if it not in kept]
    was, now = _storage(old), _storage(new)
    migrate = f"`trimtab migrate {old['metadata']['name']}` or `run --migrate`"
    if was not in lost:
        return [
            f"{it} is dropped, but objects may still be stored in it. Keep it until {migrate} "
            f"has moved them to {was}"
            for it in lost
        ]
    if not _is_newer(was, now):
        return [
            f"{was} is dropped, but it is still the storage version. First deploy code that has "
            f"{' and '.join([*lost, now])}, with storage=True on {now}, and let {migrate} move "
            "the objects"
        ]
    # A file has no status, so it does not tell whether the objects have been migrated.
    is_migrated = (old.get("status") or {}).get("storedVersions") == [was]
    return [
        f"this code is older than the CRD in use: it lacks {was}, in which "
        f"{'all objects are' if is_migrated else 'objects may be'} stored, so it can't read them. "
        f"Use code that has {was}. To roll back, first deploy code that has "
        f"{' and '.join([now, *lost])}, with storage=True on {now}, and let it move the objects "
        "back with --migrate"
    ]


def rollback_notes(old: Json, new: Json) -> list[str]:
    """What follows from each step back that the API server allows."""
    was, now, stored = _storage(old), _storage(new), _stored(old)
    kept, served, notes = _names(new), served_versions(old), []
    if any(it not in kept for it in stored):
        return []
    for name in served:
        if name not in kept and all(_is_newer(name, it) for it in kept):
            notes.append(
                f"{name} is dropped. No object is stored in it, but its clients must go back to "
                f"{now}. Install this CRD along with this code, which can't convert to {name}"
            )
    if _is_newer(was, now):
        notes.append(
            f"the storage version goes back from {was} to {now}. Keep {was} and its converters "
            "until the objects have been migrated back"
        )
    for name in served_versions(new):
        if name not in served and _is_newer(was, name):
            notes.append(
                f"{name} is not served by the CRD in use. Install this CRD along with this code, "
                f"or whatever uses {name} finds no objects"
            )
    return notes


def _is_newer(one: str, other: str) -> bool:
    """By the order in which a project releases them: v1beta1, v1, v2alpha1. False if unknown."""
    ages = [_VERSION.fullmatch(str(it)) for it in (one, other)]
    keys = [(int(it[1]), _STAGES[it[2]], int(it[3] or 0)) for it in ages if it]
    return len(keys) == 2 and keys[0] > keys[1]


def _names(crd: Json) -> list[str]:
    return [it["name"] for it in crd["spec"]["versions"]]


def _storage(crd: Json) -> str:
    """Empty for a CRD from a file that names none."""
    return str(next((it["name"] for it in crd["spec"]["versions"] if it.get("storage")), ""))


def _stored(crd: Json) -> list[str]:
    """A file does not say what is stored, so its storage version stands for that."""
    stored = (crd.get("status") or {}).get("storedVersions") or filter(None, [_storage(crd)])
    return [str(it) for it in stored]
