"""Logging as Kopf's users set it up: its `configure`, its loggers' names, its object logger."""

import logging
from collections.abc import Mapping, MutableMapping
from typing import Any, Final

from trimtab.app import logs
from trimtab.compat.hierarchies import build_object_reference
from trimtab.compat.types import LogFormat
from trimtab.handlers.event_poster import current_poster
from trimtab.settings import OperatorSettings

_KOPFS_NAMES: Final = {
    "objects": "objects",
    "diffs": "objects",
    "app": "_core.reactor.running",
    "watch": "_cogs.clients.watching",
    "client": "_cogs.clients.api",
    "events": "_core.engines.posting",
    "peering": "_core.engines.peering",
    "webhooks": "_kits.webhooks",
    "activities.login": "activities.authentication",
    **{f"activities.{it}": f"activities.{it}" for it in ("startup", "cleanup", "probe")},
}


def configure(
    debug: bool | None = None,
    verbose: bool | None = None,
    quiet: bool | None = None,
    log_format: LogFormat = LogFormat.FULL,
    log_prefix: bool | None = False,
    log_refkey: str | None = None,
) -> None:
    """Set logging up as `trimtab run` does, for an embedded operator."""
    level = logs.level_for(verbose=bool(debug or verbose), quiet=bool(quiet))
    form = LogFormat(log_format).value
    logs.configure(logs.LogOptions(level, bool(debug), form, log_prefix, log_refkey or "object"))


class _Relay(logging.Filter):
    def __init__(self, theirs: logging.Logger) -> None:
        super().__init__()
        self._theirs = theirs

    def filter(self, record: logging.LogRecord) -> bool:
        record.name = self._theirs.name
        return not self._theirs.disabled and bool(self._theirs.filter(record))


def use_kopfs_names() -> None:
    """Log under Kopf's names. Levels, filters and handlers on either name then apply."""
    logging.getLogger("kopf").parent = logging.getLogger("trimtab")
    for own, other in _KOPFS_NAMES.items():
        ours, theirs = logging.getLogger(f"trimtab.{own}"), logging.getLogger(f"kopf.{other}")
        if ours.parent is not theirs:
            ours.parent = theirs
            ours.addFilter(_Relay(theirs))
            ours.setLevel(ours.level)  # This clears the loggers' cache of effective levels.


class LocalObjectLogger(logging.LoggerAdapter[logging.Logger]):
    """A logger that names the object `body` in each line, and never posts events."""

    def __init__(self, *, body: Mapping[str, Any], settings: OperatorSettings) -> None:
        self._reference, self._settings = build_object_reference(body), settings
        super().__init__(logging.getLogger("trimtab.objects"))

    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> tuple[Any, Any]:
        """Attach the object's reference to a record, as `k8s_ref`."""
        extra = {"k8s_ref": {"name": "", **self._reference}, **(kwargs.get("extra") or {})}
        return msg, {**kwargs, "extra": extra}


class ObjectLogger(LocalObjectLogger):
    """With `settings.posting.loggers`, it posts each line as an event too."""

    def log(self, level: int, msg: object, *args: Any, **kwargs: Any) -> None:
        """Log a line, and post it too if `settings.posting` asks for lines of that level."""
        posting, poster = self._settings.posting, current_poster.get(None)
        if poster is not None and posting.loggers and level >= posting.level:
            poster.post_line(self._reference, level, str(msg) % args if args else str(msg))
        super().log(level, msg, *args, **kwargs)
