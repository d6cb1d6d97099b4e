"""Gets the connection from login handlers, and again when it expires or is refused."""

import asyncio
import time
from datetime import UTC
from typing import Final

from trimtab.client.auth.connection import Connection
from trimtab.client.auth.logins import AiohttpSession, ConnectionInfo, LoginError, connection_for
from trimtab.handlers.calling.activities import ActivityError, run_activity
from trimtab.handlers.calling.caller import Caller
from trimtab.handlers.registry import Handler, Role

# The least time between two runs of the handlers, which may call an identity provider.
_QUIET: Final = 1.0


class Logins:
    def __init__(self, handlers: list[Handler], caller: Caller) -> None:
        self._handlers, self._caller = handlers, caller
        # The connections, each with the time at which it expires, the best first.
        self._offers: list[tuple[Connection, float]] = []
        self._lock = asyncio.Lock()
        self._ran = float("-inf")

    async def __call__(self, refused: Connection | None) -> Connection:
        """The best connection that has not expired or been refused. Safe on any event loop."""
        offers, loop = self._offers, self._caller.shared.loop
        if offers and offers[0][0] is not refused and offers[0][1] > time.time():
            return offers[0][0]
        return await asyncio.wrap_future(
            asyncio.run_coroutine_threadsafe(self._next(refused), loop)
        )

    async def _next(self, refused: Connection | None) -> Connection:
        async with self._lock:
            self._offers = [
                it for it in self._offers if it[0] is not refused and it[1] > time.time()
            ]
            if not self._offers:
                await asyncio.sleep(self._ran + _QUIET - time.monotonic())
                try:
                    self._offers = await self._log_in()
                finally:
                    self._ran = time.monotonic()
            return self._offers[0][0]

    async def _log_in(self) -> list[tuple[Connection, float]]:
        try:
            results = await run_activity(Role.LOGIN, self._handlers, self._caller)
        except ActivityError as error:
            raise LoginError(str(error)) from None
        for name, result in results.items():
            if not isinstance(result, ConnectionInfo | AiohttpSession):
                raise LoginError(
                    f"The login handler {name!r} must return a ConnectionInfo, or None."
                )
        offers = [
            (connection_for(it, f"the login handler {name!r}"), _expiry_of(it))
            for name, it in sorted(results.items(), key=lambda pair: -pair[1].priority)
            if _expiry_of(it) > time.time()
        ]
        if not offers:
            raise LoginError("No login handler has returned credentials that are still valid.")
        return offers


def _expiry_of(info: ConnectionInfo | AiohttpSession) -> float:
    if not (end := info.expiration):
        return float("inf")
    return end.replace(tzinfo=end.tzinfo or UTC).timestamp()
