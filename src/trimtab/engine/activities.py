"""Runs the startup and cleanup handlers."""

import asyncio
import logging
import time
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from trimtab.core.errors import TrimtabError
from trimtab.core.state import Progress
from trimtab.engine.arguments import client_for
from trimtab.engine.calls import invoke, is_interruption, log_failure, verdict_of
from trimtab.engine.services import Services
from trimtab.registry.handlers import Handler, Role
from trimtab.runtime.workers import Turn


class ActivityError(TrimtabError):
    """A startup or cleanup handler has failed for good."""


async def run_activity(role: Role, handlers: Iterable[Handler], services: Services) -> None:
    """One after another. A failed startup ends it at once; cleanups all get their turn."""
    failed = []
    for handler in handlers:
        if handler.role is role and not await _run(handler, services):
            failed.append(repr(handler.id))
            if role is Role.STARTUP:
                break
    if failed:
        raise ActivityError(f"The {role} handler {', '.join(failed)} failed; see above.")


async def _run(handler: Handler, services: Services) -> bool:
    logger = logging.getLogger(f"trimtab.activities.{handler.role}")
    started, attempts, callee = time.time(), 0, handler.callee
    while True:
        offered = {
            "logger": logger,
            "memo": services.memo,
            "settings": services.settings,
            "activity": handler.role.value,
            "client": client_for(callee, services, None),
            "param": handler.param,
            "retry": attempts,
            "started": datetime.fromtimestamp(started, UTC),
            "runtime": timedelta(seconds=time.time() - started),
        }
        arguments = {name: offered[name] for name in callee.arguments}
        try:
            await invoke(callee, arguments, services, Turn())
        except BaseException as error:
            if is_interruption(error):
                raise
            if isinstance(error, SystemExit):
                raise ActivityError(f"{handler} called sys.exit({error.code!r}).") from None
            attempts += 1
            verdict = verdict_of(error, handler.policy, (attempts, time.time() - started), services)
            log_failure(logger, str(handler), verdict, error)
            if verdict.progress is not Progress.RETRYING:
                return verdict.progress is Progress.DONE
            await asyncio.sleep(verdict.delay)
        else:
            logger.info("%s succeeded.", handler)
            return True
