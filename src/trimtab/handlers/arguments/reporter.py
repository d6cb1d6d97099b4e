"""The `report` argument, through which a handler reaches the standard status."""

from collections.abc import Callable, Generator
from typing import Any

from trimtab.kube.standard_status import MAX_MESSAGE
from trimtab.values.text import shorten

# Told each report's message, version and `ready`, in any thread.
Listener = Callable[[str | None, str | None, bool | None], None]


class Answer:
    """True or false, awaited or not: a forgotten `await` must never read as ready."""

    __slots__ = ("_value",)

    def __init__(self, value: bool) -> None:
        self._value = value

    def __bool__(self) -> bool:
        return self._value

    def __await__(self) -> Generator[Any, None, bool]:
        yield from ()
        return self._value

    def __eq__(self, other: object) -> bool:
        return other == self._value

    def __hash__(self) -> int:
        return hash(self._value)

    def __int__(self) -> int:
        return int(self._value)

    def __radd__(self, count: int) -> int:
        return count + self._value

    def __repr__(self) -> str:
        return repr(self._value)

    __trimtab_json__ = __bool__


class Reporter:
    """A handler's `report` argument. What it is told shows in the standard status."""

    __slots__ = ("_listener",)

    def __init__(self, listener: Listener) -> None:
        self._listener = listener

    def __call__(
        self,
        message: str | None = None,
        *,
        version: str | None = None,
        ready: bool | Answer | None = None,
    ) -> None:
        """Say how the object is doing. It is a plain call, which is never awaited.

        `message` and `version` go into the fields of those names, and an empty text clears one.
        `ready=False` holds until a handler reports `ready=True`; a reconciler's holds until its
        next run. Raises TypeError if `ready` is no boolean.
        """
        if isinstance(ready, Answer):
            ready = bool(ready)
        if ready is not None and not isinstance(ready, bool):
            raise TypeError(f"report's ready= is True or False, not a {type(ready).__name__}")
        self._listener(report_text(message), report_text(version), ready)


def report_text(value: object) -> str | None:
    return None if value is None else shorten(str(value)[: MAX_MESSAGE + 1], MAX_MESSAGE)
