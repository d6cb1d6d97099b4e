"""What goes wrong before an operator runs gets a short message with the cause and the fix."""

import pytest
from support.commands import trimtab
from support.relay import write_kubeconfig

from trimtab.testing.control_plane import free_port

VALID = "import trimtab\ntrimtab.on.create('pods')(lambda: None)\n"


@pytest.fixture
def run(tmp_path):
    def run(*arguments, code=VALID, **env):
        (tmp_path / "main.py").write_text(code)
        blank = {"HOME": str(tmp_path), "KUBECONFIG": "", "KUBERNETES_SERVICE_HOST": ""}
        exit_code, output = trimtab("run", *arguments, env=blank | env, cwd=tmp_path)
        assert exit_code in (1, 2)
        assert len(output.splitlines()) <= 6, output
        return output

    return run


@pytest.mark.parametrize(
    ("code", "parts"),
    [
        ("def broken(:\n", ["SyntaxError", "main.py, line 1: def broken(:"]),
        ("\nimport no_such_package\n", ["No module named 'no_such_package'. Install", "line 2"]),
        ("x = {}\nx['key']\n", ["KeyError: 'key'", "line 2: x['key']"]),
        ("import trimtab\n", ["declares no handler"]),
        (
            "import trimtab\n@trimtab.on.create('pods')\ndef f(sepc): ...\n",
            ["Handler 'f'", "did you mean 'spec'?", "line 2"],
        ),
        ("import kopf\nkopf.on.verify('pods')\n", ["nor Trimtab has kopf.on.verify"]),
        (VALID, ["No cluster is configured", "trimtab dev"]),
    ],
)
def test_problems_with_the_code(run, code, parts):
    output = run("main.py", code=code)
    assert all(part in output for part in parts), output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Name the operator's file"),
        (["absent.py"], "absent.py does not exist"),
        (["-m", "absent"], "No module named 'absent'"),
        (["main.py", "-n", "a", "-A"], "either -n or -A"),
        (["main.py", "--name", "My Operator"], "can't name an operator"),
        (["main.py", "--formerly", "default"], "present identity"),
        (["main.py", "-L", "8080"], "-L takes a URL"),
        (["main.py", "--kubeconfig", "absent"], "Can't read the kubeconfig absent"),
        (["main.py", "--kubeconfig", "main.py"], "is not valid YAML"),
    ],
)
def test_problems_with_the_flags(run, arguments, message):
    assert message in run(*arguments)


def test_a_cluster_that_is_down(run, tmp_path):
    server = f"https://127.0.0.1:{free_port()}"
    output = run(
        "main.py", KUBECONFIG=str(write_kubeconfig(tmp_path / "c", {"server": server}, {}))
    )
    assert f"Can't reach the API server at {server}" in output
    assert "the connection was refused" in output


def test_credentials_that_the_server_refuses(run, relay):
    write_kubeconfig(relay.kubeconfig, {"server": relay.url}, {"token": "expired-t0ken"})
    output = run("main.py", KUBECONFIG=str(relay.kubeconfig))
    assert "log in again" in output
    assert "expired-t0ken" not in output


def test_files_import_their_neighbours_and_may_be_named_like_a_standard_module(lab):
    folder = lab.folder / "project"
    folder.mkdir()
    (folder / "neighbour.py").write_text("RESULT = 'from next door'\n")
    (folder / "secrets.py").write_bytes(
        b"\xef\xbb\xbfimport secrets, neighbour, trimtab\r\nsecrets.token_hex\r\n"
        b"trimtab.on.create('widgets', id='file')(lambda: neighbour.RESULT)\r\n"
    )
    (folder / "extra.py").write_text(
        "import trimtab\ntrimtab.on.create('widgets', id='module')(lambda: 1)"
    )
    lab.cluster.run_operator(
        folder / "secrets.py", "-m", "extra", "--quiet", env={"TRIMTAB_NAME": "named"}
    )
    widget = lab.cluster.wait_for(lab.create(), status={"file": "from next door", "module": 1})
    lab.cluster.wait_for(widget, lambda it: it["metadata"]["annotations"]["named.trimtab/state"])
