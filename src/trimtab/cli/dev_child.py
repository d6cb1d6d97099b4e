"""Starts the operator's process for `trimtab dev`, and turns its output into events."""

import os
import queue
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import IO, Any

import msgspec

from trimtab.cli.dev_protocol import Launch, Message
from trimtab.testing import processes
from trimtab.values.json import encode

# Who sent it, and a message, a line of output, or None once that process has ended.
Event = tuple[object, Any]

_RELOAD_GRACE = 5.0


class Child:
    def __init__(
        self, launch: Launch, environment: dict[str, str], events: "queue.Queue[Event]"
    ) -> None:
        reading, writing = os.pipe()
        self._events = events
        # No bytecode is written (-B): it would hide an edit made within the same second.
        python = [sys.executable, "-P", "-B", "-u"]
        self._process = processes.start(
            [*python, "-m", "trimtab.cli.dev_operator", writing, encode(launch).decode()],
            pass_fds=[writing],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**os.environ, **environment},
        )
        os.close(writing)
        self._readers = [
            self._relay(
                self._process.stdout, lambda line: line.decode(errors="replace").rstrip("\r\n")
            ),
            self._relay(os.fdopen(reading, "rb"), msgspec.json.Decoder(Message).decode),
        ]
        threading.Thread(target=self._await_end, daemon=True).start()

    def go(self) -> None:
        assert self._process.stdin is not None
        with self._process.stdin as stdin:
            stdin.write(b"go\n")

    def stop(self) -> int:
        code = processes.stop(self._process, _RELOAD_GRACE)
        self._join_readers()
        return code

    def _relay(self, stream: IO[bytes] | None, parse: Callable[[bytes], Any]) -> threading.Thread:
        def relay() -> None:
            assert stream is not None
            with stream:
                for line in stream:
                    self._events.put((self, parse(line)))

        thread = threading.Thread(target=relay, daemon=True)
        thread.start()
        return thread

    def _await_end(self) -> None:
        self._process.wait()
        self._join_readers()
        self._events.put((self, None))

    def _join_readers(self) -> None:
        for reader in self._readers:
            reader.join(1)  # A process that it started may still hold a pipe open.
