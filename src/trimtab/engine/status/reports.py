"""How handlers reach the standard status: through `report`, and through their results."""

from collections.abc import Callable

from trimtab.client.errors import retry_after
from trimtab.core.errors import TrimtabError
from trimtab.core.status import CONDITIONS, FIELDS, MAX_MESSAGE, conditions_of
from trimtab.core.text import shorten
from trimtab.core.values import Json
from trimtab.engine.children.argument import Answer
from trimtab.engine.delivery import send
from trimtab.engine.outbox import Edit, Outbox
from trimtab.engine.services import PassReport
from trimtab.engine.tracked import Tracked
from trimtab.engine.writer import ObjectGoneError
from trimtab.runtime.clock import timestamp

_AFTER_AN_ERROR = 3.0

# Told each report's `ready=`, in any thread. It returns what is to hold of that.
Listener = Callable[[bool | None], bool | None]


class Reporter:
    """A handler's `report` argument. What it is told shows in the standard status."""

    __slots__ = ("_listener", "_tracked")

    def __init__(self, tracked: Tracked, listener: Listener | None = None) -> None:
        self._tracked = tracked
        self._listener = listener

    def __call__(
        self,
        message: str | None = None,
        *,
        version: str | None = None,
        ready: bool | Answer | None = None,
    ) -> None:
        """`ready=False` holds until a handler reports `ready=True`. An empty text clears it."""
        if hasattr(type(ready), "__trimtab_json__"):  # From `children.ready`.
            ready = bool(ready)
        if ready is not None and not isinstance(ready, bool):
            raise TypeError(f"report's ready= is True or False, not a {type(ready).__name__}")
        tracked = self._tracked
        if self._listener is not None:
            ready = self._listener(ready)
        if tracked.status_keeper is not None:
            tracked.status_keeper.report(_text(message), _text(version), ready)
            return
        if not tracked.gone and tracked.kind.is_first("report"):
            tracked.logger.warning(
                "Reports only reach the log, because %s has no standard status. Give its class a "
                "trimtab.StandardStatus, or call trimtab.standard_status().",
                tracked.kind.resource.name,
            )
        if message:
            tracked.logger.info("%s", _text(message))


def _text(value: object) -> str | None:
    return None if value is None else shorten(str(value)[: MAX_MESSAGE + 1], MAX_MESSAGE)


def absorb(tracked: Tracked, edit: Edit, read: Callable[[], Json]) -> None:
    """Take the standard fields out of a result or patch. `read` gives the status that it saw."""
    keeper, status = tracked.status_keeper, edit.patch.get("status")
    if keeper is None or not isinstance(status, dict) or status.keys().isdisjoint(FIELDS):
        return
    seen = read()
    for key in ("ready", "phase", "observedGeneration"):
        is_changed = key in status and status.pop(key) != seen.get(key)
        if is_changed and tracked.kind.is_first((edit.author, key)):
            tracked.logger.warning(
                "%s set status.%s, which is ignored: the standard status works it out. To hold "
                "readiness back, call report(ready=False).",
                edit.author,
                key,
            )
    texts = {key: status.pop(key) for key in ("message", "version") if key in status}
    if news := {key: it or "" for key, it in texts.items() if it != seen.get(key)}:
        keeper.report(_text(news.get("message")), _text(news.get("version")), None)
    if isinstance(status.get("conditions"), list):
        before, now = conditions_of(seen), timestamp()
        edit.conditions = tuple(
            {"lastTransitionTime": now} | it
            for name, it in conditions_of(status).items()
            if name not in CONDITIONS and it != before.get(name)
        )
        del status["conditions"]


async def flush(tracked: Tracked) -> None:
    """Write the standard status by itself."""
    if (keeper := tracked.status_keeper) is None:
        return
    tracked.claim_task()
    try:
        await send(tracked, Outbox())
    except ObjectGoneError:
        return
    except TrimtabError as error:
        if tracked.kind.is_first(("status not written", type(error))):
            tracked.logger.error("Can't write the standard status; will try again. %s", error)
        keeper.show_in(max(_AFTER_AN_ERROR, retry_after(error)))
    else:
        if (observer := tracked.kind.services.observer) is not None:
            observer(
                tracked, PassReport(is_status_only=True, has_more_work=tracked.decoded is not None)
            )
