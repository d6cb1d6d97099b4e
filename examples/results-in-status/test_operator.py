from pathlib import Path

HERE = Path(__file__).parent


def test_results_land_in_status(cluster, run_operator):
    cluster.apply(HERE / "crd.yaml")
    run_operator(HERE / "main.py")

    example = cluster.apply(HERE / "sample.yaml")
    cluster.wait_for(example, status={"result": "Created"})

    cluster.patch(example, {"spec": {"duration": 2}})
    cluster.wait_for(example, status={"result": "Updated"})
