"""What an operator can change in a startup handler, through its `settings` argument."""

import difflib
import logging
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Literal

from trimtab.core.errors import PermanentError, TrimtabError


class SettingError(TrimtabError, PermanentError, AttributeError):
    """A setting that does not exist, or a value that it can't take. Trying again won't help."""


def _seconds(default: float | None) -> Any:
    return field(default=default, metadata={"number": float, "optional": True})


def _required_seconds(default: float) -> Any:
    return field(default=default, metadata={"number": float, "zero": True})


def _count(default: int | None) -> Any:
    return field(default=default, metadata={"number": int, "optional": default is None})


class _Section:
    """Refuses unknown names and bad values, so that no setting is silently ignored."""

    if not TYPE_CHECKING:  # Type checkers would take these as leave to use any name.

        def __setattr__(self, name, value):
            if name not in self.__dataclass_fields__:
                raise self._unknown(name)
            rules = self.__dataclass_fields__[name].metadata
            object.__setattr__(self, name, _checked(self._path(name), value, rules))

        def __getattr__(self, name):
            raise AttributeError(name) if name.startswith("_") else self._unknown(name)

    def _path(self, name: str) -> str:
        section = type(self).__name__.removesuffix("Settings").lower()
        return f"settings.{name}" if section == "operator" else f"settings.{section}.{name}"

    def _unknown(self, name: str) -> SettingError:
        known = [each.name for each in fields(self)]  # type: ignore[arg-type]
        close = difflib.get_close_matches(name, known, n=1)
        hint = f"Did you mean {close[0]}?" if close else f"There are: {', '.join(known)}."
        return SettingError(f"Trimtab has no {self._path(name)}. {hint}")


def _checked(path: str, value: Any, rules: Any) -> Any:
    if "choices" in rules and value not in rules["choices"]:
        raise SettingError(f"{path} is one of {rules['choices']}, not {value!r}.")
    if "number" not in rules or (value is None and rules.get("optional")):
        return value
    try:
        number = rules["number"](value)  # A string from the environment is fine.
    except (TypeError, ValueError):
        number = -1
    if not (number > 0 or (number == 0 and rules.get("zero"))):
        raise SettingError(f"{path} must be a positive number, not {value!r}.")
    return number


@dataclass
class DiffsSettings(_Section):
    lists: Literal["items", "whole"] = field(
        default="items", metadata={"choices": ("items", "whole")}
    )
    loose: bool = False


@dataclass
class ExecutionSettings(_Section):
    default_backoff: float = _required_seconds(60)
    max_workers: int = _count(32)
    rerun_failed: bool = True


@dataclass
class NetworkingSettings(_Section):
    request_timeout: float | None = _seconds(65)
    connect_timeout: float | None = _seconds(10)
    error_backoffs: float | Iterable[float] = (0.25, 0.5, 1, 2, 4, 8)


@dataclass
class PersistenceSettings(_Section):
    finalizer: str = "default.trimtab/finalizer"
    remember: Literal["watched", "everything"] = field(
        default="watched", metadata={"choices": ("watched", "everything")}
    )
    store_secret_values: bool = False


@dataclass
class PostingSettings(_Section):
    enabled: bool = True
    level: int = logging.INFO
    loggers: bool = False
    failures: bool = True
    reporting_component: str = "trimtab"


@dataclass
class ProcessSettings(_Section):
    grace_period: float = _required_seconds(15)
    cleanup_timeout: float | None = _seconds(10)


@dataclass
class QueueingSettings(_Section):
    workers: int = _count(16)
    worker_limit: int | None = _count(None)


@dataclass
class ScanningSettings(_Section):
    disabled: bool = False


@dataclass
class WatchingSettings(_Section):
    server_timeout: float | None = _seconds(60)
    client_timeout: float | None = _seconds(None)
    connect_timeout: float | None = _seconds(None)
    inactivity_timeout: float | None = _seconds(70)
    reconnect_backoff: float = _required_seconds(0.1)
    chunk_size: int = _count(500)
    filter_on_server: bool = True


@dataclass
class OperatorSettings(_Section):
    diffs: DiffsSettings = field(default_factory=DiffsSettings)
    execution: ExecutionSettings = field(default_factory=ExecutionSettings)
    networking: NetworkingSettings = field(default_factory=NetworkingSettings)
    persistence: PersistenceSettings = field(default_factory=PersistenceSettings)
    posting: PostingSettings = field(default_factory=PostingSettings)
    process: ProcessSettings = field(default_factory=ProcessSettings)
    queueing: QueueingSettings = field(default_factory=QueueingSettings)
    scanning: ScanningSettings = field(default_factory=ScanningSettings)
    watching: WatchingSettings = field(default_factory=WatchingSettings)
