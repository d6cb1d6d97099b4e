"""Runs the handlers that are about no object: startup, cleanup, login and probe."""

import asyncio
import logging
import time
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

from trimtab.core.errors import TrimtabError
from trimtab.core.state import Progress
from trimtab.engine.arguments import client_for
from trimtab.engine.calls import invoke, is_interruption, log_failure, verdict_of
from trimtab.engine.services import Services
from trimtab.registry.handlers import Handler, Role
from trimtab.runtime.workers import Turn


class ActivityError(TrimtabError):
    """One of them has failed for good."""


async def run_activity(
    role: Role, handlers: Iterable[Handler], services: Services
) -> dict[str, Any]:
    """One after another. A failed startup ends it at once; cleanups all get their turn."""
    failed, results = [], {}
    for handler in (it for it in handlers if it.role is role):
        is_done, result = await _run(handler, services)
        if result is not None:
            results[handler.id] = result
        if not is_done:
            failed.append(repr(handler.id))
            if role is Role.STARTUP:
                break
    if failed:
        raise ActivityError(f"The {role} handler {', '.join(failed)} failed; see above.")
    return results


async def _run(handler: Handler, services: Services) -> tuple[bool, Any]:
    logger = logging.getLogger(f"trimtab.activities.{handler.role}")
    started, attempts, callee = time.time(), 0, handler.callee
    while True:
        offered = {
            "logger": logger,
            "memo": services.memo,
            "settings": services.settings,
            "activity": "authentication" if handler.role is Role.LOGIN else handler.role.value,
            "client": client_for(callee, services, None),
            "param": handler.param,
            "retry": attempts,
            "started": datetime.fromtimestamp(started, UTC),
            "runtime": timedelta(seconds=time.time() - started),
        }
        arguments = {name: offered[name] for name in callee.arguments}
        try:
            result = await invoke(
                handler, arguments | dict(callee.indexes_in(services.indexes)), services, Turn()
            )
        except BaseException as error:
            if is_interruption(error):
                raise
            if isinstance(error, SystemExit):
                raise ActivityError(f"{handler} called sys.exit({error.code!r}).") from None
            attempts += 1
            verdict = verdict_of(error, handler.policy, (attempts, time.time() - started), services)
            log_failure(logger, str(handler), verdict, error)
            if verdict.progress is not Progress.RETRYING:
                return verdict.progress is Progress.DONE, None
            await asyncio.sleep(verdict.delay)
        else:
            logger.info("%s succeeded.", handler)
            return True, result
