"""examples/database, with the real garbage collector."""

from support.commands import ROOT
from support.commands import trimtab as command

from trimtab.testing import Cluster, ControlPlane

FOLDER = ROOT / "examples/database"


def test_a_databases_life():
    assert len((FOLDER / "main.py").read_text().splitlines()) < 200
    with ControlPlane() as plane, Cluster(plane) as cluster:
        client = cluster.client
        operator = cluster.run_operator(FOLDER / "main.py", "--install-crds")
        plane.start_garbage_collector()

        def wait(phase, message):
            def holds(it):
                is_current = it["status"]["observedGeneration"] == it["metadata"]["generation"]
                return is_current and (it["status"]["phase"], it["status"]["message"]) == (
                    phase,
                    message,
                )

            return cluster.wait_for(shop, holds)

        def start_pods():
            """There are no nodes, so this stands in for the StatefulSets' controller."""
            for it in client.list("statefulsets"):
                count = it["spec"]["replicas"]
                status = {
                    "observedGeneration": it["metadata"]["generation"],
                    "replicas": count,
                    "readyReplicas": count,
                }
                client.patch(
                    "statefulsets", it["metadata"]["name"], {"status": status}, subresource="status"
                )

        def replicas():
            return {
                it["metadata"]["name"]: it["spec"]["replicas"] for it in client.list("statefulsets")
            }

        secret, manifest = (FOLDER / "sample.yaml").read_text().split("---")
        shop = cluster.apply(manifest)
        wait("Pending", "waiting for the Secret shop-login")
        login = cluster.apply(secret)
        wait("Progressing", "waiting for main, reports")
        start_pods()
        status = wait("Reconciling", "serving")["status"]
        assert (status["version"], status["endpoint"]) == ("16.4", "shop.default.svc:5432")

        client.patch("databases.v1.example.com", "shop", {"spec": {"replicas": 3}})
        wait("Progressing", "waiting for main")
        assert replicas() == {"shop-main": 3, "shop-reports": 1}
        cluster.patch(login, {"stringData": {"password": "another"}})
        wait("Progressing", "waiting for main, reports")
        cluster.patch(shop, {"spec": {"pools": [{"name": "main"}]}})
        wait("Progressing", "waiting for main")
        assert replicas() == {"shop-main": 1, "shop-reports": 1}
        start_pods()
        cluster.wait_until(lambda: replicas() == {"shop-main": 1})

        service = client.get("services", "shop")
        cluster.delete(service)
        cluster.wait_for(service, lambda it: it["metadata"]["uid"] != service["metadata"]["uid"])
        metadata = wait("Reconciling", "serving")["metadata"]
        assert not metadata.keys() & {"annotations", "finalizers"}
        assert command("check", FOLDER / "main.py", "--kubeconfig", plane.kubeconfig)[0] == 0

        cluster.kubectl("delete", "database", "shop", "--cascade=foreground")
        assert (replicas(), cluster.get(service)) == ({}, None)
        assert "ERROR" not in operator.log, operator.log
