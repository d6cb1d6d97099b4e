"""Makes room for a manifest that is valid by itself, but not beside what others have set.

An apply adds to what is there, which may leave two ports of one name, or two members of a union.
So the part that the server faults is put back as the manifest has it, by a JSON patch.
"""

import copy
import re
from collections.abc import Iterable, Iterator
from typing import Any

from trimtab.kube.apply.dropped_fields import locate
from trimtab.kube.apply.list_members import is_member
from trimtab.kube.apply.managed_fields import Path, other_managers
from trimtab.kube.json_patches import pointer
from trimtab.kube.schemas import content_of
from trimtab.values.json import MISSING, Json

# A JSON pointer's steps, and what the manifest and the live object have there.
_Part = tuple[list[str], Any, Any]


def clearings(manifest: Json, live: Json, causes: list[dict[str, str]]) -> Iterator[list[Json]]:
    """Patches to try in turn. Each later one undoes more of what others have set.

    The first may miss, because the server counts a list's items as the apply would have left them.
    """
    by_cause = [found for it in causes if (found := list(_remedies(manifest, live, it)))]
    previous: list[Json] = []
    for attempt in range(max(map(len, by_cause), default=0)):
        # A cause that has run out of remedies repeats its widest one.
        chosen = (remedies[min(attempt, len(remedies) - 1)] for remedies in by_cause)
        edits = {edit["path"]: edit for remedy in chosen for edit in remedy}
        # An edit is left out if another one replaces something around it.
        patch = [it for at, it in edits.items() if not any(at.startswith(f"{o}/") for o in edits)]
        if patch != previous:
            previous = patch
            yield patch


def in_place_update(
    manifest: Json, live: Json, dropped: Iterable[Path], manager: str
) -> tuple[list[Json], list[Json]]:
    """A patch that does what an apply would, and further edits that each undo something of others'.

    A rule about several fields may fault any of them, or the mapping that holds them. So which
    of those edits are needed can only be tried.
    """
    after = copy.deepcopy(live)
    for path in dropped:
        holder, value = locate(path[:-1], after)[1], locate(path, after)[1]
        if value is not MISSING and not other_managers(path, live, manager):
            del holder[holder.index(value) if is_member(path[-1]) else path[-1][2:]]
    after = _overlaid(after, manifest)
    wanted, before, after = map(_desired_state, (manifest, live, after))
    update = [{"op": "remove", "path": pointer([it])} for it in before if it not in after]
    update += [{"op": "add", "path": pointer([key]), "value": it} for key, it in after.items()]
    undoings = [
        edit
        for path, edit in _additions(wanted, after, [])
        if other_managers(tuple(f"f:{it}" for it in path), live, manager)
    ]
    return update, undoings


def keyless_items(message: str) -> list[Json]:
    """A patch that removes the live object's list items which lack their keys.

    An update may store such an item, and the server then refuses every apply with that message.
    """
    if "typed patch object" in message:  # The faulty item is in the manifest.
        return []
    found = re.findall(r"\s((?:\.\w+)+): element (\d+): associative list with keys", message)
    return [
        {"op": "remove", "path": f"{path.replace('.', '/')}/{index}"}
        for path, index in sorted(found, key=lambda it: -int(it[1]))
    ]


def _remedies(manifest: Json, live: Json, cause: dict[str, str]) -> Iterator[list[Json]]:
    """The edits for one faulted field, from the narrowest to the widest."""
    *parents, last = re.findall(r"[^.\[\]]+", cause.get("field", "")) or [""]
    parts = list(_parts(manifest, live, parents))
    if not parts or parts[0][0] == ["metadata"]:
        return
    path, wanted, now = parts[-1]
    if len(path) == len(parents) == 1 and last in now and last not in wanted:
        yield [{"op": "remove", "path": f"/{path[0]}/{last}"}]
    if cause.get("reason") == "FieldValueDuplicate" and len(parts) >= len(parents) - 1 > 0:
        edits = list(_duplicate_replacements(parts[len(parents) - 2], last))
        if edits:
            yield edits
    # A whole `spec` is never replaced, since that would undo an autoscaler's work, for example.
    for path, wanted, _ in reversed(parts[1:]):
        yield [_replacement(path, wanted)]


def _parts(wanted: Any, now: Any, steps: list[str]) -> Iterator[_Part]:
    """The lists and mappings along a path in the live object, while the manifest has them too."""
    for depth, step in enumerate(steps, start=1):
        if isinstance(now, list):
            item = now[int(step)] if step.isdecimal() and int(step) < len(now) else None
            name = item.get("name") if isinstance(item, dict) else None
            own = next((it for it in wanted if name and it.get("name") == name), None)
        else:
            item, own = now.get(step), wanted.get(step)
        if type(own) is not type(item) or not isinstance(own, dict | list):
            return
        wanted, now = own, item
        yield steps[:depth], wanted, now


def _duplicate_replacements(part: _Part, field: str) -> Iterator[Json]:
    """Edits that replace each other item which has the same unique `field` as one of ours."""
    path, wanted, now = part
    if not isinstance(now, list):
        return
    for index, item in enumerate(now):
        if not (isinstance(item, dict) and field in item):
            continue
        for own in wanted:
            scalars = {key: it for key, it in own.items() if it and isinstance(it, str | int)}
            if own.get(field) == item[field] and not scalars.items() <= item.items():
                yield _replacement([*path, str(index)], own)


def _replacement(path: list[str], value: Any) -> Json:
    return {"op": "replace", "path": pointer(path), "value": value}


def _desired_state(body: Json) -> Json:
    return {key: it for key, it in content_of(body).items() if key != "status"}


def _overlaid(now: Any, wanted: Any) -> Any:
    """The live value with the manifest's set in it. Lists merge only if their items have names."""
    if isinstance(now, dict) and isinstance(wanted, dict):
        return now | {key: _overlaid(now.get(key), it) for key, it in wanted.items()}
    if (present := _by_name(now)) and (own := _by_name(wanted)):
        return list(_overlaid(present, own).values())
    return wanted


def _by_name(items: Any) -> Json | None:
    if not isinstance(items, list):
        return None
    named = {str(it["name"]): it for it in items if isinstance(it, dict) and "name" in it}
    return named if len(named) == len(items) else None


def _additions(wanted: Json, now: Json, at: list[str]) -> Iterator[tuple[list[str], Json]]:
    """Each path where the live object has more than the manifest, with the edit to remove it."""
    for key, value in now.items():
        path = [*at, key]
        if key not in wanted:
            yield path, {"op": "remove", "path": pointer(path)}
        elif isinstance(value, dict):
            yield from _additions(wanted[key], value, path)
        elif value != wanted[key]:
            yield path, _replacement(path, wanted[key])
