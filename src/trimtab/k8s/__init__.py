"""Models of Kubernetes' built-in kinds, in `trimtab.k8s.<group>.<version>`.

The names listed here are what those models, and the ones that `trimtab import` writes, are made of.
"""

from trimtab.schema.field_types import Int32, Int64, Keywords, MayGrow, Quantity
from trimtab.schema.kinds import Kind
from trimtab.schema.shapes import Shape

__all__ = ["Int32", "Int64", "Keywords", "Kind", "MayGrow", "Quantity", "Shape"]
