"""The logger that handlers get, which knows its object."""

import logging
import sys
import traceback
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trimtab.engine.tracked import Tracked

Logger = logging.Logger | logging.LoggerAdapter[Any]

objects_logger = logging.getLogger("trimtab.objects")
diffs_logger = logging.getLogger("trimtab.diffs")


class ObjectLogger(logging.LoggerAdapter[logging.Logger]):
    """Adds the object's reference to each record as `k8s_ref`, and hides a Secret's values."""

    def __init__(self, tracked: "Tracked", logger: logging.Logger = objects_logger) -> None:
        super().__init__(logger)
        self._tracked = tracked

    def log(self, level: int, msg: object, *args: object, **kwargs: Any) -> None:
        tracked = self._tracked
        posting = tracked.kind.services.settings.posting
        is_posted = posting.loggers and level >= posting.level and self.logger is objects_logger
        if not (is_posted or self.isEnabledFor(level)):
            return
        reference = tracked.reference()
        if is_posted or tracked.kind.resource.is_secret:
            msg, args = tracked.redact(_render(msg, args)), ()
        if is_posted:
            tracked.kind.services.poster.post_line(reference, level, str(msg))
        if tracked.kind.resource.is_secret and (failure := kwargs.pop("exc_info", None)):
            error = failure if isinstance(failure, BaseException) else sys.exception()
            msg = f"{msg}\n{tracked.redact(''.join(traceback.format_exception(error)).rstrip())}"
        kwargs["extra"] = {"k8s_ref": reference, **(kwargs.get("extra") or {})}
        kwargs["stacklevel"] = kwargs.get("stacklevel", 1) + 1
        self.logger.log(level, msg, *args, **kwargs)


def _render(message: object, args: tuple[object, ...]) -> str:
    try:
        is_mapping = len(args) == 1 and isinstance(args[0], Mapping) and args[0]
        return str(message) % (args[0] if is_mapping else args) if args else str(message)
    except (TypeError, ValueError, KeyError):
        return f"{message} {args}"
