"""Whatever an apply of the manifest would change is put right, and nothing else costs a request.

`DRIFT_ROUNDS=200 SEED=2` makes a long run of the random test.
"""

import base64
import contextlib
import json
import os
import random
from collections import Counter

import pytest
from support.lab import manifest
from support.tampering import APPLY, GADGET, Server, children

from trimtab import on
from trimtab.testing.cluster import WaitTimeoutError

ROUNDS = int(os.environ.get("DRIFT_ROUNDS") or 6)
SEED = int(os.environ.get("SEED") or 1)
# Fewer than it takes for a reconciler to be slowed down as one in a fight.
ROUNDS_PER_START = 6


@pytest.fixture
def server(cluster):
    with contextlib.closing(Server(cluster)) as server:
        yield server


def applied_manifest(lab, name):
    """As the operator sent it, with its marks."""
    body = json.loads(lab.relay.writes(name)[0].body)
    del body["metadata"]["resourceVersion"]
    return body


def requests_for_children(lab):
    """All but the list and the watch that each kind costs."""
    return [
        (it.method, it.path)
        for it in lab.relay.requests
        if "/namespaces/" in it.path
        and not ("labelSelector" in it.query or "/widgets" in it.path or "/events" in it.path)
    ]


def assert_restart_is_quiet(lab):
    lab.wait_idle()
    before, runs = requests_for_children(lab), len(lab.notes("converge"))
    lab.restart()
    lab.wait_idle()
    assert len(lab.notes("converge")) > runs
    assert requests_for_children(lab) == before


@pytest.mark.timeout(240 + 10 * ROUNDS)
def test_after_random_edits_a_dry_run_of_the_manifest_changes_nothing(parents, lab, server):
    """F40, for every kind of edit. Some are made while the operator is down."""
    dice, kinds = random.Random(SEED), children()
    lab.install("Gadget", spec=GADGET)
    parents.obey(*kinds)
    owners = [parents.create(it, name=f"of-{it['metadata']['name']}") for it in kinds.values()]
    for owner in owners:
        parents.wait(owner)
    assert_restart_is_quiet(lab)
    assert len(requests_for_children(lab)) == len(kinds)

    manifests = [applied_manifest(lab, it["metadata"]["name"]) for it in kinds.values()]
    tampered = Counter()
    for number in range(1, ROUNDS + 1):
        is_down = number % ROUNDS_PER_START == 0
        if is_down:
            lab.operator.stop()
        edits = [[server.tamper(it, dice) for _ in range(1 + 2 * is_down)] for it in manifests]
        if is_down:
            lab.start_again()
        for body, made in zip(manifests, edits, strict=True):
            tampered[body["kind"]] += any(made)
            try:
                lab.cluster.wait_until(lambda it=body: server.is_as_applied(it))
            except WaitTimeoutError as error:
                live = json.dumps(server.send("GET", body))
                pytest.fail(f"SEED={SEED}, round {number}: {made} stays in {live}\n{error}")
    for owner in owners:
        parents.wait(owner)
    assert sum(it > ROUNDS / 2 for it in tampered.values()) >= 12, tampered


def test_an_edit_that_takes_no_field_from_us_or_fills_an_empty_one_is_repaired(
    parents, lab, server
):
    """F40."""
    lab.install("Gadget", spec=GADGET)
    names = ("networkpolicies.networking.k8s.io", "deployments.apps", "secrets", "gadgets")
    names += ("horizontalpodautoscalers.autoscaling",)
    policy, app, secret, gadget, scaler = bodies = [children()[it] for it in names]
    parents.obey(*names)
    parents.wait(parents.create(*bodies))
    manifests = [applied_manifest(lab, it["metadata"]["name"]) for it in bodies]

    def tamper():
        lab.cluster.patch(policy, {"spec": {"podSelector": {"matchLabels": {"only": "me"}}}})
        first = "/spec/template/spec/initContainers/0"
        swap = [{"op": "move", "from": f"{first[:-1]}1", "path": first}]
        lab.cluster.client.patch("deployments.apps", app["metadata"]["name"], swap)
        # The server copies this over `data.a`, which stays ours.
        theirs = manifest("Secret", "secret", None, "v1") | {"stringData": {"a": "theirs"}}
        assert server.send("PATCH", secret, theirs, APPLY, fieldManager="other")
        lab.cluster.patch(gadget, {"spec": {"keyedEmpty": None}})
        # When the other lets go, the server removes our `behavior: {}`, which also stays ours.
        for spec in (lab.cluster.get(scaler)["spec"], {"minReplicas": 1}):
            assert server.send(
                "PATCH", scaler, scaler | {"spec": spec}, APPLY, fieldManager="other", force="true"
            )

    def wait_for_repairs():
        for body in manifests:
            lab.cluster.wait_until(lambda it=body: server.is_as_applied(it), body["kind"])

    tamper()
    wait_for_repairs()
    narrowed = manifests[0] | {
        "spec": policy["spec"] | {"podSelector": {"matchLabels": {"a": "b"}}}
    }
    assert server.send("PATCH", policy, narrowed, APPLY, fieldManager="trimtab-default")
    wait_for_repairs()
    lab.operator.stop()
    tamper()
    lab.start_again()
    wait_for_repairs()
    assert lab.cluster.get(policy)["spec"]["podSelector"] == {}
    assert base64.b64decode(lab.cluster.get(secret)["data"]["a"]) == b"1"

    # Others' members of an empty list or mapping that merges are none of our business.
    lab.wait_idle()
    before = requests_for_children(lab)
    theirs = {"mapEmpty": {"a": "1"}, "setEmpty": ["a"], "keyedEmpty": [{"name": "a"}]}
    lab.cluster.patch(gadget, {"spec": theirs})
    lab.wait_idle()
    assert requests_for_children(lab) == before


def test_what_a_webhook_makes_of_a_manifest_is_no_drift(parents, lab):
    def handlers():
        @on.mutate("pods", operations=["CREATE"])
        def mirror(spec, patch):
            [app] = spec["containers"]
            patch.spec["containers"] = [
                {**app, "args": ["--injected"]},
                {"name": "proxy", "image": "proxy"},
            ]
            patch.spec["volumes"] = [{"name": "token", "emptyDir": {}}]

        @on.mutate("configmaps")
        def shout(body, patch):
            patch["data"] = {key: it.upper() for key, it in body["data"].items()}

    lab.run(
        handlers,
        "--name",
        "hooks",
        kubeconfig=lab.cluster.control_plane.kubeconfig,
    )
    config = manifest("ConfigMap", "c", None, "v1") | {"data": {"a": "x"}}
    dry_run = ("create", "--dry-run=server", "-o", "jsonpath={.data.a}", "-f", "-")
    lab.cluster.wait_until(lambda: lab.cluster.kubectl(*dry_run, input=json.dumps(config)) == "X")
    container = {"name": "app", "image": "app", "args": ["--own"]}
    pod = manifest("Pod", "p", {"containers": [container], "volumes": []}, "v1")
    parents.obey("pods", "configmaps")
    parent = parents.wait(parents.create(pod | {"options": {"recreate": True}}, config))
    first = lab.cluster.get(pod)
    assert first["spec"]["containers"][0]["args"] == ["--injected"]
    assert_restart_is_quiet(lab)
    for body in (pod, config):
        lab.label(body, theirs="yes")
    lab.wait_idle()
    assert len(requests_for_children(lab)) == 2

    # A new process can't know whose edit the arguments were. The server's refusal shows it.
    runs = len(lab.notes("converge"))
    lab.restart()
    lab.wait_notes("converge", runs + 1)
    lab.cluster.patch(config, {"data": {"a": "y"}})
    lab.cluster.wait_for(config, lambda it: it["data"] == {"a": "X"})
    assert lab.cluster.get(pod)["metadata"]["uid"] == first["metadata"]["uid"]
    parents.wait(parent)
