"""F51 and F54: names that several groups share, and objects with no name or no uid."""

import contextlib

import pytest
from aiohttp import web
from support.balancer import Balancer
from support.lab import Lab, crd, manifest
from support.relay import Relay

import trimtab
from trimtab.testing import Cluster, ControlPlane

EVENTS = """
    @on.event({name!r})
    def seen(resource, name, **_): note("event", group=resource.group, name=name)
"""


def crd_in(group, kind, plural, **names):
    body = crd(kind, **names)
    body["metadata"]["name"], body["spec"]["group"] = f"{plural}.{group}", group
    body["spec"]["names"]["plural"] = plural
    return body


@pytest.fixture
def crowded(tmp_path):
    """A control plane of its own, since these names would confuse other tests."""
    with ControlPlane() as plane, Relay(plane, tmp_path) as relay, Cluster(plane) as cluster:
        for body in (
            crd_in("a.example", "NetworkPolicy", "networkpolicies", shortNames=["deploy", "twin"]),
            crd_in("z.example", "Twin", "twins"),
            crd_in("m.example", "Twin", "twins"),
            crd_in("m.example", "Sts", "stses"),
            crd_in("m.example", "Pod", "pods"),
        ):
            cluster.apply(body)
        yield Lab(cluster, relay, tmp_path)


def test_of_namesakes_kubectls_choice_is_taken_except_under_the_kopf_profile(crowded):
    lab, cluster = crowded, crowded.cluster
    cluster.apply(manifest("NetworkPolicy", "a", {"podSelector": {}}, "networking.k8s.io/v1"))
    cluster.apply(manifest("NetworkPolicy", "a", {}, "a.example/v1"))
    for group in ("z.example", "m.example"):
        cluster.apply(manifest("Twin", "a", {}, f"{group}/v1"))
    names = "networkpolicies NetworkPolicy networkPolicy deploy twin twins sts pods Pods ev"
    with Balancer(lab.relay, lab.folder) as balancer:  # kubectl logs in only over TLS.
        options = [f"--kubeconfig={balancer.kubeconfig}", f"--cache-dir={lab.folder / 'cache'}"]
        for name in [*names.split(), "networkpolicies.a.example"]:
            cluster.kubectl("get", name, *options)
            assert cluster.client.resource(name).path("default") == lab.relay.requests[-1].path, (
                name
            )

    lab.run(
        EVENTS.format(name="networkpolicies") + EVENTS.format(name="twins").replace("seen", "b")
    )
    lab.wait_notes(count=2)
    assert "twins.z.example" in lab.operator.log
    # One that comes later does not take away what is being served.
    cluster.apply(crd_in("b.example", "Twin", "twins"))
    cluster.apply(manifest("Twin", "a", {}, "b.example/v1"))
    cluster.patch(crd_in("m.example", "Twin", "twins"), {"spec": {"names": {"shortNames": ["t"]}}})
    lab.wait_log("twins.b.example")
    cluster.apply(manifest("Twin", "later", {}, "m.example/v1"))
    lab.wait_notes(name="later")
    assert {it["group"] for it in lab.notes()} == {"networking.k8s.io", "m.example"}
    assert lab.operator.stop() == 0

    lab.run(EVENTS.format(name="networkpolicies"), "--profile", "kopf")
    assert "networkpolicies is ambiguous" in lab.operator.log
    assert "Serving" not in lab.operator.log


def test_what_has_no_name_can_be_created_if_the_server_needs_none(cluster):
    spec = {"user": "nobody", "resourceAttributes": {"verb": "get", "resource": "pods"}}
    review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec}
    for more in ({}, {"metadata": None}, {"metadata": {}}):
        assert cluster.client.create(review | more)["status"]["allowed"] is False
    with pytest.raises(trimtab.InvalidError, match="name or generateName is required"):
        cluster.client.create({"apiVersion": "v1", "kind": "ConfigMap"})
    with pytest.raises(ValueError, match=r"metadata\.name"):
        cluster.client.apply({"apiVersion": "v1", "kind": "ConfigMap"})


def without_uids(lab):
    """As an aggregated API may list them. Its watches bring nothing."""
    items = lab.cluster.client.list("widgets")
    version = items[-1]["metadata"]["resourceVersion"]
    for it in items:
        del it["metadata"]["uid"], it["metadata"]["resourceVersion"]
    listing = {"metadata": {"resourceVersion": version}, "items": items}
    lab.relay.rule = lambda seen: (
        web.json_response(listing) if seen.path.endswith("/widgets") and not seen.is_watch else None
    )


async def test_objects_with_no_uid_are_told_apart_by_name(lab):
    for name in "ab":
        lab.create(name=name)
    lab.cluster.client.patch("widgets", "b", {"status": {"phase": "Ready"}}, subresource="status")
    without_uids(lab)
    async with trimtab.Client(lab.relay.kubeconfig, namespace=lab.cluster.namespace) as client:
        async with contextlib.aclosing(client.watch("widgets")) as events:
            assert [(await anext(events))["object"]["metadata"]["name"] for _ in "ab"] == [*"ab"]
        with pytest.raises(trimtab.ReadyTimeoutError):
            await client.wait_ready("widgets", "a", timeout=0)


def test_an_operator_hears_of_objects_with_no_uid_and_says_what_it_can_not_do_for_them(lab):
    for name in "ab":
        lab.create(name=name)
    without_uids(lab)
    listens = """
    @on.event(*WIDGETS)
    def seen(name, uid, logger, memo): logger.info("Seen."); note("event", name=name, uid=uid)
    @on.index(*WIDGETS)
    def names(name): return name
    """
    lab.run(listens)
    assert sorted((it["name"], it["uid"]) for it in lab.wait_notes(count=2)) == [
        ("a", f"{lab.cluster.namespace}/a"),
        ("b", f"{lab.cluster.namespace}/b"),
    ]
    assert lab.operator.stop() == 0 and "ERROR" not in lab.operator.log
    lab.run("on.create(*WIDGETS)(lambda name: note('create', name=name))")
    lab.wait_log("has no uid")
    lab.create(name="good")
    assert [it["name"] for it in lab.wait_notes("create")] == ["good"]
    assert "Traceback" not in lab.operator.log
