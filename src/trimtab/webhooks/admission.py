"""Answers an AdmissionReview by calling a validating or mutating handler."""

import asyncio
import base64
import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final

from aiohttp import web

from trimtab.client.discovery import Discovery
from trimtab.client.wire import parse_header
from trimtab.errors import AdmissionError, ModelError, PermanentError, TemporaryError
from trimtab.handlers.arguments.views import Body, Memo
from trimtab.handlers.calling import filters
from trimtab.handlers.calling.caller import Caller, is_interruption, trace_of
from trimtab.handlers.calling.context import CallContext, snapshot
from trimtab.handlers.calling.edits import Edit
from trimtab.handlers.calling.models import salvaged
from trimtab.handlers.calling.objects import AnyObject, HandledKind, HandledObject
from trimtab.handlers.event_poster import EventPoster
from trimtab.handlers.registry import Handler, Role
from trimtab.kube.json_patches import changes
from trimtab.kube.namespaces import Namespaces
from trimtab.kube.resources import Resource
from trimtab.scheduling.workers import WorkerPermit
from trimtab.state.essence import without_bookkeeping
from trimtab.values.comparing import compare
from trimtab.values.json import MISSING, Json, clone, encode, same, to_json
from trimtab.values.patches import carry_over
from trimtab.values.text import printable, shorten
from trimtab.webhooks.hooks import operations_of
from trimtab.webhooks.https import RefusedError
from trimtab.webhooks.reviews import request_of

_AWAITS_STARTUP: Final = 8.0
_MAX_MESSAGE: Final = 2000
_BREAK: Final = re.compile(r"[^\S ]\s*")


@dataclass(frozen=True, slots=True)
class HookContext:
    """What admission handlers need of the operator."""

    # These call handlers on the webhooks' own event loop, and on the operator's.
    own: Caller
    main: Caller
    discovery: Discovery
    poster: EventPoster
    namespaces: Namespaces
    # The memo of a watched object, by its UID.
    find_memo: Callable[[str], Memo | None]
    # Set once the startup handlers have run.
    has_started: asyncio.Event


class Hook:
    def __init__(self, handlers: list[Handler], context: HookContext) -> None:
        self._handlers = handlers
        self._context = context
        self._kinds: dict[Resource, HandledKind] = {}

    async def answer(self, review: Any, http: web.BaseRequest) -> Json:
        return await self.review(review, dict(http.headers), {})

    async def review(self, review: Any, headers: dict[str, str], sslpeer: Json) -> Json:
        request, context = request_of(review), self._context
        try:
            async with asyncio.timeout(_AWAITS_STARTUP):
                await context.has_started.wait()
        except TimeoutError:
            raise RefusedError(503, "The operator's startup handlers are still running.") from None
        resource = await self._resource(request)
        admission = _Admission(request, {"headers": headers, "sslpeer": sslpeer})
        is_served = not request.get("namespace") or request["namespace"] in context.namespaces
        finalizer = context.own.shared.settings.persistence.finalizer
        if is_served and not admission.is_bookkeeping(finalizer):
            await self._run(admission, resource)
        envelope = {"apiVersion": review.get("apiVersion", "admission.k8s.io/v1")}
        return envelope | {"kind": "AdmissionReview", "response": admission.response()}

    async def _run(self, admission: "_Admission", resource: Resource) -> None:
        context, called = self._context, []
        for handler in self._handlers:
            if handler.callee.function in called or not admission.concerns(handler, resource):
                continue
            # What startup handlers made may be bound to the operator's loop. Handlers get it from
            # `memo` or, if written for Kopf, which has one loop and demands `**kwargs`, anywhere.
            callee = handler.callee
            is_bound = callee.is_async and (callee.is_open or "memo" in callee.arguments)
            caller = context.main if is_bound else context.own
            if (kind := self._kinds.get(resource)) is None:
                kind = self._kinds[resource] = HandledKind(
                    resource, context.poster, caller.shared.memo
                )
            work = admission.run(handler, kind, caller, context.find_memo)
            if is_bound:
                future = asyncio.run_coroutine_threadsafe(work, caller.shared.loop)
                was_selected = await asyncio.wrap_future(future)
            else:
                was_selected = await work
            if was_selected:
                called.append(handler.callee.function)

    async def _resource(self, request: Json) -> Resource:
        named = request["resource"]
        wanted = Resource(named.get("group", ""), named["version"], named["resource"])
        discovery = self._context.discovery
        if wanted not in discovery.resources:
            await discovery.refresh(max_retries=1)
        if wanted not in discovery.resources:
            raise RefusedError(400, "The cluster has no such resource.")
        return discovery.resources[discovery.resources.index(wanted)]


class _Admission:
    """One request, and what its handlers have made of it."""

    def __init__(self, request: Json, peer: Json) -> None:
        self._request, self._peer = request, peer
        self._old: Json | None = request.get("oldObject")
        self._new: Json | None = request.get("object")
        self._edited: Json = self._new or self._old or {}
        self._warnings: list[Any] = []
        self._denial: Json | None = None

    def is_bookkeeping(self, finalizer: str) -> bool:
        """Whether only bookkeeping changes. To deny that would strand a finalizer or migration."""
        old, new = self._old, self._new
        return bool(
            old and new and same(*(without_bookkeeping(it, finalizer) for it in (old, new)))
        )

    def concerns(self, handler: Handler, resource: Resource) -> bool:
        operations, request = operations_of(handler), self._request
        return bool(
            self._denial is None
            and handler.selector
            and handler.selector.select([resource])
            and not {"*", request["operation"]}.isdisjoint(operations)
            and handler.admission.subresource in ("*", request.get("subResource") or None)
        )

    def response(self) -> Json:
        response = {"uid": self._request["uid"], "allowed": self._denial is None}
        if self._warnings:
            response["warnings"] = [_as_warning(str(it)) for it in self._warnings]
        if self._denial is not None:
            response["status"] = self._denial
        elif self._new is not None and (
            patch := list(changes(self._new, self._edited, guarded=False))
        ):
            response["patchType"] = "JSONPatch"
            response["patch"] = base64.b64encode(encode(patch)).decode()
        return response

    async def run(
        self,
        handler: Handler,
        kind: HandledKind,
        caller: Caller,
        find_memo: Callable[[str], Memo | None],
    ) -> bool:
        """Call the handler if its filters select the request. Returns whether they did."""
        body = self._edited if self._edited.get("metadata") else self._edited | {"metadata": {}}
        subject = self._subject(kind, body, find_memo)
        given: Json = {}
        call = CallContext(caller.shared, handler, subject, snapshot(body), given=given)
        try:
            given |= self._arguments(call)
            if not filters.selects_metadata(call, body):
                return False
            obj = self._obj(call, body)
            given["obj"], before = obj, obj and obj.to_body()
            if not filters.selects_object(call, body):
                return False
            await caller.call(call, WorkerPermit())
            self._mutate(call, before, obj and obj.to_body())
        except BaseException as error:
            if is_interruption(error):
                raise
            self._deny(call, error)
        finally:
            self._warnings[:] = (subject.redact(str(it)) for it in self._warnings)
        return True

    def _subject(
        self, kind: HandledKind, body: Json, find_memo: Callable[[str], Memo | None]
    ) -> AnyObject:
        """The object holds its old version first, so that a Secret's old values are hidden too."""
        header, request = parse_header(raw := encode(body)), self._request
        header.name = header.name or request.get("name") or ""
        header.namespace = header.namespace or request.get("namespace") or None
        earlier = raw if self._old is None else encode(self._old)
        subject = HandledObject(kind, header, earlier, find_memo(header.uid))
        subject.hold(header, raw)
        return subject

    def _arguments(self, call: CallContext) -> Json:
        request, sides = self._request, (self._old, self._new)
        old, new = (it and Body(snapshot(it)) for it in sides)
        given = {
            "operation": request["operation"],
            "subresource": request.get("subResource") or None,
            "dryrun": bool(request.get("dryRun")),
            "userinfo": request.get("userInfo") or {},
            "warnings": self._warnings,
            **self._peer,
        }
        diff = None
        if _takes(call.handler, "diff"):
            before, after = (MISSING if it is None else clone(it) for it in sides)
            diff = compare(before, after, None, call.rules).diff
        return given | {"old": old, "new": new, "diff": diff}

    def _obj(self, call: CallContext, body: Json) -> Any:
        """The `obj` argument. One that misfits its model denies a validation, but no deletion."""
        handler, is_wanted = call.handler, _takes(call.handler, "obj")
        if handler.model is None or not is_wanted or self._request.get("subResource") == "scale":
            return None
        try:
            return handler.model.from_body(body)
        except ModelError as error:
            is_leaving = self._new is None or call.obj.deleting
            if handler.role is Role.VALIDATE and not is_leaving:
                raise AdmissionError(str(error), code=422) from None
        return salvaged(handler.model, body)

    def _mutate(self, call: CallContext, before: Json | None, after: Json | None) -> None:
        edited = carry_over(self._edited, before, after) if before and after else self._edited
        if call.patch:
            edit = Edit(str(call.handler), to_json(call.patch, "patch"), tuple(call.patch.fns))
            edited = edit.apply(edited)
        if call.handler.role is Role.VALIDATE and not same(edited, self._edited):
            raise PermanentError(f"{call.handler} edits the object, which only on.mutate may do.")
        self._edited = edited

    def _deny(self, call: CallContext, error: BaseException) -> None:
        is_meant = isinstance(error, PermanentError | TemporaryError)
        text = (str(error) if is_meant else "") or f"{type(error).__name__}: {error}".rstrip(": ")
        if isinstance(error, RecursionError):
            text += ". The object may be nested too deeply"
        message = shorten(call.obj.redact(text), _MAX_MESSAGE)
        code = error.code if isinstance(error, AdmissionError) else None
        self._denial = {"message": message, "code": code if isinstance(code, int) else 500}
        call.obj.logger.log(
            logging.INFO if is_meant else logging.ERROR,
            "%s denied a request to %s it: %s",
            call.handler,
            self._request["operation"].lower(),
            message,
            exc_info=trace_of(error),
        )


def _as_warning(text: str) -> str:
    """It travels in an HTTP header, so the API server drops one with a control character."""
    return shorten(printable(_BREAK.sub(" ", text).strip()), _MAX_MESSAGE)


def _takes(handler: Handler, argument: str) -> bool:
    """Whether the handler or its `when=` takes that argument."""
    when = handler.filters.when
    return argument in (*handler.callee.arguments, *(when.arguments if when else ()))
