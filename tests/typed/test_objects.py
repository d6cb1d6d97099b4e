"""Handlers and the client with typed objects."""

import os
import subprocess
import sys
import textwrap

import pytest
from support.lab import FINALIZER, crd, unique_kind
from support.shop import Shop, ShopSpec, User

import trimtab

SHOP = "from shop import Shop"


@pytest.fixture(autouse=True)
def installed(lab):
    lab.install(Shop)


def test_a_rejected_object_is_reported_stops_nothing_and_is_tried_on_its_next_edit(lab):
    lab.run(
        """
        @on.create(Shop)
        def provision(obj):
            note("provision", name=obj.metadata.name, users=[it.read_only for it in obj.spec.users])

        @on.timer(Shop, interval=600)
        def probe(obj):
            note("probe", name=obj.metadata.name)
        """,
        imports=SHOP,
    )
    bad = lab.create({"users": [{"name": "ann"}, {"name": "root"}]}, "bad", "Shop")
    good = lab.create({"users": [{"name": "ann", "readOnly": True}]}, "good", "Shop")
    lab.cluster.client.wait_ready(good)
    status = lab.cluster.wait_for(bad, lambda it: it["status"]["phase"] == "Failed")["status"]
    assert "spec.users.1.name: root is taken" in status["message"]
    [event] = lab.cluster.wait_until(lambda: lab.events(bad))
    assert event["reason"] == "Invalid"
    assert lab.notes(name="bad") == []
    assert lab.notes("provision") == [{"call": "provision", "name": "good", "users": [True]}]

    lab.edit(bad, users=[])
    lab.cluster.client.wait_ready(bad)
    lab.wait_notes(count=2, name="bad")


def test_a_rejected_object_can_be_deleted_and_is_cleaned_up_as_far_as_it_fits(lab):
    lab.run(
        """
        @on.delete(Shop)
        def release(obj):
            note("release", size=obj.spec.size, users=[it.name for it in obj.spec.users])
            if obj.spec.size == 3:
                obj.spec.users[0].password
        """,
        imports=SHOP,
    )
    for size in (2, 3):
        shop = lab.create({"size": size}, f"s{size}", "Shop")
        lab.cluster.wait_for(shop, lambda it: FINALIZER in it["metadata"]["finalizers"])
        lab.edit(shop, users=[{"name": "root"}])
        lab.cluster.delete(shop)
        lab.cluster.wait_gone(shop)
        assert lab.notes(size=size) == [{"call": "release", "size": size, "users": ["root"]}]
    assert lab.operator.log.count("so it is let go") == 1


def test_writing_keeps_the_fields_that_the_model_does_not_know(lab):
    kind = unique_kind()
    lab.cluster.apply(crd(kind))
    lab.run(f"""
        class Item(trimtab.Model):
            name: str
        class Spec(trimtab.Model):
            items: list[Item]
            size: int = 1
        class Status(trimtab.Model):
            seen: int | None = None
        class {kind}(trimtab.CustomResource, group="test.example", version="v1"):
            spec: Spec
            status: Status | None = None

        @on.create({kind})
        async def provision(obj, client):
            obj.spec.size = 2
            await client.apply(obj, force=True)
            return Status(seen=1)
    """)
    spec = {"items": [{"name": "a", "newer": [None]}], "later": {"x": 1}}
    body = lab.create(spec, kind=kind)
    assert lab.cluster.wait_for(body, status={"seen": 1})["spec"] == spec | {"size": 2}


def test_the_client_takes_and_gives_classes(lab):
    client = lab.cluster.client
    spec = ShopSpec(users=[User(name="ann", read_only=True)])
    made = client.create(Shop(metadata=trimtab.ObjectMeta(name="s"), spec=spec))
    assert (made.spec, made.status.phase) == (spec, trimtab.Phase.PENDING)
    assert client.patch(Shop, "s", {"spec": {"size": 2}}).spec.size == 2
    assert client.list(Shop) == [client.get(Shop, "s")]
    lab.edit(made.to_body(), users=[{"name": "root"}])
    with pytest.raises(trimtab.ModelError, match=r"Shop s: .*spec\.users\.0\.name"):
        client.get(Shop, "s")
    client.delete(Shop, "s")
    assert client.list("shops") == []


def test_editors_see_the_types(tmp_path):
    (tmp_path / "main.py").write_text(
        textwrap.dedent("""
        import trimtab

        class Spec(trimtab.Model):
            read_only: bool = False
            disk: trimtab.Quantity = "1Gi"

        class Db(trimtab.CustomResource, group="example.com", version="v1", short_names=["db"]):
            spec: Spec
            status: trimtab.StandardStatus | None = None

        @trimtab.on.create(Db)
        async def provision(obj: Db, client: trimtab.Client, report: trimtab.Reporter) -> None:
            reveal_type(obj.spec.read_only)
            reveal_type(await client.list(Db))
            reveal_type(await client.wait_ready(Db(spec=Spec(read_only=True))))
            report("up", redy=True)
            obj.spec.readonly
        """)
    )
    # No type of these shows in the file, and reading them would take most of the time.
    unread = "aiohttp click cryptography hypothesis opentelemetry prometheus_client pytest rich"
    sections = ",".join(f"{it}.*" for it in unread.split())
    (tmp_path / "mypy.ini").write_text(
        f"[mypy]\ncache_dir = {os.devnull}\n[mypy-{sections}]\nfollow_imports = skip\n"
    )
    command = [sys.executable, "-m", "mypy", "--strict", "main.py"]
    lines = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    found = [
        it.split(": ", 2)[2] for it in lines.splitlines() if ": error" in it or "Revealed" in it
    ]
    expected = ['bool"', "list[main.Db]", '"main.Db"', '"redy"', '"readonly"']
    assert len(found) == len(expected), lines
    assert all(part in line for part, line in zip(expected, found, strict=True)), lines


@pytest.mark.fresh_interpreter
def test_an_untyped_operator_never_imports_pydantic(lab):
    lab.run("""
        import sys
        trimtab.standard_status(*WIDGETS)

        @on.create(*WIDGETS)
        def provision(report):
            note("provision", heavy=sorted({"pydantic", "rich", "cryptography"} & set(sys.modules)))
    """)
    lab.cluster.client.wait_ready(lab.create())
    assert lab.notes() == [{"call": "provision", "heavy": []}]


def test_a_status_that_the_model_rejects_does_not_stop_the_handler_that_would_correct_it(lab):
    lab.run(
        """
        @on.create(Shop)
        @on.update(Shop)
        def provision(obj):
            return {"endpoint": obj.spec.mode}
        """,
        imports=SHOP,
    )
    shop = lab.cluster.client.wait_ready(lab.create({"mode": "?"}, "s", "Shop"))
    lab.edit(shop, mode="here")
    assert lab.cluster.client.wait_ready(Shop, "s").status.endpoint == "here"
    assert "status.endpoint" in lab.operator.log
