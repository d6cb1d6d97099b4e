"""`trimtab migrate`, and state across an upgrade."""

import asyncio
import json
import textwrap

import pytest
from support.commands import trimtab as command
from support.lab import GROUP, crd, manifest, state_of, unique_kind
from support.raw import ask
from support.relay import refusal

import trimtab
from trimtab.client.schemas import CRDS
from trimtab.conversion import MigrationError, migrate_resources
from trimtab.testing import Cluster, ControlPlane


def store_at(cluster, kind, *versions):
    return cluster.apply(crd(kind, versions=versions))


def stored(cluster, kind):
    return cluster.client.get(CRDS, f"{kind.lower()}s.{GROUP}")["status"]["storedVersions"]


def migrate(kubeconfig, kind, page=2, **options):
    async def run():
        settings = trimtab.OperatorSettings()
        settings.watching.chunk_size = page
        async with trimtab.Client(kubeconfig, settings=settings) as client:
            return await migrate_resources(client, f"{kind.lower()}s.{GROUP}", **options)

    return asyncio.run(run())


@pytest.fixture
def kind(lab):
    """Five objects that are stored at v1, though v2 is the storage version now."""
    kind = unique_kind()
    store_at(lab.cluster, kind, "v1", "v2")
    for name in "abcde":
        lab.create({"n": 1}, name, kind)
    store_at(lab.cluster, kind, "v2", "v1")
    return kind


def test_it_survives_edits_deletions_and_an_interruption(kind, lab):
    cluster, meddled = lab.cluster, set()
    assert migrate(lab.relay.kubeconfig, kind, dry_run=True).migrated == 5
    assert stored(cluster, kind) == ["v1", "v2"]

    def interrupt(migration):
        if migration.migrated:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        migrate(lab.relay.kubeconfig, kind, concurrency=1, on_progress=interrupt)
    assert stored(cluster, kind) == ["v1", "v2"]

    def meddle(request):
        name = request.path.rpartition("/")[2]
        if request.method == "PATCH" and name not in meddled:
            meddled.add(name)
            if name == "c":
                cluster.patch(manifest(kind, "c"), {"spec": {"m": 2}})
            elif name == "d":
                cluster.delete(manifest(kind, "d"))
            elif name == "e":
                return refusal(429, retry_after=0)
        return None

    lab.relay.rule = meddle
    done = migrate(lab.relay.kubeconfig, kind)
    assert (done.migrated, done.vanished, stored(cluster, kind)) == (4, 1, ["v2"])
    bodies = cluster.client.list((GROUP, "v2", f"{kind.lower()}s"))
    assert [it["spec"] for it in bodies] == [{"n": 1}, {"n": 1}, {"n": 1, "m": 2}, {"n": 1}]
    assert {it["apiVersion"] for body in bodies for it in body["metadata"]["managedFields"]} == {
        f"{GROUP}/v2"
    }


def test_it_does_not_trim_if_the_storage_version_changes_meanwhile(kind, lab):
    def switch(request):
        if request.path.endswith("/e"):
            store_at(lab.cluster, kind, "v1", "v2")

    lab.relay.rule = switch
    with pytest.raises(MigrationError, match="changed to v1 meanwhile"):
        migrate(lab.relay.kubeconfig, kind)
    assert stored(lab.cluster, kind) == ["v1", "v2"]


def test_it_goes_on_after_its_page_token_has_expired():
    flags = ("--watch-cache=false", "--etcd-compaction-interval=1s")
    with ControlPlane(apiserver_args=flags) as plane, Cluster(plane) as cluster:
        store_at(cluster, "Old", "v1", "v2")
        for number in range(24):
            cluster.client.create(manifest("Old", f"o{number}", {}))
        store_at(cluster, "Old", "v2", "v1")
        path = f"/apis/{GROUP}/v2/olds?limit=1"

        def outlast_the_token(migration):
            if migration.migrated or migration.total < 24 or hasattr(outlast_the_token, "done"):
                return
            outlast_the_token.done = True
            token = json.loads(ask(plane, "GET", path).text)["metadata"]["continue"]

            def has_expired():
                cluster.client.create(manifest("ConfigMap", None, None, "v1", generateName="t-"))
                return ask(plane, "GET", f"{path}&continue={token}").code == 410

            cluster.wait_until(has_expired)

        assert migrate(plane.kubeconfig, "Old", on_progress=outlast_the_token).migrated == 24
        assert outlast_the_token.done


def test_an_object_that_cannot_be_converted_is_listed_and_nothing_is_trimmed(fleets, lab):
    fleets.run(storage="v1")
    fleets.create("good")
    fleets.create("bad", labels={"broken": "yes"})
    lab.operator.stop()
    fleets.run()
    code, output = command("migrate", fleets.name, env=lab.environment())
    assert code == 1
    assert f"{lab.cluster.namespace}/bad: " in output
    assert "up raised ValueError: it is broken" in output
    assert "/good" not in output
    assert fleets.crd()["status"]["storedVersions"] == ["v1", "v2"]
    assert "has no CRD" in command("migrate", "pods", env=lab.environment())[1]


HANDLERS = """
    @on.create({0})
    def created(name):
        note("created", name=name)

    @on.update({0}, field="spec.{1}")
    def resized(name, old, new):
        note("resized", name=name, old=old, new=new)
        if name == "retrying" and {0} is V1:
            raise trimtab.TemporaryError("later", delay=1)
        if name == "failed":
            raise trimtab.PermanentError("never")

    @on.item({0}, field="spec.{2}")
    def pool(name, op, old):
        if op == "remove":
            note("removed", name=name, old=old)
            if {0} is V1:
                raise trimtab.TemporaryError("later", delay=1)
"""


def test_state_moves_to_the_handlers_new_version(fleets, lab):
    fleets.run(HANDLERS.format("V1", "replicas", "pools"))
    names = ("idle", "edited", "retrying", "failed", "removing")
    bodies = {it: fleets.create(it, {"pools": [{"name": "p"}]}) for it in names}
    for body in bodies.values():
        lab.wait_state(body)
    fleets.client.patch(fleets.at("v2"), "idle", {"spec": {"tier": "gold"}})
    for name, spec in (
        ("retrying", {"replicas": 2}),
        ("failed", {"replicas": 2}),
        ("removing", {"pools": []}),
    ):
        lab.edit(bodies[name], **spec)
        lab.wait_state(bodies[name], lambda state: state["handlers"])
    lab.operator.stop()
    (lab.folder / "notes").unlink()

    code = "@on.startup()\nasync def pause(): await opened('go')\n"
    fleets.run(textwrap.dedent(HANDLERS.format("V2", "size", "groups")) + code, wait=False)
    lab.wait_log("Installed the CRD")
    fleets.client.patch(fleets.at("v2"), "edited", {"spec": {"size": 20}})
    lab.open("go")
    lab.wait_notes(count=3)
    for body in bodies.values():
        lab.wait_state(body, lambda state: state["apiVersion"] == f"{GROUP}/v2")
    lab.wait_idle()
    assert sorted(lab.notes(), key=lambda it: it["name"]) == [
        {"call": "resized", "name": "edited", "old": 1, "new": 20},
        {"call": "removed", "name": "removing", "old": {"name": "p", "nodes": 1, "spot": False}},
        {"call": "resized", "name": "retrying", "old": 1, "new": 2},
    ]
    assert "can't be converted" not in lab.operator.log


def test_state_of_a_version_that_is_gone_gets_a_new_baseline_and_a_warning(lab):
    kind = unique_kind()
    store_at(lab.cluster, kind, "v2", "v1")
    code = f"""
        @on.create("{GROUP}", "VERSION", "{kind.lower()}s")
        @on.update("{GROUP}", "VERSION", "{kind.lower()}s")
        def handle(name, reason):
            note(reason, name=name)
    """
    lab.run(code.replace("VERSION", "v1"))
    bodies = [lab.wait_state(lab.create({"n": 1}, it, kind)) for it in ("idle", "edited")]
    lab.operator.stop()
    lab.edit(bodies[1], n=2)
    store_at(lab.cluster, kind, "v2")
    path = f"/apis/{GROUP}/v1/{kind.lower()}s"
    lab.cluster.wait_until(lambda: ask(lab.cluster.control_plane, "GET", path).code == 404)
    lab.run(code.replace("VERSION", "v2"))
    for body in bodies:
        body["apiVersion"] = f"{GROUP}/v2"
        lab.cluster.wait_for(body, lambda it: state_of(it)["apiVersion"] == it["apiVersion"])
    assert len(lab.notes()) == 2
    [warning] = [it for it in lab.operator.log.splitlines() if "can't be converted" in it]
    assert "/edited]" in warning


def test_applies_remove_fields_across_versions_and_after_a_migration_from_an_unserved_one(lab):
    kind, cluster = unique_kind(), lab.cluster
    code = """
        from pydantic import Field
        class Old(trimtab.Model):
            image: str
            replicas: int = 1
            timeout: int | None = None
            env: dict[str, str] = Field(default_factory=dict)
            args: list[str] = Field(default_factory=list)
        class New(trimtab.Model):
            image: str
            size: int = 1
            timeout_ms: int | None = None
            vars: dict[str, str] = {{}}
            flags: list[str] = []
        class V1(trimtab.CustomResource, group="test.example", kind="{0}", version="v1", served={1}):
            spec: Old
        class V2(trimtab.CustomResource, group="test.example", kind="{0}", version="v2", storage=True):
            spec: New

        @on.convert
        def up(old: V1) -> V2:
            it = old.spec
            return V2(spec=New(image=it.image, size=it.replicas, vars=dict(it.env), flags=it.args,
                               timeout_ms=it.timeout and it.timeout * 1000))
        @on.convert
        def down(new: V2) -> V1:
            it = new.spec
            return V1(spec=Old(image=it.image, replicas=it.size, env=dict(it.vars), args=it.flags,
                               timeout=it.timeout_ms and it.timeout_ms // 1000))
        @on.create(V2)
        def created(): pass
    """

    def apply(version, **spec):
        return cluster.apply(manifest(kind, "a", {"image": "app"} | spec, f"{GROUP}/{version}"))

    full = {"replicas": 5, "timeout": 5, "env": {"A": "1"}, "args": ["-v"]}
    lab.run(code.format(kind, True), "--install-crds")
    lab.wait_state(apply("v1", **full))
    for key in full:
        spec = apply("v1", **{k: v for k, v in full.items() if k != key})["spec"]
        assert spec.get(key) == (1 if key == "replicas" else None)
        apply("v1", **full)
    lab.operator.stop()
    lab.run(code.format(kind, False), "--install-crds")
    assert migrate(lab.relay.kubeconfig, kind).migrated == 1
    assert apply("v2")["spec"] == {"image": "app", "size": 1, "vars": {}, "flags": []}
