"""`trimtab wait` and `client.wait_ready`."""

import json
import os
import pty
import re
import subprocess

import pytest
from support.commands import TRIMTAB
from support.commands import trimtab as command
from support.lab import manifest
from support.probe import opened
from support.shop import Shop

import trimtab
from trimtab import NotReadyError, ReadyTimeoutError, on


def provisioning():
    @on.create(Shop)
    @on.update(Shop)
    async def provision(obj, report):
        if obj.spec.mode == "fail":
            raise trimtab.PermanentError("no \x1b[31msuch engine")
        report("starting")
        await opened(obj.spec.mode)
        report("serving")


def start(lab, *arguments, **streams):
    return subprocess.Popen(
        [*TRIMTAB, "wait", "-n", lab.cluster.namespace, *map(str, arguments)],
        env=os.environ | lab.environment() | {"TERM": "xterm"},
        **(streams or {"stdout": subprocess.PIPE, "text": True}),
    )


def wait(lab, *arguments):
    return command("wait", "-n", lab.cluster.namespace, *arguments, env=lab.environment())


def test_a_pipe_gets_a_line_for_each_step_of_an_object_that_did_not_exist(shops, lab):
    lab.run(provisioning)
    with start(lab, "shop/s") as waiting:
        assert waiting.stdout.readline() == "shop/s: NotFound: it does not exist yet\n"
        shops.create()
        assert waiting.stdout.readline().startswith("shop/s: Pending")
        assert waiting.stdout.readline() == "shop/s: Progressing: starting\n"
        lab.relay.cut_watches()
        lab.open("ok")
        # Reports are written on a timer, which may fire just before the pass ends.
        rest = waiting.stdout.read().removeprefix("shop/s: Progressing: serving\n")
        assert rest == "shop/s: Complete: serving\n"
    assert waiting.returncode == 0


def test_a_terminal_gets_a_live_table(shops, lab):
    lab.run(provisioning)
    shops.create()
    ours, theirs = pty.openpty()
    with start(lab, "shops", "--all", stdout=theirs, stderr=theirs) as waiting:
        os.close(theirs)
        shown = b""
        for goal in (b"starting", b"1 of 1 ready"):
            while goal not in shown:
                shown += os.read(ours, 4096)
            lab.open("ok")
    os.close(ours)
    assert waiting.returncode == 0
    assert b"0 of 1 ready" in shown


def test_the_exit_code_tells_ready_from_failed_from_late(shops, lab, tmp_path):
    lab.run(provisioning)
    lab.open("ok")
    good = [lab.create(name=name, kind="Shop", labels={"set": "a"}) for name in "ab"]
    bad, _ = shops.create("bad", mode="fail"), shops.create("late", mode="never")
    file = tmp_path / "all.yaml"
    file.write_text(
        "---\r\n# both\r\n".join(
            f"apiVersion: test.example/v1\r\nkind: Shop\r\nmetadata: {{name: {it}}}\r\n"
            for it in "ab"
        )
    )
    for arguments in (("shop/a", "shop/b"), ("shops", "-l", "set=a"), ("-f", file)):
        code, output = wait(lab, *arguments)
        assert code == 0, output
        assert all(f"shop/{it['metadata']['name']}: Complete" in output for it in good)

    code, output = wait(lab, "shop/late", "shop/bad")
    assert code == 1
    assert "shop/bad has failed: no " in output
    assert "\x1b" not in output

    code, output = wait(lab, "shop/a", "shop/late", "--timeout", "0.2")
    assert code == 3
    assert "Not ready after 0.2 s: shop/late" in output

    lab.operator.kill()
    for body in (bad, good[0]):
        lab.edit(body, size=2)
    assert wait(lab, "shop/bad", "--timeout", "0")[0] == 3
    assert wait(lab, "shop/a", "--timeout", "0")[0] == 3


def test_another_operators_ready_condition_counts(lab):
    lab.create()
    with start(lab, "widgets.test.example/w") as waiting:
        assert "no Ready condition yet" in waiting.stdout.readline()
        for status, line in (("False", "Issuing: soon"), ("True", "Ready: soon")):
            ready = {"type": "Ready", "status": status, "reason": "Issuing", "message": "soon"}
            patch = {"status": {"conditions": [ready]}}
            lab.cluster.client.patch("widgets.test.example", "w", patch, subresource="status")
            assert waiting.stdout.readline() == f"widget/w: {line}\n"
    assert waiting.returncode == 0


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ((), "Name the objects"),
        (("shpos/a",), "shpos"),
        (("shop/a", "--timeout", "soon"), "--timeout takes seconds"),
        (("shops", "-l", "a=b=c"), "found '='"),
        (("-f", "missing.yaml"), "missing.yaml"),
    ],
)
def test_a_mistake_is_explained_at_once(shops, lab, arguments, expected):
    code, output = wait(lab, *arguments)
    assert code in (1, 2)
    assert expected in output


def test_the_client_waits_too(shops, lab):
    lab.run(provisioning)
    lab.open("ok")
    client = lab.cluster.client
    assert client.wait_ready(shops.create())["status"]["message"] == "serving"
    assert client.wait_ready(Shop, "s").status.ready is True
    with pytest.raises(NotReadyError, match="such engine") as failure:
        client.wait_ready(shops.create("bad", mode="fail"))
    assert failure.value.body["status"]["phase"] == "Failed"
    with pytest.raises(ReadyTimeoutError, match="does not exist") as failure:
        client.wait_ready(manifest("Shop", "absent"), timeout=0.1)
    assert failure.value.body is None


def test_a_folder_stands_for_its_manifests_as_in_kubectl(lab, tmp_path):
    """F54"""
    (deep := tmp_path / "app, v1" / "deep").mkdir(parents=True)
    folder = deep.parent
    files = {"a": folder / "a.yaml", "b": folder / "b.yml", "c": folder / "c.json"}
    for name, file in (files | {"d": deep / "d.yaml"}).items():
        lab.core("ConfigMap", name)
        file.write_text(json.dumps(manifest("ConfigMap", name, None, "v1")))
    (folder / "README.md").write_text("not: [a manifest")
    (folder / "empty.yaml").touch()

    def awaited(*arguments):
        code, output = wait(lab, *arguments)
        assert code == 0, output
        return "".join(sorted(re.findall(r"configmap/(\w): Ready", output)))

    assert awaited("-f", folder) == "abc"
    assert awaited("-R", "-f", folder) == "abcd"
    (tmp_path / "only" / "deep").mkdir(parents=True)
    code, output = wait(lab, "-f", tmp_path / "only")
    assert (code, "no .yaml, .yml or .json file" in output) == (1, True)
    assert lab.cluster.apply(deep)["metadata"]["name"] == "d"


def test_a_restored_status_of_a_later_generation_does_not_pass(shops, lab):
    """F31"""
    lab.edit(shops.create(), size=2)
    restored = {"status": {"ready": True, "phase": "Complete", "observedGeneration": 5}}
    lab.cluster.client.patch(Shop, "s", restored, subresource="status")
    assert wait(lab, "shop/s", "--timeout", "0")[0] == 3
