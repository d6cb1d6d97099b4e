"""What `Secret` has beyond its generated fields."""

import base64
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from pydantic import ConfigDict

from trimtab.k8s._loading import BuiltInKind


class SecretKind(BuiltInKind):
    model_config = ConfigDict(hide_input_in_errors=True)

    if TYPE_CHECKING:
        data: dict[str, str] | None = None
        string_data: dict[str, str] | None = None

    def text(self, key: str) -> str:
        """The value of that key, decoded. As on the server, `string_data` wins over `data`.

        Raises KeyError if there is no such key, and ValueError if its value is not UTF-8 text.
        """
        if self.string_data and key in self.string_data:
            return self.string_data[key]
        if not self.data or key not in self.data:
            keys = ", ".join(self._keys()) or "none"
            raise KeyError(f"The Secret {self.metadata.name} has no key {key!r}. It has: {keys}.")
        try:
            return base64.b64decode(self.data[key], validate=True).decode()
        except ValueError:
            pass  # That error holds the value, so it must not become the next one's context.
        raise ValueError(f"{key!r} in the Secret {self.metadata.name} is not base64 of UTF-8 text.")

    def _keys(self) -> list[str]:
        return sorted({*(self.data or ()), *(self.string_data or ())})

    def __repr_args__(self) -> Iterator[tuple[str, Any]]:
        # The annotations are left out too, since `kubectl apply` copies the values into one.
        yield "name", self.metadata.name
        yield "namespace", self.metadata.namespace
        yield "keys", self._keys()
