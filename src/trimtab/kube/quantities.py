"""Kubernetes' quantities, like `500m` and `2Gi`."""

import re
from decimal import Context, Decimal
from typing import Final

PATTERN: Final = r"^[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,3})?$"

_QUANTITY = re.compile(PATTERN)
_EXACT: Final = Context(prec=100)
_SUFFIXES: Final = {
    **{f"{it}i": Decimal(1024**power) for power, it in enumerate("KMGTPE", start=1)},
    **{it: Decimal(1000) ** power for power, it in enumerate("num kMGTPE", start=-3)},
}


def parse_quantity(quantity: str | float) -> Decimal:
    """The number that a quantity stands for, like 1024 for "1Ki". Raises ValueError."""
    text = str(quantity)
    if (match := _QUANTITY.fullmatch(text)) is None:
        raise ValueError(f"{quantity!r} is not a quantity, like 2, 500m or 10Gi")
    if (factor := _SUFFIXES.get(match[3])) is None:
        return Decimal(text)
    return _EXACT.multiply(Decimal(text.removesuffix(match[3])), factor)
