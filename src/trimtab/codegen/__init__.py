"""Writes models from OpenAPI schemas: those of the built-in kinds, and those of imported CRDs.

It is not built on datamodel-code-generator. Version 0.117 of that, with `--field-include-all-keys`,
does keep a list's keys, as `json_schema_extra`. But it makes `Any` of a bare int-or-string, wraps a
quantity in two `RootModel`s, so that `cpu=2` reads back as `Cpu(root=2)`, drops the CEL rules of a
list's scalar items, and splits an object with a `oneOf` into a union of classes, of which a CRD can
keep only what they share. Its classes are also all made on import, while those of the built-in
kinds must be made lazily (see `k8s/_loading.py`).
"""
