"""Loads an object's state for a pass, and makes the annotations that save it."""

import functools
from typing import Final

from msgspec.structs import replace

from trimtab.client.wire import parse_body
from trimtab.core.digests import Vault
from trimtab.core.patches import merge
from trimtab.core.state import ANNOTATIONS_LIMIT, DamagedStateError, State, StateFormat, Subject
from trimtab.core.values import Json, encode
from trimtab.engine.ledger import Ledger
from trimtab.engine.logs import objects_logger
from trimtab.engine.tracked import Tracked

# For an object so large that the server has no room for more, the state is halved, and then this.
_SMALLEST_LIMIT: Final = 1024
# Past either of these, making the state fit would hold up the event loop noticeably.
_LARGE_OBJECT: Final = 100_000
_MANY_RECORDS: Final = 1000


class Storage:
    def __init__(self, tracked: Tracked, essence: Json) -> None:
        self._tracked = tracked
        self._essence = essence
        self._format = tracked.kind.services.identity.format
        self._vault = Vault(tracked.header.uid, dict(tracked.digested or {}))
        # What is on the object in our format, if it can be trusted.
        self._stored: State | None = None
        self._written: tuple[State | None, Vault] | None = None
        self._limit = ANNOTATIONS_LIMIT
        self._last_patch: Json = {}

    def load(self, body: Json) -> State | None:
        """The state, with whole essences for baselines, unless it `is_outdated`.

        Raises NewerStateError.
        """
        tracked = self._tracked
        state = self._stored = self._read(self._format, body)
        if tracked.unsaved:
            return tracked.unsaved[0]
        if tracked.last_raw and (state.revision if state else 0) < tracked.revision:
            # `kubectl replace`, or applying an export, has wiped the state or put an old one back.
            state = self._read(self._format, parse_body(tracked.last_raw, tracked.kind.resource))
            self._stored = None
        elif state is not None:
            tracked.last_raw, tracked.revision = tracked.raw, state.revision
        for predecessor in tracked.kind.predecessors if state is None else ():
            if predecessor.presumed and self._format.erase(self._subject(body, self._vault)):
                continue  # It is a copy of an object that we had taken over already.
            if predecessor.format and (state := self._read(predecessor.format, body)):
                tracked.logger.debug("Taking over the state that an earlier identity left.")
                break
        tracked.digested = self._vault.values or None
        if state is None or self.is_outdated(state):
            return state
        scope, under = tracked.kind.roster.scope, state.scope
        if scope.whole and under == scope:
            return state
        return state.map_baselines(lambda baseline: scope.recall(baseline, under, self._essence))

    def is_outdated(self, state: State) -> bool:
        """Whether it was stored at another version of the kind."""
        return state.api_version != self._tracked.kind.resource.api_version

    def reread(self, body: Json, essence: Json) -> State | None:
        """The stored state, with its digests looked up in that essence."""
        subject = self._subject(body, Vault(self._tracked.header.uid))
        return self._stored and self._format.read(replace(subject, essence=essence))

    def holds(self, ledger: Ledger, body: Json) -> bool:
        """Whether saving it would change nothing."""
        return not self._tracked.unsaved and self._is_stored(self._to_store(ledger), body)

    async def save(self, ledger: Ledger, body: Json) -> Json:
        """`body` with the state on it. Call `confirm` once the server has it."""
        tracked, wanted = self._tracked, self._to_store(ledger)
        if self._is_stored(wanted, body):
            return body
        tidy = self._without_leftovers(body)
        vault = Vault(self._tracked.header.uid)
        subject = self._subject(tidy, vault)
        if wanted is None:
            patch = self._format.erase(subject)
        else:
            self._warn_of_secret(subject)
            wanted = replace(wanted, revision=self._tracked.revision + 1)
            write = functools.partial(self._format.write, wanted, subject, self._limit)
            patch = (
                await tracked.kind.services.threads.run_alone(write)
                if self._is_large(wanted)
                else write()
            )
            self._last_patch = patch
        self._written = (wanted, vault)
        saved: Json = merge(tidy, patch)
        return saved

    def take_less_room(self) -> bool:
        """Have `save` make a smaller state from now on. False if it is as small as it gets."""
        before, half = self._limit, len(encode(self._last_patch)) // 2
        self._limit = max(_SMALLEST_LIMIT, half if before == ANNOTATIONS_LIMIT else 0)
        return self._limit < before

    def keep_in_memory(self, ledger: Ledger, refusal: Exception) -> None:
        tracked, self._written = self._tracked, None
        if tracked.unsaved is None:
            text = (
                "Its state can't be stored, so after a restart its handlers may run again. Make "
                f"room in its annotations, or have admission allow ours. {refusal}"
            )
            tracked.logger.error("%s", text)
            tracked.post_warning("StateNotStored", text)
        state = ledger.state(tracked.kind.resource.api_version)
        tracked.unsaved = (state, tracked.unsaved[1] + 1 if tracked.unsaved else 1)

    def confirm(self, raw: bytes) -> None:
        if self._written is not None:
            tracked, (self._stored, vault), self._written = self._tracked, self._written, None
            keeps_revision = self._stored is not None and self._format.has_revisions
            tracked.revision = tracked.revision + 1 if keeps_revision else 0
            tracked.last_raw, tracked.digested = raw, vault.values or None

    def _is_large(self, state: State) -> bool:
        """Whether to encode it in a thread. A user's own storage may not expect to be in one."""
        is_large = len(self._tracked.raw) > _LARGE_OBJECT or len(state.records) > _MANY_RECORDS
        return is_large and self._format.builder is None

    def _is_stored(self, wanted: State | None, body: Json) -> bool:
        if wanted and self._stored:
            return wanted.says_the_same(self._stored)
        return not (wanted or self._stored) and self._without_leftovers(body) is body

    def _to_store(self, ledger: Ledger) -> State | None:
        kind = self._tracked.kind
        roster, state = kind.roster, ledger.state(kind.resource.api_version)
        if not (roster.keeps_state or state.records):
            return None
        return state if roster.scope.whole else state.map_baselines(roster.scope.project)

    def _without_leftovers(self, body: Json) -> Json:
        """Less the state of identities that we were told are ours."""
        for predecessor in self._tracked.kind.predecessors:
            if predecessor.format and not predecessor.presumed:
                patch = predecessor.format.erase(self._subject(body, self._vault))
                body = merge(body, patch) if patch else body
        return body

    def _read(self, stored_as: StateFormat, body: Json) -> State | None:
        try:
            return stored_as.read(self._subject(body, self._vault))
        except DamagedStateError as error:
            self._tracked.logger.warning("Its stored state is ignored, because %s.", error)
            return None

    def _subject(self, body: Json, vault: Vault) -> Subject:
        kind = self._tracked.kind
        hide = (
            kind.resource.is_secret and not kind.services.settings.persistence.store_secret_values
        )
        return Subject(
            body,
            self._essence,
            kind.roster.scope,
            vault,
            kind.roster.reasons,
            hide,
            kind.item_lists,
        )

    def _warn_of_secret(self, subject: Subject) -> None:
        kind = self._tracked.kind
        if kind.resource.is_secret and not subject.hide_values and kind.is_first("secret values"):
            objects_logger.warning(
                "Secrets' values are copied into an annotation, as Kopf does. To store digests "
                "instead, set settings.persistence.store_secret_values = False at startup."
            )
