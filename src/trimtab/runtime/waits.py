"""A sleep that can be cut short."""

import asyncio
import contextlib


async def pause(seconds: float | None, stop: asyncio.Event) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await stop.wait()
