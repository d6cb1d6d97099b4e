"""What the operators under test import, to tell the test what they saw and to wait for it.

A test module imports these names as well, for the operators that it defines as functions.
"""

import asyncio
import json
import os
import signal
import threading
from collections.abc import Mapping
from pathlib import Path

FOLDER = Path(os.environ.get("PROBE_FOLDER", ""))
WIDGETS = ("test.example", "v1", "widgets")
# `Lab.wait_idle` sends this to ask what the operator is doing.
QUESTION = signal.SIGUSR2

_tasks_at_gates = set()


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
    _tasks_at_gates.add(waiter := (asyncio.current_task(), gate))
    try:
        while not is_open(gate):
            await asyncio.sleep(0.02)
    finally:
        _tasks_at_gates.discard(waiter)


def _answer():
    from activity import write_activity

    held = {task for task, gate in _tasks_at_gates if not is_open(gate)}
    write_activity(FOLDER / f"activity-{os.getpid()}", held)


if "PROBE_FOLDER" in os.environ and threading.current_thread() is threading.main_thread():
    signal.signal(QUESTION, lambda *_: asyncio.get_running_loop().call_soon_threadsafe(_answer))
    (FOLDER / f"answers-{os.getpid()}").touch()
