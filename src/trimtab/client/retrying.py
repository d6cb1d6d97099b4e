"""Starts work over when it has lost a race with another writer, like `RetryOnConflict` in Go."""

import contextlib
from collections.abc import Awaitable, Callable
from typing import TypeVar

_T = TypeVar("_T")


async def retry_on(error: type[Exception], attempts: int, work: Callable[[], Awaitable[_T]]) -> _T:
    """Call `work` again at once after that error. The last attempt's error is raised."""
    for _ in range(attempts - 1):
        with contextlib.suppress(error):
            return await work()
    return await work()
