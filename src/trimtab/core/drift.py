"""Tells, with no request, whether an object still is as it was applied.

Values can't tell that, since the server adds defaults and normalises. But whoever changes or
removes a field takes it from its manager, so there is drift if we no longer own all that we set.
"""

import re
from typing import Any

from trimtab.core.quantities import parse_quantity
from trimtab.core.values import Json, decode

# The server leaves these out of `managedFields`.
_UNOWNED = ("name", "namespace")


def is_intact(manifest: Json, live: Json, manager: str) -> bool:
    """False may be a false alarm, which one apply settles."""
    for entry in live["metadata"].get("managedFields") or ():
        if (entry.get("manager"), entry.get("operation")) == (manager, "Apply"):
            metadata = {k: v for k, v in manifest["metadata"].items() if k not in _UNOWNED}
            wanted = {k: v for k, v in manifest.items() if k not in ("apiVersion", "kind")}
            return _owns(entry.get("fieldsV1") or {}, wanted | {"metadata": metadata}, live)
    return False


def _owns(fields: Json | None, wanted: Any, live: Any) -> bool:
    if fields is None:
        return (wanted == {} and live is not None) or (wanted == [] and not live)
    if not fields:  # It is owned as one value, or is a mapping that has lost all that we set.
        return not isinstance(wanted, dict) or _includes(live, wanted)
    if isinstance(wanted, dict):
        live = live if isinstance(live, dict) else {}
        return all(_owns(fields.get(f"f:{key}"), it, live.get(key)) for key, it in wanted.items())
    if not isinstance(wanted, list):
        return False
    members = [decode(key[2:]) for key in fields if key.startswith("v:")]
    items = [(decode(key[2:]), own) for key, own in fields.items() if key.startswith("k:")]
    return len(members) + len(items) == len(wanted) and all(
        item in members or any(_owns_item(keys, own, item, live) for keys, own in items)
        for item in wanted
    )


def _owns_item(keys: Json, fields: Json, item: Any, live: Any) -> bool:
    # A key that is left out has its default, as a port's protocol does.
    if not isinstance(item, dict) or any(item.get(name, it) != it for name, it in keys.items()):
        return False
    found = (it for it in live or () if all(it.get(name) == own for name, own in keys.items()))
    return _owns(fields, item, next(found, None))


def _includes(live: Any, wanted: Any) -> bool:
    if live is None or wanted == "":  # Built-in kinds leave out, or default, what is empty.
        return not wanted
    if isinstance(wanted, dict):
        return isinstance(live, dict) and all(_includes(live.get(k), v) for k, v in wanted.items())
    if isinstance(wanted, list):
        is_alike = isinstance(live, list) and len(live) == len(wanted)
        return is_alike and all(map(_includes, live, wanted))
    try:
        return bool(live == wanted) or parse_quantity(live) == parse_quantity(wanted)
    except ValueError:
        return False


def clearing(manifest: Json, live: Json, field: str) -> Json | None:
    """The JSON patch operation that makes room for the manifest at a field that the server faults.

    An apply adds to what others have set, which may leave two ports of one name, or two members
    of a union. So the field's parent is put back as the manifest has it.
    """
    *parents, last = re.findall(r"[^.\[\]]+", field) or [""]
    path: list[str] = []
    wanted: Any = manifest
    now: Any = live
    for step in parents:
        if isinstance(now, list):
            item = now[int(step)] if step.isdecimal() and int(step) < len(now) else None
            name = item.get("name") if isinstance(item, dict) else None
            own = next((it for it in wanted if name and it.get("name") == name), None)
        else:
            item, own = now.get(step), wanted.get(step)
        if type(own) is not type(item) or not isinstance(own, dict | list):
            break
        path, wanted, now = [*path, step], own, item
    else:
        if len(path) == 1 and last in now and last not in wanted:
            return {"op": "remove", "path": f"/{path[0]}/{last}"}
    is_part = len(path) > 1 and path[0] != "metadata"
    return {"op": "replace", "path": f"/{'/'.join(path)}", "value": wanted} if is_part else None
