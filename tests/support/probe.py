"""What the operators under test import, to tell the test what they saw and to wait for it."""

import asyncio
import json
import os
from collections.abc import Mapping
from pathlib import Path

FOLDER = Path(os.environ["PROBE_FOLDER"])
WIDGETS = ("test.example", "v1", "widgets")


def note(call, **values):
    def plain(value):
        return dict(value) if isinstance(value, Mapping) else repr(value)

    line = json.dumps({"call": call, **values}, default=plain) + "\n"
    descriptor = os.open(FOLDER / "notes", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(descriptor, line.encode())
    os.close(descriptor)


def is_open(gate):
    return (FOLDER / f"gate-{gate}").exists()


async def opened(gate):
    while not is_open(gate):
        await asyncio.sleep(0.02)
