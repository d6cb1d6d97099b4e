"""Formats log records as text or as JSON, and sets logging up for the commands."""

import functools
import logging
import time
from datetime import UTC, datetime
from typing import Any, Final

import msgspec

from trimtab.values.text import printable_lines

_STANDARD: Final = frozenset(vars(logging.makeLogRecord({}))) | {"message", "asctime", "k8s_ref"}
_SEVERITIES: Final = ((10, "debug"), (20, "info"), (30, "warn"), (40, "error"))


class LogOptions(msgspec.Struct, frozen=True):
    level: int = logging.INFO
    # Whether libraries' debug output is wanted too.
    debug: bool = False
    format: str = "full"
    prefix: bool | None = None
    refkey: str = "object"


def level_for(*, verbose: bool, quiet: bool) -> int:
    if verbose:
        return logging.DEBUG
    return logging.WARNING if quiet else logging.INFO


def configure(options: LogOptions) -> None:
    """Log to stderr, in place of what an earlier call has set up."""
    handler = logging.StreamHandler()
    handler.setFormatter((JsonFormatter if options.format == "json" else TextFormatter)(options))
    root = logging.getLogger()
    root.handlers = [it for it in root.handlers if not isinstance(it.formatter, _Formatter)]
    root.addHandler(handler)
    root.setLevel(options.level)
    if not options.debug:
        logging.getLogger("asyncio").setLevel(logging.WARNING)


def _message(record: logging.LogRecord, with_prefix: bool) -> str:
    reference = getattr(record, "k8s_ref", None)
    if not (reference and with_prefix):
        return record.getMessage()
    namespace = f"{reference['namespace']}/" if reference.get("namespace") else ""
    return f"[{namespace}{reference['name']}] {record.getMessage()}"


@functools.lru_cache(1)
def _local_time(seconds: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


class _Formatter(logging.Formatter):
    def __init__(self, options: LogOptions) -> None:
        super().__init__()
        self.options = options

    def trace(self, record: logging.LogRecord) -> str:
        parts = (record.exc_info and self.formatException(record.exc_info), record.stack_info)
        return "\n".join(part for part in parts if part)


class TextFormatter(_Formatter):
    def format(self, record: logging.LogRecord) -> str:
        text = _message(record, self.options.prefix is not False)
        if record.exc_info or record.stack_info:
            text += f"\n{self.trace(record)}"
        text = printable_lines(text, indent="    ")
        if self.options.format == "plain":
            return text
        when = _local_time(int(record.created))
        if self.options.format == "short":  # For `trimtab dev`, whose terminal shows a table too.
            return f"{when[-8:]} {record.levelname:7} {text}"
        return f"[{when},{record.msecs:03.0f}] {record.name:20.20} [{record.levelname:8}] {text}"


class JsonFormatter(_Formatter):
    _encode = msgspec.json.Encoder(enc_hook=repr).encode

    def format(self, record: logging.LogRecord) -> str:
        entry: dict[str, Any] = {
            "message": _valid(_message(record, bool(self.options.prefix))),
            "timestamp": datetime.fromtimestamp(record.created, UTC).isoformat(),
            "severity": next((name for top, name in _SEVERITIES if record.levelno <= top), "fatal"),
            "logger": record.name,
        }
        if reference := getattr(record, "k8s_ref", None):
            entry[self.options.refkey] = reference
        if trace := self.trace(record):
            entry["exc_info"] = _valid(trace)
        extras = {key: value for key, value in vars(record).items() if key not in _STANDARD}
        try:
            return self._encode(extras | entry).decode()
        except (TypeError, ValueError, RecursionError):
            return self._encode(
                {key: ascii(value) for key, value in extras.items()} | entry
            ).decode()


def _valid(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
