"""examples/statefulset-per-item, with the real garbage collector."""

from pathlib import Path

from trimtab.testing import Cluster, ControlPlane

EXAMPLE = Path(__file__).parents[2] / "examples" / "statefulset-per-item"


def test_the_example_keeps_a_statefulset_for_each_item_and_they_go_with_their_owner():
    with ControlPlane() as plane, Cluster(plane) as cluster:
        cluster.apply(EXAMPLE / "crd.yaml")
        plane.start_garbage_collector()
        cluster.run_operator(EXAMPLE / "main.py")

        def has(wanted):
            return {
                it["metadata"]["name"]: it["spec"]["replicas"] for it in cluster.client.list("sts")
            } == wanted

        search = cluster.apply(EXAMPLE / "sample.yaml")
        cluster.wait_until(lambda: has({"search-type-a": 2, "search-type-b": 4}))
        cluster.apply(EXAMPLE / "edited.yaml")
        cluster.wait_until(lambda: has({"search-type-a": 3, "search-type-c": 5}))
        cluster.wait_for(
            search, lambda it: it["status"]["node_group"].keys() == {"type-a", "type-c"}
        )
        cluster.delete(search)
        cluster.wait_until(lambda: has({}))
