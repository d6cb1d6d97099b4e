"""What 0.1.0 was stopped in the middle of, and what any later code must make of it.

`prepare` ran once, under the release, to make `stored.json`. `carry_on` runs in every test.
"""

import base64
import json
import random

from support.lab import crd, manifest

GROUP = "released.example"
ELSEWHERE = "released-elsewhere"
STATE = "shop.trimtab/state"
SHOP = ("shop.py", "--name", "shop", "--shards", "2", "--install-crds")
DESK = ("desk.py", "--name", "desk", "--leader-elect")
LEASES = ["trimtab.desk.shard-0", "trimtab.shop.shard-0", "trimtab.shop.shard-1"]


def own(kind, name, spec=None, version="v1", **metadata):
    return manifest(kind, name, spec, f"{GROUP}/{version}", **metadata)


def order(name, spec=None, **metadata):
    return own("Order", name, spec, **metadata)


def core(kind, name=None, **metadata):
    named = {"name": name} if name else {}
    return {"apiVersion": "v1", "kind": kind, "metadata": named | metadata}


def members(n, **faults):
    return [{"name": name, "n": n} | fault for name, fault in faults.items()]


def noise(size):
    """Text that can't be compressed."""
    return base64.b64encode(random.Random(size).randbytes(size * 3 // 4)).decode()


# Each Order's spec, the edit that follows its creation, and its `Ready` reason at the upgrade.
ORDERS = {
    "idle-a": ({"size": 1}, {"size": 2}, "Complete"),
    "idle-b": ({"size": 1}, None, "Complete"),
    "idle-c": ({"size": 1}, None, "Reconciling"),
    "idle-d": ({"size": 1}, None, "Complete"),
    "edited-meanwhile": ({"size": 1}, None, "Complete"),
    "mid-creation": ({"server": "retrying"}, None, "HandlerRetrying"),
    "pending": ({"server": "pending"}, None, "HandlerPending"),
    "cut-off": ({"server": "hanging"}, None, "Progressing"),
    "unready": ({"server": "unready"}, None, "Progressing"),
    "mid-retry": ({"size": 1, "resize": "retrying"}, {"size": 2}, "HandlerRetrying"),
    "failed": ({"size": 1, "resize": "failed"}, {"size": 2}, "HandlerFailed"),
    "zones": ({"zones": []}, {"zones": ["east", "retrying", "west"]}, "HandlerRetrying"),
    "items": (
        {"members": members(1, done={}, same={}, slow={}, bad={}, going={"remove": "retrying"})},
        {
            "members": members(1, same={})
            + members(2, done={}, slow={"change": "retrying"}, bad={"change": "failed"})
            + members(1, new={"add": "retrying"})
        },
        "HandlerFailed",
    ),
    "compressed": ({"notes": "All is well. " * 1000}, None, "Complete"),
    "digested": ({"size": 1, "notes": noise(132_000)}, None, "Complete"),
    "mid-deletion": ({"release": "retrying"}, None, "Complete"),
}
# The Orders that have a resume handler, by their shard.
SHARDS = [{"idle-a", "idle-b", "idle-c"}, {"idle-d"}]
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
WEB = {
    "selector": {"matchLabels": {"app": "web"}},
    "template": {
        "metadata": {"labels": {"app": "web"}},
        "spec": {
            "containers": [{"name": "web", "image": "web:1", "ports": [{"containerPort": 80}]}]
        },
    },
}
CHILDREN = [
    {"manifest": core("ConfigMap", "named") | {"data": {"a": "1", "b": "2"}}},
    {"manifest": core("ConfigMap", generateName="generated-") | {"data": {"a": "1"}}},
    {"manifest": core("ConfigMap", "afar", namespace=ELSEWHERE) | {"data": {"a": "1"}}},
    {"manifest": core("Secret", "password") | {"stringData": {"password": "not a real one"}}},
    {"manifest": manifest("Deployment", "web", WEB, "apps/v1")},
    {"manifest": core("PersistentVolumeClaim", "kept") | {"spec": CLAIM}, "keep": True},
    {
        "manifest": core("PersistentVolumeClaim", generateName="data-") | {"spec": CLAIM},
        "keep": True,
    },
]
DROPPED = {"manifest": core("ConfigMap", "dropped")}
SITE = own("Site", "site")
# What v1, the storage version, has no room for. The longer notes are kept compressed.
FLEETS = {
    name: {
        "size": 11,
        "notes": notes,
        "pools": [{"name": "a", "spot": False}, {"name": "b", "spot": True}],
    }
    for name, notes in {"lossy": "Mind the gap.", "packed": "Mind the gap. " * 1000}.items()
}


def reason_of(body, kind="Ready"):
    return next((it["reason"] for it in body["status"]["conditions"] if it["type"] == kind), None)


def annotation(body, key=STATE):
    return json.loads(body["metadata"]["annotations"][key])


def prepare(stage):
    cluster, create = stage.cluster, stage.cluster.client.create
    for namespace in (cluster.namespace, ELSEWHERE):
        create(core("Namespace", namespace))
    for kind in ("Order", "Site", "Ticket"):
        cluster.apply(json.loads(json.dumps(crd(kind)).replace("test.example", GROUP)))
    operators = [stage.start(*it, BEFORE_UPGRADE="yes") for it in (SHOP, DESK)]

    for name, (spec, edit, reason) in ORDERS.items():
        made = create(order(name, spec, labels={"kwargs": "yes"} if name == "idle-c" else {}))
        stage.wait_notes("server", name=name)
        cluster.wait_for(made, annotation)
        if edit:
            cluster.wait_for(made, lambda it: it["status"]["ready"])
            stage.edit(made, **edit)
        cluster.wait_for(made, lambda it, wanted=reason: reason_of(it) == wanted)
    cluster.delete(order("mid-deletion"))
    for name in ("steady", "rotated"):
        secret = core("Secret", name, labels={"watched": "yes"})
        cluster.wait_for(create(secret | {"stringData": {"a": "first", "b": "other"}}), annotation)
    create(SITE | {"spec": {"children": [*CHILDREN, DROPPED]}})
    cluster.wait_for(SITE, lambda it: it["status"]["ready"])
    for name, spec in FLEETS.items():
        cluster.wait_for(create(own("Fleet", name, spec, "v2")), lambda it: it["status"]["ready"])
    leader = {"status": {"leader": "b"}}
    cluster.client.patch((GROUP, "v2", "fleets"), "lossy", leader, subresource="status")
    invalid = create(own("Fleet", "invalid", {"replicas": 2}))
    cluster.wait_for(invalid, lambda it: reason_of(it) == "Invalid")

    for name, spec in {
        "quiet": {},
        "escalating": {"escalate": "retrying"},
        "closing": {"closed": "retrying"},
    }.items():
        ticket = create(own("Ticket", name, spec | {"level": 1}))
        cluster.wait_for(ticket, lambda it: it["metadata"]["annotations"])
    stage.edit(own("Ticket", "escalating"), level=2)
    stage.wait_notes("escalate", retry=1)
    cluster.delete(own("Ticket", "closing"))
    stage.wait_notes("closed", retry=1)
    stage.wait_notes("release", retry=1)
    rest(stage)
    for operator in operators:
        operator.kill()

    stage.edit(order("edited-meanwhile"), size=2)
    stage.edit(own("Ticket", "escalating"), level=3)
    stage.edit(SITE, children=CHILDREN)
    cluster.patch(core("Secret", "rotated"), {"stringData": {"a": "second"}})

    assert "zlib" in annotation(cluster.get(order("compressed")))
    assert "#digest:" in str(annotation(cluster.get(order("digested"))))
    assert "#digest:" in str(annotation(cluster.get(core("Secret", "steady"))))
    assert "zlib" in annotation(cluster.get(own("Fleet", "packed")), "conversion.trimtab/kept")
    assert "kopf.zalando.org/trimtab-state" in str(cluster.get(own("Ticket", "escalating")))
    assert annotation(cluster.get(SITE), "shop.trimtab/children")


def written(stage):
    """The names of the objects that the operators have sent writes to, Leases and webhooks aside."""
    paths = (it.path for it in stage.relay.writes() if "dryRun" not in it.query)
    own_paths = (it.removesuffix("/status") for it in paths if "/namespaces/" in it)
    names = (it.rpartition("/")[2] for it in own_paths if "/leases" not in it)
    return [it for it in names if it not in ("secrets", "trimtab-shop-webhooks")]


def rest(stage):
    """Wait until writes and calls stay the same for 25 looks, which outlast any deferred write."""
    looks = []

    def is_still():
        looks.append((written(stage), stage.notes()))
        return looks[-25:] == [looks[-1]] * 25

    stage.cluster.wait_until(is_still, "everything to come to rest")


def calls(stage, start=0):
    """By object: each handler's name, `retry` and, where it notes them, `old` and `new`."""
    found = {}
    for note in stage.notes()[start:]:
        if "retry" in note:
            found.setdefault(note.pop("name"), []).append(tuple(note.values()))
    return {name: sorted(own_calls) for name, own_calls in found.items()}


def children(stage):
    kinds = ("configmaps", "secrets", "persistentvolumeclaims", "deployments")
    client, ours = stage.cluster.client, "shop.trimtab/owner"
    found = (it for kind in kinds for it in client.list(kind, labels=ours, all_namespaces=True))
    return {it["metadata"]["name"]: it for it in found}


def carry_on(stage):
    cluster = stage.cluster
    for kind in ("orders", "sites", "tickets", "fleets"):
        cluster.wait_until(lambda it=kind: stage.succeeds("get", f"{it}.v1.{GROUP}", "-o=name"))
    before = children(stage)
    unready = cluster.get(order("unready"))
    take_over_leases(stage)
    finish_what_was_begun(stage, before)
    assert cluster.get(unready) == unready
    assert reason_of(unready, "Reconciling") == "ReportedNotReady"
    read_what_was_kept(stage)
    edit_what_was_at_rest(stage, before)


def take_over_leases(stage):
    """One old replica has died. The other holds on to shard 1, as in a rolling update."""
    cluster = stage.cluster

    def leases():
        return {it["metadata"]["name"]: it for it in cluster.client.list("leases")}

    def last(name, seconds):
        cluster.client.patch("leases", name, {"spec": {"leaseDurationSeconds": seconds}})

    before = leases()
    for name in before:
        last(name, 3600 if name == "trimtab.shop.shard-1" else 1)
    stage.start(*DESK)
    stage.start(*SHOP, *stage.health.flag)
    stage.wait_notes("resumed", len(SHARDS[0]))
    rest(stage)
    assert {it["name"] for it in stage.notes("resumed")} == SHARDS[0]
    assert cluster.get(before[LEASES[2]])["spec"]["leaseTransitions"] == 0
    last("trimtab.shop.shard-1", 1)
    stage.wait_notes("resumed", len(SHARDS[0] | SHARDS[1]))
    stage.wait_notes("closed")
    after = leases()
    assert [it for it in after if ".shard-" in it] == LEASES
    for name in LEASES:
        assert after[name]["metadata"]["uid"] == before[name]["metadata"]["uid"]
        assert after[name]["spec"]["leaseTransitions"] == 1


def finish_what_was_begun(stage, children_before):
    cluster = stage.cluster
    expected = {
        "edited-meanwhile": [("bill", 0, 1, 2), ("resize", 0, 1, 2)],
        "mid-creation": [("server", 2)],
        "pending": [("server", 1)],
        "cut-off": [("server", 0)],
        "mid-retry": [("resize", 2, 1, 2)],
        "zones": [("zone retrying", 2)],
        "items": [("add new", 2, None, 1), ("change slow", 2, 1, 2), ("remove going", 2, 1, None)],
        "mid-deletion": [("release", 2)],
        "rotated": [("rotate", 0, [["data.a", True]])],
        # Only the Kopf profile's extra key knows that `notify` had come as far as level 2.
        "escalating": [("escalate", 2, 1, 3), ("notify", 0, 2, 3)],
        "closing": [("closed", 2)],
    }
    for name in ("edited-meanwhile", "mid-creation", "pending", "cut-off", "mid-retry", "zones"):
        cluster.wait_for(order(name), lambda it: is_current(it) and it["status"]["ready"])
    results = {
        "done": {"n": 2},
        "same": {"n": 1},
        "slow": {"n": 2},
        "bad": {"n": 1},
        "new": {"n": 1},
    }
    cluster.wait_for(order("items"), lambda it: it["status"]["member"] == results)
    cluster.wait_for(SITE, lambda it: is_current(it) and it["status"]["ready"])
    for gone in (order("mid-deletion"), own("Ticket", "closing"), DROPPED["manifest"]):
        cluster.wait_gone(gone)
    cluster.wait_until(lambda: calls(stage).keys() >= expected.keys(), "every call that is due")
    rest(stage)

    assert calls(stage) == expected
    assert set(written(stage)) == {*expected, "site", "dropped"}
    assert children(stage) == {k: it for k, it in children_before.items() if k != "dropped"}
    assert reason_of(cluster.get(order("items"))) == "HandlerFailed"


def is_current(body):
    return body["status"]["observedGeneration"] == body["metadata"]["generation"]


def read_what_was_kept(stage):
    for name, spec in FLEETS.items():
        assert stage.cluster.get(own("Fleet", name, version="v2"))["spec"] == spec
    assert stage.cluster.get(own("Fleet", "lossy", version="v2"))["status"]["leader"] == "b"


def edit_what_was_at_rest(stage, children_before):
    """Each handler's next `old` is what the release stored for it."""
    cluster, start = stage.cluster, len(stage.notes())
    stage.edit(order("idle-a"), size=3)
    stage.edit(order("failed"), size=3)
    stage.edit(order("compressed"), notes="Short.")
    stage.edit(order("digested"), size=2)
    stage.edit(
        order("items"), members=members(1, same={}, new={"add": "retrying"}) + members(3, bad={})
    )
    stage.edit(own("Ticket", "quiet"), level=2)
    stage.edit(own("Fleet", "lossy"), pools=[{"name": "b"}])
    stage.edit(own("Fleet", "invalid"), replicas=3)
    cluster.patch(core("Secret", "steady"), {"stringData": {"b": "another"}})
    cluster.delete(order("idle-b"))
    expected = {
        "idle-a": [("bill", 0, 2, 3), ("resize", 0, 2, 3)],
        "failed": [("bill", 0, 2, 3), ("resize", 0, 1, 3)],
        "compressed": [("annotate", 0, 13_000, 6)],
        "digested": [("bill", 0, 1, 2), ("resize", 0, 1, 2)],
        "items": [
            ("change bad", 0, 1, 3),
            ("remove done", 0, 2, None),
            ("remove slow", 0, 2, None),
        ],
        "quiet": [("escalate", 0, 1, 2), ("notify", 0, 1, 2)],
        "lossy": [("update fleet", 0)],
        "invalid": [("create fleet", 0)],
        "steady": [("rotate", 0, [["data.b", False]])],
        "idle-b": [("back_up", 0), ("release", 0)],
    }

    # A field that the release applied is ours to drop, and its children are ours to prune.
    named = {"manifest": CHILDREN[0]["manifest"] | {"data": {"a": "1"}}}
    stage.edit(SITE, children=[named, CHILDREN[2]])
    cluster.wait_for(named["manifest"], lambda it: it["data"] == {"a": "1"})
    claims = {it for it in children_before if it.startswith(("kept", "data-"))}
    cluster.wait_until(lambda: children(stage).keys() == {"named", "afar", *claims}, "pruning")
    cluster.delete(SITE)
    cluster.wait_gone(SITE)
    assert cluster.get(CHILDREN[2]["manifest"]) is None
    assert [children(stage)[it] == children_before[it] for it in claims] == [True, True]

    cluster.wait_gone(order("idle-b"))
    cluster.wait_until(lambda: calls(stage, start).keys() >= expected.keys(), "each edit's calls")
    rest(stage)
    assert calls(stage, start) == expected
    pools = cluster.get(own("Fleet", "lossy", version="v2"))["spec"]["pools"]
    assert pools == [{"name": "b", "spot": True}]
