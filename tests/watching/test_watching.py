"""The operator hears of everything, whatever happens to its watches."""

import asyncio
import itertools
import time

import pytest
from aiohttp import web
from support.lab import GROUP, Health, Lab, crd, manifest, unique_kind
from support.probe import WIDGETS, note, opened
from support.raw import ask
from support.relay import Relay, refusal

import trimtab
from trimtab import on
from trimtab.testing import Cluster, ControlPlane
from trimtab.testing.cluster import skip_creation_delay

HANDLED = {"created": "yes"}


def creates():
    @on.create(*WIDGETS)
    def created(name, namespace):
        note("create", name=name, namespace=namespace)
        return "yes"


def hears_events():
    @on.event(*WIDGETS)
    def raw(type, name):
        note("event", type=type, name=name)


def watching(**values):
    """Part of an operator, which assigns these in `settings.watching`."""

    def part():
        @on.startup()
        def configure(settings):
            for name, value in values.items():
                setattr(settings.watching, name, value)

    return part


@pytest.fixture(scope="module")
def forgetful_plane():
    arguments = ["--watch-cache=false", "--etcd-compaction-interval=1s"]
    with ControlPlane(apiserver_args=arguments) as plane:
        yield plane


@pytest.fixture
def forgetful(forgetful_plane, tmp_path, request):
    """A lab on a server that keeps only a second or two of history."""
    name = f"n{abs(hash(request.node.name))}"
    with Relay(forgetful_plane, tmp_path) as relay, Cluster(forgetful_plane, name) as cluster:
        cluster.apply(manifest("Namespace", name, None, "v1"))
        yield Lab(cluster, relay, tmp_path)


def compact(lab):
    """Write until the server has forgotten the present."""
    marker, counter = lab.core("ConfigMap", f"marker-{time.time_ns()}"), itertools.count()
    url = f"/api/v1/namespaces/{lab.cluster.namespace}/configmaps?resourceVersionMatch=Exact&resourceVersion={marker['metadata']['resourceVersion']}"

    def is_forgotten():
        lab.cluster.patch(marker, {"data": {"n": str(next(counter))}})
        return ask(lab.cluster.control_plane, "GET", url).code == 410

    lab.cluster.wait_until(is_forgotten)


def test_after_a_410_it_finds_what_was_added_changed_and_deleted_meanwhile(forgetful):
    lab = forgetful
    _, changed, deleted, replaced = (
        lab.create(name=it) for it in ("same", "changed", "deleted", "replaced")
    )
    lab.run(hears_events)
    lab.wait_notes(count=4)
    lab.relay.rule = lambda seen: refusal(503) if "widgets" in seen.path else None
    lab.relay.cut_watches()
    lab.edit(changed, n=1)
    for body in (deleted, replaced):
        lab.cluster.delete(body)
    lab.create(name="replaced")
    compact(lab)
    lab.relay.rule = None
    assert sorted((it["type"], it["name"]) for it in lab.wait_notes(count=8)[4:]) == [
        ("ADDED", "replaced"),
        ("DELETED", "deleted"),
        ("DELETED", "replaced"),
        ("MODIFIED", "changed"),
    ]


async def test_the_clients_watch_and_list_survive_expired_history_too(forgetful):
    lab = forgetful
    gone, _ = lab.create(name="a"), lab.create(name="b")
    settings = trimtab.OperatorSettings()
    settings.watching.chunk_size = 1

    def expire_first_token(seen):
        if "continue" in seen.query:
            lab.relay.rule = None
            compact(lab)

    lab.relay.rule = expire_first_token
    async with trimtab.Client(
        lab.relay.kubeconfig, namespace=lab.cluster.namespace, settings=settings
    ) as client:
        events = client.watch("widgets")
        seen = [await anext(events), await anext(events)]
        assert 410 in [it.code for it in lab.relay.requests]
        lab.cluster.delete(gone)
        compact(lab)
        seen.append(await anext(events))
        await events.aclose()
    assert [(it["type"], it["object"]["metadata"]["name"]) for it in seen] == [
        ("ADDED", "a"),
        ("ADDED", "b"),
        ("DELETED", "a"),
    ]


def test_it_goes_on_after_the_api_server_restarts(forgetful):
    lab = forgetful
    lab.run(creates, kubeconfig=lab.cluster.control_plane.kubeconfig)
    lab.cluster.wait_for(lab.create(name="before"), status=HANDLED)
    lab.cluster.control_plane.restart_apiserver()
    lab.cluster.wait_until(lambda: lab.cluster.client.list("widgets"))
    lab.cluster.wait_for(lab.create(name="after"), status=HANDLED)
    assert len(lab.notes()) == 2


def test_by_default_a_silent_watch_is_reopened_within_two_minutes(lab):
    def sixty_times_as_fast():
        @on.startup()
        def configure(settings):
            note("default", seconds=settings.watching.inactivity_timeout)
            settings.watching.inactivity_timeout /= 60

    lab.run([creates, sixty_times_as_fast])
    lab.cluster.wait_until(lambda: any(it.is_watch and it.code for it in lab.relay.requests))
    lab.relay.silence_open_watches()
    lab.cluster.wait_for(lab.create(), status=HANDLED)
    assert lab.notes("default")[0]["seconds"] < 110


def test_a_watch_resumes_from_its_last_bookmark_without_listing(lab):
    lab.run([creates, watching(server_timeout=4)])
    # An object elsewhere moves the kind's version on. Only a bookmark can tell us of that.
    other = lab.cluster.apply(manifest("Widget", lab.cluster.namespace, {}, namespace="default"))
    version = int(other["metadata"]["resourceVersion"])
    lab.cluster.delete(other)
    lab.cluster.wait_until(
        lambda: any(
            it.is_watch and int(it.query["resourceVersion"]) >= version for it in lab.relay.requests
        )
    )
    assert sum("limit" in it.query for it in lab.relay.requests) == 1


def test_429s_are_waited_out_and_nothing_is_lost(lab):
    widget, ends = lab.create(), {}

    def throttle(seen):
        kind = (seen.method, seen.is_watch)
        if "widgets" in seen.path and seen.time < ends.setdefault(kind, seen.time + 2.5):
            return refusal(429, "TooManyRequests", retry_after=1)
        return None

    lab.relay.rule = throttle
    lab.run(creates)
    lab.cluster.wait_for(widget, status=HANDLED)
    lab.cluster.wait_for(lab.create(name="later"), status=HANDLED)
    assert len(lab.notes()) == 2
    assert len(ends) == 3
    for kind in ends:
        those = [
            it
            for it in lab.relay.requests
            if "widgets" in it.path and (it.method, it.is_watch) == kind
        ]
        assert all(b.time - a.time >= 1 for a, b in itertools.pairwise(those) if a.code == 429)


def test_a_forbidden_watch_shows_in_health_stops_nothing_else_and_recovers(lab):
    health = Health()
    account = lab.account("operator", ("", "configmaps", "list watch"))

    def hears_of_maps():
        on.event("configmaps")(lambda: note("map"))

    lab.run([creates, hears_of_maps], *health.flag, kubeconfig=account)
    lab.core("ConfigMap", "allowed")
    lab.wait_notes("map")
    code, report = health.get("/readyz")
    assert (code, list(report["down"])) == (503, [f"widgets.{GROUP} in {lab.cluster.namespace}"])
    assert health.get("/healthz") == (200, report)
    assert (
        f'Add the rule {{apiGroups: ["{GROUP}"], resources: ["widgets"], verbs: [list, watch]}}'
        in lab.operator.log
    )
    lab.grant("operator", (GROUP, "widgets", "list watch patch"))
    widget = lab.create()
    lab.wait_log('resources: ["widgets/status"], verbs: [patch]')
    lab.grant("operator", (GROUP, "widgets/status", "patch"))
    lab.cluster.wait_for(widget, status=HANDLED)
    assert health.get("/readyz") == (200, {})
    assert len(lab.notes("create")) == 1
    assert "Traceback" not in lab.operator.log


def test_with_only_a_role_it_makes_no_forbidden_request(lab):
    account = lab.account("operator", (GROUP, "widgets widgets/status", "list watch patch"))

    def updates():
        on.update(*WIDGETS, id="updated")(lambda: 1)

    lab.run([creates, updates], kubeconfig=account)
    widget = lab.edit(lab.wait_state(lab.create()), n=1)
    lab.cluster.wait_for(widget, status=HANDLED | {"updated": 1})
    assert {it.code for it in lab.relay.requests} <= {None, 200, 304}


@pytest.mark.parametrize("aggregated", [True, False])
def test_a_broken_api_group_costs_nothing(lab, aggregated):
    group = f"{unique_kind().lower()}.example"
    spec = {
        "group": group,
        "version": "v1",
        "groupPriorityMinimum": 1,
        "versionPriority": 1,
        "service": {"name": "none", "namespace": "default"},
        "insecureSkipTLSVerify": True,
    }
    broken = lab.cluster.apply(
        manifest("APIService", f"v1.{group}", spec, "apiregistration.k8s.io/v1")
    )
    try:
        lab.cluster.wait_for(broken, lambda it: it["status"]["conditions"][0]["status"] == "False")
        if not aggregated:
            lab.relay.rule = lambda seen: seen.headers.update(Accept="application/json")
        lab.run(creates)
        lab.cluster.wait_for(lab.create(), status=HANDLED)
        assert sum(group in it.path for it in lab.relay.requests) == (0 if aggregated else 1)
    finally:
        lab.cluster.delete(broken)


def test_a_crd_may_come_go_and_come_back(lab):
    kind, health = unique_kind(), Health()

    def operator():
        on.create(kind, id="created")(lambda: "yes")
        on.delete(kind, id="deleted")(lambda: note("delete"))

    lab.run(operator, *health.flag)
    assert f"The cluster has no resource {kind}. Install its CRD" in lab.operator.log
    assert health.get("/readyz")[0] == 503
    for lives in (1, 2):
        definition = lab.cluster.apply(crd(kind))
        lab.cluster.wait_for(lab.create(kind=kind), status=HANDLED)
        lab.cluster.delete(definition)
        lab.cluster.wait_gone(definition)
        lab.cluster.wait_until(lambda n=lives: lab.operator.log.count("No longer serving") == n)
        assert len(lab.notes("delete")) == lives
    assert "ERROR" not in lab.operator.log


def test_discovery_that_lacks_a_crd_for_a_moment_is_no_deletion(lab):
    lab.run([hears_events, watching(server_timeout=1)])
    lab.create()
    partial = {"kind": "APIGroupDiscoveryList", "items": []}
    lab.relay.requests.clear()
    lab.relay.rule = lambda seen: web.json_response(partial) if seen.path == "/apis" else None
    lab.cluster.wait_until(lambda: sum(it.path == "/apis" for it in lab.relay.requests) >= 2)
    lab.create(name="next")
    assert [it["type"] for it in lab.wait_notes(count=2)] == ["ADDED", "ADDED"]


def test_a_crd_installed_by_a_startup_handler_is_served(lab):
    kind = unique_kind()
    definition = crd(kind)

    def operator():
        @on.startup()
        async def install(client):
            await client.apply(definition)

        on.create(kind, id="created")(lambda: "yes")

    lab.run(operator)
    lab.wait_log("Serving")
    skip_creation_delay(lab.cluster.client, definition["metadata"]["name"])
    lab.cluster.wait_for(lab.create(kind=kind), status=HANDLED)


def test_a_new_preferred_version_is_followed_without_a_second_creation(lab):
    kind = unique_kind()
    lab.cluster.apply(crd(kind))

    def operator():
        @on.create(kind)
        @on.update(kind)
        def handle(reason, resource):
            note(reason, version=resource.version)

    lab.run(operator)
    body = lab.wait_state(lab.create(kind=kind))
    lab.cluster.apply(crd(kind, versions=("v1", "v2")))
    lab.wait_state(body, lambda state: state["apiVersion"].endswith("/v2"))
    lab.edit(body, n=1)
    assert lab.wait_notes(count=2) == [
        {"call": "create", "version": "v1"},
        {"call": "update", "version": "v2"},
    ]


def test_handlers_on_two_versions_of_a_kind_do_not_fight(lab):
    lab.install("Twin", versions=("v1", "v2"))

    def operator():
        @on.create("test.example", "v1", "twins")
        @on.create("test.example", "v2", "twins")
        def both():
            note("both")

        on.update("test.example", "v1", "twins", id="stray")(lambda: None)
        on.event("test.example", "v1", "twins")(lambda: None)
        on.delete("test.example", "v2", "twins")(lambda: None)

    lab.run(operator)
    lab.wait_state(lab.create(kind="Twin"))
    lab.wait_idle()
    assert len(lab.notes()) == 1
    assert len(lab.relay.writes()) == 2
    assert "The handlers stray do not run" in lab.operator.log


@pytest.mark.parametrize("scope", ["several", "all"])
def test_it_serves_several_namespaces_or_all(lab, scope):
    lab.install("Spread")
    names = [f"{lab.cluster.namespace}-{it}" for it in "abc"]
    for name in names:
        lab.cluster.apply(manifest("Namespace", name, None, "v1"))
    lab.run(
        "on.create('spreads', id='created')(lambda: 'yes')",
        *(["-A"] if scope == "all" else ["-n", names[1], "-n", names[2]]),
    )
    first, *others = (lab.create(kind="Spread", namespace=name) for name in names)
    for body in [first, *others] if scope == "all" else others:
        lab.cluster.wait_for(body, status=HANDLED)
    assert ("status" in lab.cluster.get(first)) == (scope == "all")


def test_common_labels_are_selected_on_the_server_and_lists_are_paged(lab):
    """F23: only the selected objects are read and held, however many others there are."""

    def operator():
        mine = {"mine": "yes"}
        on.create("configmaps", labels=mine | {"x": trimtab.ABSENT})(lambda: note("create"))
        on.event("configmaps", labels=mine)(lambda type, name: note("event", type=type, name=name))

    for number in range(60):
        lab.core("ConfigMap", f"m{number}", {"labels": {"mine": "no" if number % 6 else "yes"}})
    health = Health()
    lab.run([operator, watching(chunk_size=4)], *health.flag)
    lab.wait_notes("create", 10)
    assert health.metric("trimtab_objects") == 10
    lab.cluster.client.delete("configmaps", "m0")
    lab.wait_notes(type="DELETED", name="m0")
    reads = [
        it.query
        for it in lab.relay.requests
        if it.path.endswith("/configmaps") and "fieldSelector" not in it.query
    ]
    assert {it["labelSelector"] for it in reads} == {"mine=yes"}
    assert [it.get("limit") for it in reads] == ["4", "4", "4", None]


def test_losing_a_selected_label_is_no_deletion_and_edits_meanwhile_are_skipped(lab):
    def operator():
        @on.update(*WIDGETS, labels={"mine": "yes"})
        def updated(old, new):
            note("update", old=old["spec"], new=new["spec"])

        on.create(*WIDGETS, labels={"mine": "yes"})(lambda: None)
        on.event(*WIDGETS, labels={"mine": "yes"})(lambda type: note("event", type=type))

    lab.run(operator)
    widget = lab.wait_state(lab.create({"n": 1}, labels={"mine": "yes"}))
    lab.label(widget, mine=None)
    lab.edit(widget, n=2)
    lab.wait_state(widget, lambda state: state["values"] == [{"spec": {"n": 2}}])
    lab.cluster.patch(widget, {"metadata": {"labels": {"mine": "yes"}}, "spec": {"n": 3}})
    assert lab.wait_notes("update") == [{"call": "update", "old": {"n": 2}, "new": {"n": 3}}]
    assert lab.notes(type="DELETED") == []


def test_garbage_on_a_watch_is_survived(lab):
    def once(seen):
        if seen.is_watch:
            lab.relay.rule = None
            return web.Response(text="<html>a gateway's page</html>\n")
        return None

    lab.relay.rule = once
    lab.run(creates)
    lab.cluster.wait_for(lab.create(), status=HANDLED)
    assert "Traceback" not in lab.operator.log


def test_waiting_handlers_do_not_hold_up_another_object(lab):
    def operator():
        @on.create(*WIDGETS)
        async def created(name):
            if name != "quick":
                note("waiting")
                await asyncio.Future()
            return "yes"

    count = 150  # More than there are workers, and more than the client has connections.
    for number in range(count):
        lab.create(name=f"slow-{number}")
    lab.run(operator)
    lab.wait_notes("waiting", count)
    lab.cluster.wait_for(lab.create(name="quick"), status=HANDLED)
    lab.operator.kill()


def test_a_fresh_object_goes_before_the_backlog(lab):
    def operator():
        @on.startup()
        def configure(settings):
            settings.queueing.worker_limit = 1

        @on.create(*WIDGETS)
        async def created(name):
            note("create", name=name)
            await opened("go")

    for number in range(10):
        lab.create(name=f"old-{number}")
    lab.run(operator)
    lab.wait_notes()
    lab.create(name="fresh")
    lab.wait_idle()
    lab.open("go")
    assert [it["name"] for it in lab.wait_notes(count=11)][:2] == ["old-0", "fresh"]
