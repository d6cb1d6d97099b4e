import os
import subprocess
import sys

import pytest

from trimtab import TrimtabError
from trimtab.testing import ControlPlane, binaries


def test_it_is_kubernetes_1_34_or_the_users_own_on_loopback(cluster):
    version = "v1.34."
    if assets := os.environ.get("KUBEBUILDER_ASSETS"):
        version = subprocess.getoutput(f"'{assets}/kube-apiserver' --version").split()[-1]
    assert f'"gitVersion": "{version}' in cluster.kubectl("get", "--raw", "/version")
    assert cluster.control_plane.url.startswith("https://127.0.0.1:")


@pytest.mark.long
def test_two_processes_that_start_at_once_fetch_once(tmp_path):
    code = "from trimtab.testing.binaries import find_binaries; print(find_binaries())"
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "KUBEBUILDER_ASSETS": ""}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    racers = [
        subprocess.Popen([sys.executable, "-c", code], env=environment, **pipes) for _ in "ab"
    ]
    (one, first), (two, second) = (racer.communicate() for racer in racers)
    assert one == two
    assert (first + second).count("Fetching Kubernetes") == 1
    assert one.startswith(str(tmp_path))
    assert "v1.34" in subprocess.check_output(
        [f"{one.strip()}/kube-apiserver", "--version"], text=True
    )
    subprocess.run(["rm", "-r", tmp_path / "trimtab"], check=True)


def test_kubebuilder_assets_is_honoured_and_a_failed_start_says_why(
    control_plane, tmp_path, monkeypatch
):
    monkeypatch.setenv("KUBEBUILDER_ASSETS", str(tmp_path))
    with pytest.raises(TrimtabError, match="no executable etcd, kube-apiserver, kubectl"):
        ControlPlane().start()
    for name in ("etcd", "kube-apiserver", "kubectl"):
        (tmp_path / name).symlink_to(control_plane.kubectl.with_name(name))
    plane = ControlPlane(apiserver_args=["--no-such-flag"])
    with pytest.raises(
        TrimtabError, match=r"(?s)kube-apiserver exited.*unknown flag: --no-such-flag"
    ):
        plane.start()
    assert plane.kubectl == tmp_path / "kubectl"


def test_where_there_is_no_build_it_names_the_variable(tmp_path, monkeypatch):
    monkeypatch.delenv("KUBEBUILDER_ASSETS", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(binaries, "_PACKAGES", ("kubernetes-server=0.0",))
    with pytest.raises(TrimtabError, match=r"has no build .* Set KUBEBUILDER_ASSETS"):
        binaries.find_binaries()
