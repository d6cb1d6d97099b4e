"""Small Kopf operators, each with a script. The same file runs under Kopf and under Trimtab.

A step of a script is `(what, name, argument)`: see `stage.py`. Handlers note only what does not
depend on timing.
"""

import asyncio
import os
import time
from dataclasses import dataclass

SCENARIOS = {}
W = ("test.example", "v1", "widgets")
LONG = "a-handler-whose-id-is-far-longer-than-the-sixty-three-characters-of-a-key"


@dataclass
class Scenario:
    declare: object
    script: tuple
    # Whether calls of one step may come in any order.
    is_unordered: bool
    # For a deliberate difference, how `docs/kopf.md` begins its line.
    differs: str | None


def scenario(*script, unordered=False, differs=None):
    def add(declare):
        SCENARIOS[declare.__name__] = Scenario(declare, script, unordered, differs)

    return add


def create(name="w", metadata=None, **spec):
    return "create", name, {"spec": spec, "metadata": metadata or {}}


def edit(name="w", **spec):
    return "patch", name, {"spec": spec}


def label(name="w", **labels):
    return "patch", name, {"metadata": {"labels": labels}}


def annotate(name="w", **annotations):
    return "patch", name, {"metadata": {"annotations": annotations}}


def set_status(name="w", **status):
    return "status", name, {"status": status}


def delete(name="w"):
    return "delete", name, None


def gate(name):
    return "open", name, None


STOP, START = ("stop", None, None), ("start", None, None)
LIFE = (create(n=1), edit(n=2), delete())


def note(call, **values):
    from probe import note

    note(call, **values)


def is_open(name):
    from probe import is_open

    return is_open(name)


def once(memo, key):
    is_first = key not in memo
    memo[key] = True
    return is_first


def noting(call, result=None):
    def handler(name, reason, old, new, diff, retry, **_):
        note(
            call,
            name=name,
            reason=reason,
            old=old,
            new=new,
            retry=retry,
            diff=sorted(map(tuple, diff), key=repr),
        )
        return result

    return handler


def all_three(kopf, result=None, **options):
    for reason in ("create", "update", "delete"):
        getattr(kopf.on, reason)(*W, id=reason, **options)(noting(reason, result))


@scenario(*LIFE)
def creation_update_and_deletion(kopf):
    all_three(kopf, {"ok": True})


@scenario(create(metadata={"labels": {"a": "1"}}, n=1), edit(n=2), delete())
def every_argument(kopf):
    @kopf.on.create(*W, param=7)
    @kopf.on.update(*W)
    @kopf.on.delete(*W)
    async def handler(**kwargs):
        body, resource = kwargs["body"], kwargs["resource"]
        views = {it: dict(kwargs[it]) for it in ("spec", "labels")}
        checks = [
            kwargs["uid"] == body.metadata.uid == kwargs["meta"]["uid"],
            kwargs["namespace"] == body.meta.namespace,
            kwargs["started"].tzinfo is not None and kwargs["runtime"].total_seconds() < 5,
            isinstance(body, kopf.Body) and not isinstance(body, dict),
            isinstance(kwargs["patch"], dict) and isinstance(kwargs["memo"], kopf.Memo),
            isinstance(kwargs["diff"], kopf.Diff) and kwargs["reason"] in kopf.Reason,
        ]
        described = [*resource, resource.kind, resource.get_url(namespace="n", name="w")]
        note(
            "call",
            names=sorted(kwargs),
            param=kwargs["param"],
            checks=checks,
            resource=described,
            **views,
        )


@scenario(create(a=1), edit(a=2), edit(b=[1]), edit(a=None), edit(b=[1, 2]), delete())
def field_handlers(kopf):
    kopf.on.field(*W, field="spec.a", id="a")(noting("a", "seen"))
    kopf.on.update(*W, field=["spec", "b"], id="b")(noting("b", 1))


@scenario(create(n=1), edit(n=2), edit(n=3), edit(n=1))
def old_and_new_filters(kopf):
    kopf.on.create(*W, id="c")(noting("c"))
    kopf.on.update(*W, field="spec.n", old=1, new=2, id="exact")(noting("exact"))
    kopf.on.update(*W, field="spec.n", new=lambda it, **_: it > 2, id="large")(noting("large"))
    kopf.on.update(*W, field="spec.n", value=1, id="either")(noting("either"))


@scenario(create(), edit(x=1), edit(x=None))
def presence_filters(kopf):
    kopf.on.create(*W, id="c")(noting("c"))
    kopf.on.update(*W, field="spec.x", old=kopf.ABSENT, new=kopf.PRESENT, id="in")(noting("in"))
    kopf.on.update(*W, field="spec.x", new=kopf.ABSENT, id="out")(noting("out"))


@scenario(
    create("a", {"labels": {"on": "y"}}),
    create("b"),
    label("b", on="y"),
    delete("a"),
    delete("b"),
)
def label_filters_and_the_finalizer(kopf):
    all_three(kopf, labels={"on": "y"})


@scenario(
    create(metadata={"labels": {"on": "y"}}),
    label(on=None),
    delete(),
    differs="A change that all filters skip",
)
def an_object_that_stops_matching(kopf):
    all_three(kopf, labels={"on": "y"})


@scenario(
    create("a", {"annotations": {"x": "1"}}), create("b", {"annotations": {"x": "2", "y": ""}})
)
def annotation_filters(kopf):
    kopf.on.create(*W, id="one", annotations={"x": "1", "y": kopf.ABSENT})(noting("one"))
    kopf.on.create(*W, id="fn", annotations={"x": lambda it, name, **_: it == "2"})(noting("fn"))


@scenario(create("a", n=1), create("b", n=2), create("c", n=3))
def when_and_its_combinators(kopf):
    def odd(spec, **_):
        return spec["n"] % 2

    def large(spec, **_):
        return spec["n"] > 1

    tests = {
        "all": kopf.all_([odd, large]),
        "none": kopf.none_([large]),
        "not": kopf.not_(odd),
        "any": kopf.any_([odd]),
    }
    for name, test in tests.items():
        kopf.on.create(*W, id=name, when=test)(noting(name))


@scenario(
    create(),
    label(a="1"),
    annotate(b="2"),
    set_status(x=1),
    annotate(**{"kopf.zalando.org/x": "1"}),
)
def what_counts_as_a_change(kopf):
    all_three(kopf)


@scenario(create(), set_status(x=1), set_status(y=1), set_status(x=2))
def a_field_in_status(kopf):
    kopf.on.create(*W, id="c")(noting("c"))
    kopf.on.field(*W, field="status.x", id="x")(noting("x"))


@scenario(create(n=1), edit(n=2))
def results_of_every_shape(kopf):
    for name, result in {
        "map": {"a": {"b": 1}},
        "list": [1],
        "text": "t",
        "zero": 0,
        "none": None,
        "no": False,
    }.items():
        kopf.on.create(*W, id=name)(noting(name, result))
    kopf.on.update(*W, id="map")(noting("again", {"a": {"b": None, "c": 2}}))


@scenario(create())
def later_handlers_see_earlier_results(kopf):
    kopf.on.create(*W, id="first")(noting("first", {"id": 1}))

    @kopf.on.create(*W, id="second")
    def second(status, **_):
        note("second", status=status)


@scenario(create(n=1), edit(n=2))
def patches(kopf):
    @kopf.on.update(*W, id="u", field="spec.n")
    def updated(patch, **_):
        patch.status["phase"] = "Updated"
        patch.metadata.labels["seen"] = "yes"
        patch.spec["extra"] = [1]

    kopf.on.create(*W, id="c")(noting("c"))
    kopf.on.field(*W, id="extra", field="spec.extra")(noting("extra"))


@scenario(create())
def a_patch_lands_even_after_a_permanent_error(kopf):
    @kopf.on.create(*W, id="c")
    def created(patch, **_):
        note("c")
        patch.status["why"] = "no"
        raise kopf.PermanentError("no")


@scenario(create())
def patch_functions(kopf):
    @kopf.on.create(*W, id="c")
    def created(patch, **_):
        def add(body):
            items = body.setdefault("status", {}).setdefault("items", [])
            items += [] if "a" in items else ["a"]

        patch.fns.append(add)
        patch.status["plain"] = 1


@scenario(create())
def chained_through_status(kopf):
    @kopf.on.create(*W, id="c")
    def created(patch, **_):
        patch.status["step"] = 1

    @kopf.on.field(*W, id="s", field="status.step")
    def stepped(new, patch, **_):
        note("step", new=new)
        if new < 3:
            patch.status["step"] = new + 1


@scenario(create(x=1))
def a_later_handler_sees_the_patch_as_a_part_of_the_creation(kopf):
    kopf.on.create(*W, id="a")(lambda patch, **_: patch.status.update(phase="Created"))

    @kopf.on.field(*W, id="b", field="status.phase", new="Created")
    def second(patch, reason, **_):
        note("b", reason=reason)
        patch.status["child"] = "made"

    @kopf.on.field(*W, id="c", field="spec.x")
    def third(status, **_):
        note("c", status=status)


@scenario(create(), differs="What a handler patches")
def a_patch_in_the_middle_of_a_creation(kopf):
    kopf.on.create(*W, id="a")(lambda patch, **_: patch.metadata.labels.update(x="y"))
    kopf.on.create(*W, id="b")(noting("b"))
    kopf.on.update(*W, id="u")(noting("u"))


@scenario(create(), STOP)
def handlers_declared_by_a_startup_handler(kopf):
    @kopf.on.startup()
    def begin(**_):
        kopf.on.create(*W, id="c")(noting("c"))
        kopf.on.cleanup(id="end")(lambda **_: note("cleanup"))


def failing(kopf, error, until=99, **options):
    @kopf.on.create(*W, id="c", **options)
    def created(retry, **_):
        note("c", retry=retry)
        if retry < until:
            raise error
        return "done"


@scenario(create())
def temporary_errors(kopf):
    failing(kopf, kopf.TemporaryError("soon", delay=0.1), until=2)


@scenario(create())
def other_errors_with_a_backoff(kopf):
    failing(kopf, ValueError("oops"), until=2, backoff=0.1)


@scenario(create(), edit(n=1))
def a_limit_on_retries(kopf):
    failing(kopf, kopf.TemporaryError("soon", delay=0.1), retries=3)


@scenario(create())
def a_timeout(kopf):
    failing(kopf, kopf.TemporaryError("late", delay=100), timeout=10)


@scenario(create())
def ignored_errors(kopf):
    failing(kopf, ValueError("oops"), errors=kopf.ErrorsMode.IGNORED)


@scenario(create(), edit(n=1))
def errors_taken_as_permanent(kopf):
    failing(kopf, ValueError("oops"), errors=kopf.ErrorsMode.PERMANENT)
    kopf.on.update(*W, id="u")(noting("u"))


@scenario(create(), delete())
def a_deletion_cuts_a_retry_short(kopf):
    class Busy(kopf.TemporaryError, OSError):
        pass

    failing(kopf, Busy("busy", delay=600), until=9)
    kopf.on.delete(*W, id="d")(noting("d"))


@scenario(create(), delete())
def a_deletion_that_retries_and_one_that_fails(kopf):
    @kopf.on.delete(*W, id="d")
    def deleted(retry, **_):
        note("d", retry=retry)
        raise kopf.TemporaryError("wait", delay=0.1) if retry < 1 else kopf.PermanentError("no")


@scenario(create(), delete())
def an_optional_deletion_handler(kopf):
    kopf.on.create(*W, id="c")(noting("c"))
    kopf.on.delete(*W, id="d", optional=True)(noting("d"))


@scenario(create("old"), STOP, create("new"), START, unordered=True)
def resuming(kopf):
    kopf.on.create(*W, id="c")(noting("c"))
    kopf.on.resume(*W, id="r")(noting("r"))


@scenario(create(n=1), STOP, edit(n=2), START, STOP, START)
def one_function_under_several_decorators(kopf):
    handler = noting("h")
    for decorator in (kopf.on.create, kopf.on.update, kopf.on.resume):
        decorator(*W, id="h")(handler)


@scenario(create(), STOP, delete(), START)
def a_deletion_while_it_is_down(kopf):
    kopf.on.resume(*W, id="plain")(noting("plain"))
    kopf.on.resume(*W, id="even", deleted=True)(noting("even"))
    kopf.on.delete(*W, id="d")(noting("d"))


@scenario(create(n=1), edit(n=2), STOP, START, delete())
def raw_events(kopf):
    @kopf.on.event(*W)
    def seen(event, type, spec, **kwargs):
        note(
            "event",
            type=type,
            same=event["type"] == type,
            keys=sorted(event),
            spec=spec,
            names=sorted(kwargs),
        )
        raise ValueError("ignored")


@scenario(create(n=1), edit(n=2))
def an_event_handlers_result(kopf):
    @kopf.on.event(*W, id="e", field="spec.n", value=2)
    def seen(spec, **_):
        return {"n": spec["n"]}


@scenario(create(items=["a", "b"]), edit(items=["b", "c"]))
def subhandlers(kopf):
    @kopf.on.create(*W, id="p")
    @kopf.on.update(*W, id="p")
    async def parent(spec, **_):
        for item in spec["items"]:

            @kopf.subhandler(id=item, param=item)
            def child(param, reason, retry, **_):
                note("child", param=param, reason=reason, retry=retry)
                if param == "b" and not retry:
                    raise kopf.TemporaryError("again", delay=0.1)
                return param


@scenario(create(), edit(n=1))
def execute_and_register(kopf):
    @kopf.on.create(*W, id="p")
    async def parent(**_):
        await kopf.execute(fns={"a": noting("a", 1), "b": noting("b", 2)})
        note("after")
        return "done"

    @kopf.on.update(*W, id="q")
    async def other(**_):
        kopf.register(noting("c", 3), id="c")


@scenario(create(), differs="An object's handlers run in one pass")
def two_parents(kopf):
    for name in "pq":

        @kopf.on.create(*W, id=name, param=name)
        async def parent(param, **_):
            await kopf.execute(fns={it: noting(param + it) for it in "12"})


@scenario(create())
def a_lifecycle_of_ones_own(kopf):
    kopf.set_default_lifecycle(lambda handlers, **_: sorted(handlers, key=lambda it: it.id)[-1:])
    for name in "abc":
        kopf.on.create(*W, id=name)(noting(name))


@scenario(create("a"), create("b"), edit("a", n=1))
def memos(kopf):
    @kopf.on.startup()
    def begin(memo, activity, **kwargs):
        memo.shared, memo.count = [], 0
        note("startup", activity=activity, names=sorted(kwargs))

    @kopf.on.create(*W, id="h")
    @kopf.on.update(*W, id="h")
    def handler(memo, name, **_):
        memo.count += 1
        memo.shared.append(name)
        note("h", memo=memo)


@scenario(STOP)
def startup_and_cleanup(kopf):
    @kopf.on.startup(backoff=0.1, param=1)
    async def begin(retry, param, **_):
        note("startup", retry=retry, param=param)
        if not retry:
            raise ValueError("once more")

    @kopf.on.cleanup()
    def end(activity, **_):
        note("cleanup", activity=activity)


@scenario(create(n=1), edit(n=2), delete())
def a_timer(kopf):
    @kopf.timer(*W, interval=0.1, id="t")
    def tick(spec, memo, **kwargs):
        if once(memo, spec["n"]):
            note("tick", n=spec["n"], names=sorted(kwargs))
        return spec["n"]


# With a timer that never ends, the operator is never idle, so the script stops it.
@scenario(create(n=1), edit(n=2), edit(n=3), STOP)
def timers_that_are_idle_delayed_sharp_or_single(kopf):
    kopf.on.create(*W, id="c")(noting("c"))

    def declare(name, **options):
        @kopf.on.timer(*W, id=name, **options)
        async def tick(spec, memo, **_):
            if name != "sharp" or once(memo, name):
                note(name, n=spec["n"])

    declare("single", initial_delay=0.3)
    declare("sharp", interval=0.2, sharp=True, initial_delay=lambda spec, **_: 0.6 * spec["n"])
    declare("idle", idle=1)


@scenario(create(), delete())
def a_timer_that_retries(kopf):
    @kopf.timer(*W, interval=600, id="t", backoff=0.1)
    def tick(retry, **_):
        note("tick", retry=retry)
        if retry < 2:
            raise ValueError("oops")
        return "well"


@scenario(
    create("a", {"labels": {"on": "y"}}),
    label("a", on=None),
    label("a", on="y"),
    delete("a"),
    create("b", {"labels": {"on": "y"}}),
    STOP,
)
def why_a_daemon_is_stopped(kopf):
    @kopf.daemon(*W, labels={"on": "y"}, cancellation_backoff=2)
    async def follow(stopped, name, **_):
        note("begins", name=name)
        await stopped.wait()
        reasons = ("FILTERS_MISMATCH", "RESOURCE_DELETED", "OPERATOR_EXITING")
        note("ends", why=[it for it in reasons if kopf.DaemonStoppingReason[it] in stopped.reason])


@scenario(create(n=1), edit(n=2), delete())
def a_daemon_in_a_thread_follows_its_object(kopf):
    @kopf.daemon(*W, cancellation_polling=0.1)
    def follow(stopped, spec, memo, **_):
        while not stopped.wait(0.05):
            if once(memo, spec["n"]):
                note("sees", n=spec["n"])
        note("ends", is_set=stopped.is_set())


@scenario(create(), delete())
def a_daemon_that_must_be_cancelled(kopf):
    @kopf.daemon(*W, cancellation_backoff=0.2, cancellation_timeout=0.5)
    async def stubborn(stopped, **_):
        try:
            await asyncio.sleep(600)
        except asyncio.CancelledError:
            note("cancelled", knows=kopf.DaemonStoppingReason.DAEMON_CANCELLED in stopped.reason)
            raise


@scenario(create(), edit(n=1))
def a_daemon_that_retries_and_returns(kopf):
    @kopf.daemon(*W, id="d", initial_delay=0.1)
    def brief(retry, **_):
        note("runs", retry=retry)
        if not retry:
            raise kopf.TemporaryError("again", delay=0.1)
        return {"done": True}


def shown(index):
    return {str(key): sorted(index[key]) for key in index}


@scenario(
    STOP,
    create("a", team="x"),
    create("b", team="x"),
    START,
    edit("b", team="y"),
    delete("b"),
    edit("a", n=1),
    unordered=True,
)
def indexes_are_filled_before_the_first_handler(kopf):
    @kopf.on.create(*W, id="h")
    @kopf.on.update(*W, id="h")
    def handler(name, teams: kopf.Index, **kwargs):
        note("h", name=name, teams=shown(teams), names=shown(kwargs["names"]))

    @kopf.index(*W, id="teams")
    def teams(name, spec, **_):
        time.sleep(0.05)
        return {spec["team"]: name}

    @kopf.on.index(*W, id="names")
    async def names(name, **_):
        return name


@scenario(
    create(mode="a"),
    edit(mode="none"),
    edit(mode="oops"),
    edit(mode="skip"),
    edit(mode="b"),
    edit(mode="stop"),
    edit(mode="c"),
)
def what_an_index_keeps(kopf):
    @kopf.index(*W, id="modes", when=lambda spec, **_: spec["mode"] != "skip")
    def modes(spec, **_):
        errors = {"oops": ValueError("oops"), "stop": kopf.PermanentError("no")}
        if spec["mode"] in errors:
            raise errors[spec["mode"]]
        return None if spec["mode"] == "none" else {spec["mode"]: 1}

    @kopf.on.event(*W)
    def seen(modes, **_):
        note("seen", modes=shown(modes))


@scenario(create(metadata={"labels": {"app": "x"}}))
def adoption(kopf):
    @kopf.on.create(*W, id="c")
    def created(uid, namespace, body, **_):
        import json

        from kubernetes import client

        plain, named = (
            {"spec": {"template": {}}},
            {"metadata": {"name": "n", "labels": {"app": "own"}}},
        )
        forced, model = {"metadata": {"name": "n", "namespace": "o"}}, client.V1Pod()
        kopf.adopt([plain, (named,)], nested="spec.template")
        kopf.adopt(forced, forced=True, strict=True)
        kopf.adopt(model)
        loose, free = {}, {}
        kopf.append_owner_reference([loose, free], controller=False, block_owner_deletion=None)
        kopf.remove_owner_reference(free)
        kopf.label(free, {"a": "b"})
        found = [
            plain,
            named,
            forced,
            loose,
            free,
            client.ApiClient().sanitize_for_serialization(model),
        ]
        found += [kopf.build_object_reference(body), kopf.build_owner_reference(body)]
        note(
            "adopted",
            found=json.loads(json.dumps(found).replace(uid, "UID").replace(namespace, "NS")),
        )


@scenario(create())
def the_kubernetes_package_is_configured(kopf):
    @kopf.on.create(*W, id="c")
    def created(name, namespace, **_):
        import kubernetes

        body = kubernetes.client.CustomObjectsApi().get_namespaced_custom_object(
            *W[:2], namespace, W[2], name
        )
        return body["kind"]


@scenario(create(), ("events", "w", None))
def events(kopf):
    @kopf.on.create(*W, id="c")
    def created(body, **_):
        kopf.info(body, reason="A", message="fine")
        kopf.warn([body], reason="B")
        kopf.event(body, type="Custom", reason="C", message="m", backoffs=[])
        kopf.exception(body, message="so", exc=KeyError("k"))


def with_storages(kopf, progress, diffbase):
    @kopf.on.startup()
    def configure(settings, **_):
        settings.persistence.finalizer = "own.example/finalizer"
        settings.persistence.progress_storage = progress
        settings.persistence.diffbase_storage = diffbase

    all_three(kopf)

    @kopf.on.update(*W, id=LONG)
    def waits(spec, **_):
        if spec["n"] == 3:
            raise kopf.TemporaryError("wait", delay=600)


STORED = (create(n=1), edit(n=2), edit(n=3), delete())


@scenario(*STORED)
def storages_under_another_prefix(kopf):
    with_storages(
        kopf,
        kopf.AnnotationsProgressStorage(prefix="own.example"),
        kopf.AnnotationsDiffBaseStorage(prefix="own.example", key="last"),
    )


@scenario(*STORED)
def storages_in_status(kopf):
    with_storages(
        kopf, kopf.StatusProgressStorage(name="own"), kopf.StatusDiffBaseStorage(name="own")
    )


@scenario(create(n=1, noise=1), edit(noise=2), edit(n=2), edit(n=3), delete())
def several_storages_and_ignored_fields(kopf):
    class Blind(kopf.AnnotationsDiffBaseStorage):
        def build(self, **kwargs):
            essence = super().build(**kwargs)
            essence["spec"].pop("noise", None)
            return essence

    progress = [
        kopf.AnnotationsProgressStorage(prefix="kopf.own.example", v1=False),
        kopf.StatusProgressStorage(),
    ]
    bases = [
        Blind(prefix="kopf.own.example"),
        kopf.StatusDiffBaseStorage(ignored_fields=["spec.other"]),
    ]
    with_storages(kopf, kopf.MultiProgressStorage(progress), kopf.MultiDiffBaseStorage(bases))


@scenario(create(n=1), edit(n=2))
def a_storage_of_ones_own(kopf):
    class InMemory(kopf.DiffBaseStorage):
        essences = {}  # noqa: RUF012

        def fetch(self, *, body):
            return self.essences.get(body.metadata.uid)

        def store(self, *, body, patch, essence):
            self.essences[body.metadata.uid] = essence

    @kopf.on.startup()
    def configure(settings, **_):
        settings.persistence.diffbase_storage = InMemory()

    kopf.on.create(*W, id="c")(noting("c"))
    kopf.on.update(*W, id="u")(noting("u"))


@scenario(create("a", {"labels": {"on": "y"}}), create("b"))
def settings_old_and_new(kopf):
    @kopf.on.startup()
    def configure(settings: kopf.OperatorSettings, **_):
        import concurrent.futures
        import itertools

        settings.watching.label_selectors["widgets"] = "on=y"
        settings.watching.server_timeout, settings.watching.connect_timeout = 60, 10
        settings.watching.long_gone = 1
        settings.networking.error_backoffs = itertools.repeat(1)
        settings.execution.executor = concurrent.futures.ThreadPoolExecutor(1, "own")
        settings.queueing.idle_timeout = 1
        settings.peering.standalone = True

    @kopf.on.create(*W, id="c")
    def created(name, **_):
        import threading

        note("c", name=name, thread=threading.current_thread().name)


@scenario(create(), unordered=True)
def ways_to_name_a_resource_and_a_registry(kopf):
    names = [("widgets.test.example",), ("test.example/v1", "widgets"), ("test.example", "widget")]
    for number, name in enumerate(names):
        kopf.on.create(*name, id=f"n{number}")(noting(f"n{number}"))
    kopf.on.create(group="test.example", kind="Widget", id="kind")(noting("kind"))
    kopf.on.create(*W, id="elsewhere", registry=kopf.OperatorRegistry())(noting("elsewhere"))
    kopf.on.create(*W, id="here", registry=kopf.get_default_registry())(noting("here"))


@scenario(create())
def a_login_handler(kopf):
    @kopf.on.login()
    def stale(**kwargs):
        return kopf.ConnectionInfo(server="https://127.0.0.1:1", priority=-1)

    @kopf.on.login()
    def fresh(activity, **kwargs):
        note("login", activity=activity)
        return kopf.login_with_kubeconfig(activity=activity, **kwargs)

    kopf.on.create(*W, id="c")(noting("c"))


@scenario(create(), ("probe", None, None))
def probes(kopf):
    kopf.on.create(*W, id="c")(noting("c"))
    kopf.on.probe(id="plain")(lambda **_: {"a": 1})
    kopf.on.probe(id="silent")(lambda **_: None)


@scenario(("admit", "w", {"size": 0}), ("admit", "w", {"size": 2}), edit(size=3), delete())
def admission(kopf):
    @kopf.on.startup()
    def configure(settings, **_):
        folder = os.environ["PROBE_FOLDER"]
        files = {"certfile": f"{folder}/tls.crt", "pkeyfile": f"{folder}/tls.key"}
        settings.admission.server = kopf.WebhookServer(addr="127.0.0.1", path="/hooks", **files)
        settings.admission.managed = "compat.kopf.dev"

    @kopf.on.validate(*W, id="check")
    def check(spec, operation, dryrun, warnings, old, new, userinfo, subresource, **kwargs):
        if not dryrun:
            sides = [it and dict(it["spec"]) for it in (old, new)]
            note(
                operation,
                sides=sides,
                user=userinfo["username"],
                sub=subresource,
                names=sorted(kwargs),
            )
        if spec["size"] == 0:
            raise kopf.AdmissionError("too small", code=499)

    @kopf.on.mutate(*W, id="fill_in", operations=["CREATE"])
    async def fill_in(patch, **_):
        patch.spec["filled"] = True


@scenario(
    create(n=1),
    edit(n=2, wait=True),
    edit(n=3),
    gate("go"),
    differs="An edit made while one handler retries",
)
def an_edit_while_a_sibling_retries(kopf):
    kopf.on.update(*W, id="quick")(noting("quick"))

    @kopf.on.update(*W, id="slow")
    def slow(**_):
        if not is_open("go"):
            raise kopf.TemporaryError("wait", delay=0.5)


@scenario(create(n=1), label(on="y"), differs="A change that all filters skip")
def the_edit_that_makes_a_filter_hold(kopf):
    kopf.on.update(*W, id="u", labels={"on": "y"})(noting("u"))


if name := os.environ.get("SCENARIO"):
    import kopf
    import probe  # noqa: F401 (It answers when the test asks whether the operator is idle.)

    SCENARIOS[name].declare(kopf)
    kopf.on.probe(id="up")(lambda **_: True)
