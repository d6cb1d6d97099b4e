"""Takes one object along its route, and keeps what each hop would lose."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from trimtab.conversion.hidden_edits import HiderSearch, OutOfTrialsError
from trimtab.conversion.losses import Restorer, find_loss, lost_paths, mark
from trimtab.conversion.reviews import ConversionError, title_of
from trimtab.conversion.routes import Hop
from trimtab.conversion.steps import Draft, Step, UntypedStep
from trimtab.errors import TrimtabError
from trimtab.kube.schemas import ENVELOPE, content_of, prune
from trimtab.state import conversion_annotation as kept
from trimtab.state.records import ANNOTATIONS_LIMIT
from trimtab.values.json import Json
from trimtab.values.paths import Keys

logger = logging.getLogger("trimtab.conversion")


@dataclass(frozen=True, slots=True)
class VersionGraph:
    """A kind's versions, and the ways between them."""

    route: Callable[[str, str], list[tuple[Hop, Step]] | None]
    schema: Callable[[str], Json]
    # The schema in the CRD, which may differ from the model's if the CRD is hand-written.
    served: Callable[[str], Json]
    # The storage version, or None if that is not known, so that any version may be it.
    storage: str | None
    # Whether it is the first time for that warning.
    is_first: Callable[[object], bool]


class ObjectConversion:
    __slots__ = ("_body", "_graph", "_losses")

    def __init__(self, graph: VersionGraph, body: Json) -> None:
        self._graph = graph
        self._body = body
        self._losses: dict[str, Json] = {}

    async def to(self, target: str, *, keeps: bool = True) -> Json:
        """Without `keeps`, it shows what the functions do by themselves."""
        body = self._body
        group, _, source = body["apiVersion"].rpartition("/")
        route = self._graph.route(source, target)
        if route is None:
            raise ConversionError(f"no converter leads from {source} to {target}")
        metadata = body.get("metadata") or {}
        text = (metadata.get("annotations") or {}).get(kept.ANNOTATION)
        found = kept.Kept() if text is None else kept.load(text)
        is_marked = found.has_overflowed or kept.OVERFLOW_LABEL in (metadata.get("labels") or ())
        if is_marked or found.is_newer or found.is_damaged:
            self._check(found, is_marked, source, target)
            metadata = _without(metadata, "labels", kept.OVERFLOW_LABEL)
        if text is not None and not found.is_newer:
            metadata = _without(metadata, "annotations", kept.ANNOTATION)
        self._losses, keeps = found.losses, keeps and not found.is_newer
        content = content_of(body)
        draft = Draft(
            group, body.get("kind", ""), metadata, content, schema=self._graph.served(source)
        )
        for hop, step in route:
            draft = await (self._hop(draft, hop, step) if keeps else _run(step, draft, hop))
        if self._losses and keeps:
            draft.metadata = self._annotated(draft.metadata, target)
        return draft.body(target)

    def _check(self, found: kept.Kept, is_marked: bool, source: str, target: str) -> None:
        storage = self._graph.storage
        if found.is_newer:
            if storage in (None, target):
                raise ConversionError(
                    f"a later release of Trimtab wrote its annotation {kept.ANNOTATION}. Upgrade"
                )
        # One that is marked in the storage version is a stored copy, and this is a read of it.
        elif is_marked and source != storage:
            raise ConversionError(
                f"it was read at {source}, where not all of it fits, so writing it back would lose "
                f"data. Read and edit it at {storage or 'its storage version'} instead"
            )
        else:
            self._warn("is damaged, so what it held is lost")

    def _warn(self, text: str) -> None:
        title = title_of(self._body)
        if self._graph.is_first((title, text)):
            logger.warning("%s: its annotation %s %s.", title, kept.ANNOTATION, text)

    async def _hop(self, draft: Draft, hop: Hop, step: Step) -> Draft:
        source, target = hop
        plain = await _run(step, draft, hop)
        schema = self._graph.schema(target)
        # The server would prune it later, and what that drops must count as lost.
        if schema and isinstance(step, UntypedStep):
            plain.content = prune(plain.content, schema)
        self._losses.pop(source, None)
        converted, waiting = plain, self._losses.pop(target, None)
        if waiting is not None:
            converted = self._restored(
                plain, waiting, schema, Restorer(is_partial=plain.is_partial)
            )
        if waiting is None and not step.is_lossless:
            return converted
        loss = await self._loss(draft, converted, hop)
        if loss is not None and waiting is not None:
            converted, loss = await self._let_edits_win(draft, plain, waiting, loss, hop)
        if loss is not None and step.is_lossless:
            self._losses[source] = loss
        return converted

    def _restored(self, draft: Draft, loss: Json, schema: Json, restorer: Restorer) -> Draft:
        try:
            content = restorer.restore(draft.content, loss, schema)
            if ENVELOPE.isdisjoint(content.keys()):
                return draft.with_content(content)
        except (LookupError, TypeError, ValueError, AttributeError):
            pass
        self._warn("is damaged, so what it held is lost")
        return draft

    async def _loss(self, original: Draft, converted: Draft, hop: Hop) -> Json | None:
        """What the way back would not bring. If that way fails, everything."""
        source, target = hop
        if (route := self._graph.route(target, source)) is None:
            return None
        try:
            for back, step in route:
                converted = await _run(step, converted, back)
            content = converted.content
        except ConversionError as error:
            if self._graph.is_first(hop):
                logger.warning("%s can't go back to %s: %s", title_of(self._body), source, error)
            content = {}
        return find_loss(original.content, content, self._graph.schema(source))

    async def _let_edits_win(
        self, original: Draft, plain: Draft, waiting: Json, loss: Json, hop: Hop
    ) -> tuple[Draft, Json | None]:
        """A kept value is left out if, on the next read, it would override what was written.

        `loss` is that of `original` with all of `waiting` put back.
        """

        def keeping(allows: Callable[[Keys, Json], bool]) -> Draft:
            restorer = Restorer(is_partial=plain.is_partial, allows=allows)
            return self._restored(plain, waiting, self._graph.schema(hop[1]), restorer)

        values: dict[Keys, Json] = {}
        restored = keeping(lambda path, own: values.setdefault(path, own) is own)
        plain_loss = await self._loss(original, plain, hop)
        anyway = set(lost_paths(plain_loss))
        if anyway.issuperset(lost_paths(loss)):
            return restored, loss
        losses = {frozenset(values): loss, frozenset(): plain_loss}

        async def trial(paths: frozenset[Keys]) -> set[Keys]:
            if paths not in losses:
                losses[paths] = await self._loss(original, keeping(lambda it, _: it in paths), hop)
            return set(lost_paths(losses[paths])) - anyway

        marks = {path: mark(own) for path, own in values.items()}
        search = HiderSearch(marks, trial, original.content, plain.content)
        try:
            await search.run()
        except OutOfTrialsError:
            self._warn(f"holds too many values to try, so some may hide an edit made at {hop[0]}")
        allowed = frozenset(values.keys() - search.hiders)
        await trial(allowed)
        return keeping(lambda it, _: it in allowed), losses[allowed]

    def _annotated(self, metadata: Json, target: str) -> Json:
        # A manifest that is being applied may not have been validated yet.
        annotations: Mapping[str, object] = metadata.get("annotations") or {}
        used = sum(len(key) + len(str(text).encode()) for key, text in annotations.items())
        room = ANNOTATIONS_LIMIT - used - len(kept.ANNOTATION)
        text = kept.dump(self._losses, room)
        if (size := len(text.encode())) > room:
            if self._graph.storage in (None, target):
                raise ConversionError(
                    f"what {target} can't express takes {size} bytes, and its annotations have "
                    f"room for {max(0, room)}. Make it smaller, or store it at a version that "
                    "holds those fields"
                )
            self._warn(f"can't hold what {target} lacks, so it is read-only at {target}")
            text = kept.OVERFLOW
        if len(text) > room:
            labels = (metadata.get("labels") or {}) | {kept.OVERFLOW_LABEL: "true"}
            return metadata | {"labels": labels}
        return metadata | {"annotations": {**annotations, kept.ANNOTATION: text}}


async def _run(step: Step, draft: Draft, hop: Hop) -> Draft:
    try:
        return await step.run(draft, *hop)
    except ConversionError:
        raise
    except TrimtabError as error:
        raise ConversionError(f"{step.name} failed: {error}") from error
    except (Exception, SystemExit) as error:
        raise ConversionError(f"{step.name} raised {type(error).__name__}: {error}") from error


def _without(metadata: Json, section: str, key: str) -> Json:
    if key not in (metadata.get(section) or ()):
        return metadata
    metadata = dict(metadata)
    if rest := {name: value for name, value in metadata.pop(section).items() if name != key}:
        metadata[section] = rest
    return metadata
