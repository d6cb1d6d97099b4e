"""For tests of `trimtab import`: running what it writes, and comparing the CRDs made from that."""

import contextlib
import json
import sys
import types

from trimtab.schema import definitions
from trimtab.schema.crds import make_crd


@contextlib.contextmanager
def loaded(source, folder):
    """The module of that source. Its kinds are the only ones declared, until the block ends."""
    (file := folder / "imported_models.py").write_text(source, "utf-8")
    module = sys.modules[file.stem] = types.ModuleType(file.stem)
    module.__file__, before = str(file), dict(definitions.declared)
    definitions.declared.clear()
    try:
        exec(compile(source, str(file), "exec"), vars(module))
        yield module
    finally:
        del sys.modules[file.stem]
        definitions.declared.clear()
        definitions.declared.update(before)


def own_crds():
    return [make_crd(versions) for versions in definitions.own_kinds()]


def meaning(crd):
    """The CRD's spec without its prose, its orders that don't count, and what goes unsaid."""
    spec = json.loads(json.dumps(crd["spec"]))
    kind = spec["names"]["kind"]
    spec["names"] = {"singular": kind.lower(), "listKind": f"{kind}List"} | spec["names"]
    spec.setdefault("conversion", {"strategy": "None"})
    for version in spec["versions"]:
        root = version["schema"]["openAPIV3Schema"]
        envelope = {"apiVersion": "string", "kind": "string", "metadata": "object"}
        root["properties"] = {k: {"type": it} for k, it in envelope.items()} | root.get(
            "properties", {}
        )
        version["schema"] = _checks(root)
        for key in ("subresources", "deprecated", "additionalPrinterColumns"):
            version[key] = version.get(key) or None
        for column in version["additionalPrinterColumns"] or ():
            column.setdefault("priority", 0)
    return spec


def _checks(schema):
    kept = {}
    for key, it in schema.items():
        if key == "properties":
            it = {name: _checks(field) for name, field in it.items()}
        elif key in ("items", "additionalProperties", "not") and isinstance(it, dict):
            it = _checks(it)
        elif key in ("allOf", "anyOf", "oneOf"):
            it = [_checks(member) for member in it]
        elif key in ("required", "enum"):
            it = sorted(it, key=repr)
        is_unsaid = it is False or it in ([], {}, "")
        if key in ("default", "additionalProperties", "not") or not (
            is_unsaid or key == "description"
        ):
            kept[key] = it
    return kept
