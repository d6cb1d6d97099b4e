"""Which fields identify the items of each list in a kind, as its OpenAPI schema declares."""

from collections.abc import Mapping
from typing import Final

import msgspec

from trimtab.values.paths import Keys


class ListKeys(msgspec.Struct, frozen=True):
    """A tree shaped like the object, holding only the branches that lead to a keyed list."""

    keys: Keys = ()
    fields: Mapping[str, "ListKeys"] = {}
    # For a list's items, or a map's values.
    others: "ListKeys | None" = None

    def child(self, name: str | None = None) -> "ListKeys":
        """The keys below a field or, with no name, inside a list's items."""
        return (self.fields.get(name) if name else None) or self.others or NO_KEYS


NO_KEYS: Final = ListKeys()
