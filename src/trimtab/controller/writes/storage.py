"""Loads an object's state for a pass, and makes the annotations that save it."""

import functools
import logging
from typing import Any, Final

from msgspec.structs import replace

from trimtab.client.wire import parse_body
from trimtab.controller.changes.ledger import Ledger
from trimtab.controller.objects import ControlledObject
from trimtab.handlers.arguments.logger import objects_logger
from trimtab.scheduling.threads import Threads
from trimtab.state.digests import DigestCache
from trimtab.state.records import ANNOTATIONS_LIMIT, DamagedStateError, State, StateFormat, Subject
from trimtab.values.json import Json, encode
from trimtab.values.patches import merge

# If the object is too large for the server, its state is first halved, and then cut to this size.
_SMALLEST_LIMIT: Final = 1024
# Past either of these, making the state fit would hold up the event loop noticeably.
_LARGE_OBJECT: Final = 100_000
_MANY_RECORDS: Final = 1000


class StateMemory:
    """What this process remembers of one object's state, from pass to pass."""

    __slots__ = ("digested", "last_raw", "revision", "unsaved")

    def __init__(self, first_raw: bytes | None, digested: dict[str, Any] | None = None) -> None:
        # The version to go by if the object turns out to have no state: the last one that had
        # ours or, before that, the first one seen. It mostly shares its bytes with the store.
        self.last_raw = first_raw
        self.revision = 0
        # The values behind the state's digests.
        self.digested = digested
        # State that the server refused, and how often. Passes go on from it.
        self.unsaved: tuple[State, int] | None = None

    def note_version(self, raw: bytes, revision: int) -> None:
        self.last_raw, self.revision = raw, revision

    def note_digests(self, digests: DigestCache) -> None:
        self.digested = digests.values or None

    def note_refused(self, state: State) -> None:
        self.unsaved = (state, self.unsaved[1] + 1 if self.unsaved else 1)

    def note_saved(self) -> None:
        self.unsaved = None


class Storage:
    """The state of one object, for the length of one pass."""

    def __init__(
        self, obj: ControlledObject, memory: StateMemory, essence: Json, threads: Threads
    ) -> None:
        self._obj, self._kind, self._memory = obj, obj.kind, memory
        self._essence = essence
        self._threads = threads
        self._format = obj.kind.state_format
        self._digests = DigestCache(obj.header.uid, dict(memory.digested or {}))
        # What is on the object in our format, if it can be trusted.
        self._stored: State | None = None
        self._written: tuple[State | None, DigestCache] | None = None
        self._limit = ANNOTATIONS_LIMIT
        self._last_patch: Json = {}

    def load(self, body: Json) -> State | None:
        """The state, with whole essences for baselines, unless it `is_outdated`.

        Raises NewerStateError.
        """
        memory, kind = self._memory, self._kind
        state = self._stored = self._read(self._format, body)
        if memory.unsaved:
            return memory.unsaved[0]
        if memory.last_raw and (state.revision if state else 0) < memory.revision:
            # `kubectl replace`, or applying an export, has wiped the state or put an old one back.
            state = self._read(self._format, parse_body(memory.last_raw, kind.resource))
            self._stored = None
        elif state is not None:
            memory.note_version(self._obj.raw, state.revision)
        state = state or self._predecessors_state(body)
        memory.note_digests(self._digests)
        if state is None or self.is_outdated(state):
            return state
        scope, under = kind.handlers.scope, state.scope
        if scope.whole and under == scope:
            return state
        return state.map_baselines(lambda baseline: scope.recall(baseline, under, self._essence))

    def is_outdated(self, state: State) -> bool:
        """Whether it was stored at another version of the kind."""
        return state.api_version != self._kind.resource.api_version

    def reread(self, body: Json, essence: Json) -> State | None:
        """The stored state, with its digests looked up in that essence."""
        subject = self._subject(body, DigestCache(self._obj.header.uid))
        return self._stored and self._format.read(replace(subject, essence=essence))

    def holds(self, ledger: Ledger, body: Json) -> bool:
        """Whether the object has this ledger's state already, so that saving changes nothing."""
        return not self._memory.unsaved and self._is_stored(self._to_store(ledger), body)

    async def save(self, ledger: Ledger, body: Json) -> Json:
        """`body` with the state on it. Call `confirm` once the server has it."""
        wanted = self._to_store(ledger)
        if self._is_stored(wanted, body):
            return body
        tidy, digests = self._without_leftovers(body), DigestCache(self._obj.header.uid)
        subject = self._subject(tidy, digests)
        if wanted is None:
            patch = self._format.erase(subject)
        else:
            self._warn_of_secret(subject)
            wanted = replace(wanted, revision=self._memory.revision + 1)
            write = functools.partial(self._format.write, wanted, subject, self._limit)
            patch = await self._threads.run_alone(write) if self._is_large(wanted) else write()
            self._last_patch = patch
        self._written = (wanted, digests)
        saved: Json = merge(tidy, patch)
        return saved

    def confirm(self, raw: bytes) -> None:
        """The server has stored what `save` last returned, as these bytes."""
        memory = self._memory
        memory.note_saved()
        if self._written is not None:
            (self._stored, digests), self._written = self._written, None
            keeps_revision = self._stored is not None and self._format.has_revisions
            memory.note_version(raw, memory.revision + 1 if keeps_revision else 0)
            memory.note_digests(digests)

    def take_less_room(self) -> bool:
        """Have `save` make a smaller state from now on. False if it is as small as it gets."""
        before, half = self._limit, len(encode(self._last_patch)) // 2
        self._limit = max(_SMALLEST_LIMIT, half if before == ANNOTATIONS_LIMIT else 0)
        return self._limit < before

    def keep_in_memory(self, ledger: Ledger, refusal: Exception) -> None:
        self._written = None
        if self._memory.unsaved is None:
            text = (
                "Its state can't be stored, so after a restart its handlers may run again. Make "
                f"room in its annotations, or have admission allow ours. {refusal}"
            )
            self._obj.warn("StateNotStored", text, logging.ERROR)
        self._memory.note_refused(ledger.state(self._kind.resource.api_version))

    def _predecessors_state(self, body: Json) -> State | None:
        for predecessor in self._kind.predecessors:
            if predecessor.presumed and self._format.erase(self._subject(body, self._digests)):
                # It has our marks too, so it is a copy of an object that we had taken over.
                continue
            if predecessor.format and (state := self._read(predecessor.format, body)):
                self._obj.logger.debug("Taking over the state that an earlier identity left.")
                return state
        return None

    def _is_large(self, state: State) -> bool:
        """Whether to encode it in a thread. A user's own storage may not expect to be in one."""
        is_large = len(self._obj.raw) > _LARGE_OBJECT or len(state.records) > _MANY_RECORDS
        return is_large and self._format.builder is None

    def _is_stored(self, wanted: State | None, body: Json) -> bool:
        if wanted and self._stored:
            return wanted.says_the_same(self._stored)
        return not (wanted or self._stored) and self._without_leftovers(body) is body

    def _to_store(self, ledger: Ledger) -> State | None:
        handlers, state = self._kind.handlers, ledger.state(self._kind.resource.api_version)
        if not (handlers.keeps_state or state.records):
            return None
        return state if handlers.scope.whole else state.map_baselines(handlers.scope.project)

    def _without_leftovers(self, body: Json) -> Json:
        """The body without the state of the identities that `--formerly` names."""
        for predecessor in self._kind.predecessors:
            if predecessor.format and not predecessor.presumed:
                patch = predecessor.format.erase(self._subject(body, self._digests))
                body = merge(body, patch) if patch else body
        return body

    def _read(self, stored_as: StateFormat, body: Json) -> State | None:
        try:
            return stored_as.read(self._subject(body, self._digests))
        except DamagedStateError as error:
            self._obj.logger.warning("Its stored state is ignored, because %s.", error)
            return None

    def _subject(self, body: Json, digests: DigestCache) -> Subject:
        kind, handlers = self._kind, self._kind.handlers
        hide = kind.resource.is_secret and not kind.settings.persistence.store_secret_values
        return Subject(
            body, self._essence, handlers.scope, digests, handlers.reasons, hide, kind.item_lists
        )

    def _warn_of_secret(self, subject: Subject) -> None:
        kind = self._kind
        if kind.resource.is_secret and not subject.hide_values and kind.is_first("secret values"):
            objects_logger.warning(
                "Secrets' values are copied into an annotation, as Kopf does. To store digests "
                "instead, set settings.persistence.store_secret_values = False at startup."
            )
