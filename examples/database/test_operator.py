from pathlib import Path

from trimtab.k8s.core.v1 import Pod

HERE = Path(__file__).parent


def test_a_bad_image_keeps_it_from_ready_and_a_rollback_mends_it(cluster, run_operator, nodes):
    def images():
        return [pod.spec.containers[0].image for pod in cluster.client.list(Pod)]

    def is_stuck(pod):
        states = [it.state for it in pod.status.container_statuses or []]
        return any(it.waiting and it.waiting.reason == "ImagePullBackOff" for it in states)

    nodes.set("postgres:99", "pull-error")
    run_operator(HERE / "main.py", "--install-crds")
    shop = cluster.apply(HERE / "sample.yaml")
    assert cluster.client.wait_ready(shop)["status"]["version"] == "16.4"
    assert images() == ["postgres:16.4"] * 3

    cluster.patch(shop, {"spec": {"engineVersion": "99"}})
    cluster.wait_until(lambda: sum(map(is_stuck, cluster.client.list(Pod))) == 2)
    status = cluster.wait_for(shop, lambda it: it["status"]["observedGeneration"] == 2)["status"]
    assert (status["ready"], status["message"]) == (False, "waiting for main, reports")
    assert status["version"] == "16.4"

    cluster.patch(shop, {"spec": {"engineVersion": "16.4"}})
    assert cluster.client.wait_ready(shop)["status"]["observedGeneration"] == 3
    assert images() == ["postgres:16.4"] * 3
