"""Kopf's pluggable storages: for each handler's progress, and for the last handled essence."""

import abc
import json
from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypedDict, cast

from trimtab.compat.keys import Keyed, read_annotation, write_annotation
from trimtab.handlers.arguments.views import Body, Patch
from trimtab.state.essence import KOPF_PREFIX, Scope
from trimtab.values import paths
from trimtab.values.json import MISSING, Json, clone, decode, encode
from trimtab.values.patches import merge, nest
from trimtab.values.paths import FieldSpec, Keys


class ProgressRecord(TypedDict, total=False):
    """How far one handler has got with a change, in Kopf's format. Times are ISO 8601 text."""

    started: str | None
    stopped: str | None
    delayed: str | None
    purpose: str | None
    retries: int | None
    success: bool | None
    failure: bool | None
    message: str | None
    subrefs: Collection[str] | None


class _Storage(abc.ABC):  # noqa: B024
    @staticmethod
    def remove_annotations(essence: Json, keys_to_remove: Collection[str]) -> None:
        """Remove those annotations from `essence`, in place."""
        annotations = essence.get("metadata", {}).get("annotations", {})
        for key in annotations.keys() & set(keys_to_remove):
            del annotations[key]

    @staticmethod
    def remove_empty_stanzas(essence: Json) -> None:
        """Remove empty labels, annotations, metadata and status from `essence`, in place."""
        metadata = essence.get("metadata", {})
        for parent, keys in (
            (metadata, ("annotations", "labels")),
            (essence, ("metadata", "status")),
        ):
            for key in (it for it in keys if it in parent and not parent[it]):
                del parent[key]


class _InStatus:
    """What Kopf's two status storages share: a path, in which `{name}` stands for their name."""

    _name: str

    @property
    def field(self) -> Keys:
        """Where in the object the storage keeps its data. Any path can be assigned to it."""
        return self._field

    @field.setter
    def field(self, path: FieldSpec) -> None:
        self._field = self._resolve(path)

    def _resolve(self, path: FieldSpec) -> Keys:
        return _keys(path.format(name=self._name) if isinstance(path, str) else path)


class ProgressStorage(_Storage):
    """The base of `settings.persistence.progress_storage`, which keeps a record per handler."""

    @abc.abstractmethod
    def fetch(self, *, key: str, body: Body) -> ProgressRecord | None:
        """The record of the handler whose id is `key`, or None if `body` has none."""

    @abc.abstractmethod
    def store(self, *, key: str, record: ProgressRecord, body: Body, patch: Patch) -> None:
        """Add to `patch` what stores that handler's record."""

    @abc.abstractmethod
    def purge(self, *, key: str, body: Body, patch: Patch) -> None:
        """Add to `patch` what removes that handler's record."""

    def touch(self, *, body: Body, patch: Patch, value: str | None) -> None:
        """Retries need no write here, so it is called only to remove what Kopf has left."""

    def clear(self, *, essence: Json) -> Json:
        """A copy of the essence, without what this storage has put into the object."""
        return cast(Json, clone(essence))

    def flush(self) -> None:
        """Called after each batch of `store` and `purge`."""


class AnnotationsProgressStorage(Keyed, ProgressStorage):
    """Keeps each handler's record in an annotation under `prefix`.

    `verbose` stores empty fields too, and `v1` also writes the keys of Kopf's older releases.
    """

    def __init__(
        self,
        *,
        prefix: str = KOPF_PREFIX,
        verbose: bool = False,
        touch_key: str = "touch-dummy",
        v1: bool = True,
    ) -> None:
        self._set_prefix(prefix, v1)
        self.verbose, self.touch_key = verbose, touch_key

    def fetch(self, *, key: str, body: Body) -> ProgressRecord | None:
        return cast("ProgressRecord | None", _parsed(read_annotation(self, key, body)))

    def store(self, *, key: str, record: ProgressRecord, body: Body, patch: Patch) -> None:
        shown = {name: it for name, it in record.items() if it is not None or self.verbose}
        write_annotation(self, key, compact(shown), body, patch)

    def purge(self, *, key: str, body: Body, patch: Patch) -> None:
        write_annotation(self, key, None, body, patch)

    def touch(self, *, body: Body, patch: Patch, value: str | None) -> None:
        write_annotation(self, self.touch_key, value, body, patch)

    def clear(self, *, essence: Json) -> Json:
        essence = super().clear(essence=essence)
        keys = essence.get("metadata", {}).get("annotations", ())
        self.remove_annotations(essence, [it for it in keys if it.startswith(f"{self.prefix}/")])
        self.remove_empty_stanzas(essence)
        return essence


class StatusProgressStorage(_InStatus, ProgressStorage):
    """Keeps handlers' records at `field` in the status, which the CRD's schema must allow."""

    def __init__(
        self,
        *,
        name: str = "kopf",
        field: FieldSpec = "status.{name}.progress",
        touch_field: FieldSpec = "status.{name}.dummy",
    ) -> None:
        self._name = name
        self.field, self.touch_field = field, touch_field

    @property
    def touch_field(self) -> Keys:
        """Where Kopf writes a dummy value to trigger a retry. Any path can be assigned to it."""
        return self._touch_field

    @touch_field.setter
    def touch_field(self, path: FieldSpec) -> None:
        self._touch_field = self._resolve(path)

    def fetch(self, *, key: str, body: Body) -> ProgressRecord | None:
        return cast("ProgressRecord | None", value_at(body, (*self.field, key)))

    def store(self, *, key: str, record: ProgressRecord, body: Body, patch: Patch) -> None:
        _put(patch, (*self.field, key), dict(record), body)

    def purge(self, *, key: str, body: Body, patch: Patch) -> None:
        _put(patch, (*self.field, key), None, body)

    def touch(self, *, body: Body, patch: Patch, value: str | None) -> None:
        _put(patch, self.touch_field, value, body)

    def clear(self, *, essence: Json) -> Json:
        essence = _without(_without(super().clear(essence=essence), self.field), self.touch_field)
        self.remove_empty_stanzas(essence)
        return essence


class LeftInStatus(StatusProgressStorage):
    """Reads and removes what older releases of Kopf stored, and stores nothing."""

    def store(self, **_: Any) -> None:
        pass


class MultiProgressStorage(ProgressStorage):
    """Writes to all, and reads from the first that has the record."""

    def __init__(self, storages: Collection[ProgressStorage]) -> None:
        self.storages = storages

    def fetch(self, *, key: str, body: Body) -> ProgressRecord | None:
        found = (it.fetch(key=key, body=body) for it in self.storages)
        return next((it for it in found if it is not None), None)

    def store(self, *, key: str, record: ProgressRecord, body: Body, patch: Patch) -> None:
        for storage in self.storages:
            storage.store(key=key, record=record, body=body, patch=patch)

    def purge(self, *, key: str, body: Body, patch: Patch) -> None:
        for storage in self.storages:
            storage.purge(key=key, body=body, patch=patch)

    def touch(self, *, body: Body, patch: Patch, value: str | None) -> None:
        for storage in self.storages:
            storage.touch(body=body, patch=patch, value=value)

    def flush(self) -> None:
        for storage in self.storages:
            storage.flush()

    def clear(self, *, essence: Json) -> Json:
        for storage in self.storages:
            essence = storage.clear(essence=essence)
        return essence


class SmartProgressStorage(MultiProgressStorage):
    """The default: annotations, and whatever is still in `status`."""

    def __init__(
        self,
        *,
        name: str = "kopf",
        field: FieldSpec = "status.{name}.progress",
        touch_field: FieldSpec = "status.{name}.dummy",
        **annotations: Any,
    ) -> None:
        earlier = LeftInStatus(name=name, field=field, touch_field=touch_field)
        super().__init__([AnnotationsProgressStorage(**annotations), earlier])


class DiffBaseStorage(_Storage):
    """The base of `settings.persistence.diffbase_storage`: the last handled essence, as in Kopf.

    An edit to one of `ignored_fields` is no change.
    """

    ignored_fields: Collection[FieldSpec] = ()

    def __init__(self, ignored_fields: Iterable[FieldSpec] | None = None) -> None:
        self.ignored_fields = list(ignored_fields or ())

    @abc.abstractmethod
    def fetch(self, *, body: Body) -> Json | None:
        """The essence that was last handled, or None if `body` has none stored."""

    @abc.abstractmethod
    def store(self, *, body: Body, patch: Patch, essence: Json) -> None:
        """Add to `patch` what stores `essence` as handled."""

    def build(self, *, body: Body, extra_fields: Iterable[FieldSpec] | None = None) -> Json:
        """The parts of the object in which an edit is a change."""
        scope = Scope(True, tuple(map(_keys, extra_fields or ())))
        essence: Json = clone(scope.essence({"metadata": {}} | dict(body)))
        for keys in (*map(_keys, self.ignored_fields), *self._own_fields(body)):
            essence = _without(essence, keys)
        return essence

    def _own_fields(self, body: Body) -> list[Keys]:
        return []


class AnnotationsDiffBaseStorage(Keyed, DiffBaseStorage):
    """Keeps the last handled essence in the annotation `prefix/key`."""

    def __init__(
        self,
        *,
        prefix: str = KOPF_PREFIX,
        key: str = "last-handled-configuration",
        ignored_fields: Iterable[FieldSpec] | None = None,
        v1: bool = True,
    ) -> None:
        super().__init__(ignored_fields)
        self._set_prefix(prefix, v1)
        self.key = key

    def fetch(self, *, body: Body) -> Json | None:
        return cast("Json | None", _parsed(read_annotation(self, self.key, body)))

    def store(self, *, body: Body, patch: Patch, essence: Json) -> None:
        write_annotation(self, self.key, f"{compact(essence)}\n", body, patch)

    def _own_fields(self, body: Body) -> list[Keys]:
        return [("metadata", "annotations", it) for it in self.make_keys(self.key, body=body)]


class StatusDiffBaseStorage(_InStatus, DiffBaseStorage):
    """Keeps the last handled essence at `field` in the status, which the schema must allow."""

    def __init__(
        self,
        *,
        name: str = "kopf",
        field: FieldSpec = "status.{name}.last-handled-configuration",
        ignored_fields: Iterable[FieldSpec] | None = None,
    ) -> None:
        super().__init__(ignored_fields)
        self._name = name
        self.field = field

    def fetch(self, *, body: Body) -> Json | None:
        return cast("Json | None", _parsed(value_at(body, self.field)))

    def store(self, *, body: Body, patch: Patch, essence: Json) -> None:
        _put(patch, self.field, compact(essence), body)

    def _own_fields(self, body: Body) -> list[Keys]:
        return [self.field]


class MultiDiffBaseStorage(DiffBaseStorage):
    """Writes to all, and reads from the first that has an essence."""

    def __init__(self, storages: Collection[DiffBaseStorage]) -> None:
        super().__init__()
        self.storages = storages

    def fetch(self, *, body: Body) -> Json | None:
        found = (it.fetch(body=body) for it in self.storages)
        return next((it for it in found if it is not None), None)

    def store(self, *, body: Body, patch: Patch, essence: Json) -> None:
        for storage in self.storages:
            storage.store(body=body, patch=patch, essence=essence)

    def build(self, *, body: Body, extra_fields: Iterable[FieldSpec] | None = None) -> Json:
        fields = list(extra_fields or ())
        essence = super().build(body=body, extra_fields=fields)
        for storage in self.storages:
            essence = storage.build(body=Body(essence), extra_fields=fields)
        return essence


def compact(value: Any) -> str:
    """The value as JSON in the way that Kopf writes it: without spaces, and in ASCII."""
    data = encode(value)
    return data.decode() if data.isascii() else json.dumps(value, separators=(",", ":"))


def value_at(body: Mapping[str, Any], keys: Keys) -> Any:
    value = paths.value_at(body.get(keys[0]), keys[1:])
    return None if value is MISSING else value


def _parsed(text: str | None) -> Any:
    return None if text is None else decode(text)


def _keys(path: FieldSpec) -> Keys:
    return tuple(path.split(".") if isinstance(path, str) else map(str, path))


def _put(patch: Json, keys: Keys, value: Any, body: Body) -> None:
    """Set a value in the patch. None removes the field, and is left out if there is no field."""
    if value is not None or value_at(body, keys) is not None or value_at(patch, keys) is not None:
        for key in keys[:-1]:
            patch = patch.setdefault(key, {})
        patch[keys[-1]] = value


def _without(essence: Json, keys: Keys) -> Json:
    """The essence without that field, and without the parents that this leaves empty."""
    parent = value_at(essence, keys[:-1]) if keys[1:] else essence
    if not isinstance(parent, dict) or keys[-1] not in parent:
        return essence
    essence = merge(essence, nest(keys, None))
    return _without(essence, keys[:-1]) if keys[1:] and len(parent) == 1 else essence
