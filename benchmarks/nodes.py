"""Times what simulated nodes add to the start, and how soon workloads on them are ready.

It exits with 1 if they add over 3 s, or a Deployment takes over 1 s.
"""

import argparse
import os
import platform
import statistics
import sys
import time

from trimtab.testing import Cluster, ControlPlane
from trimtab.testing.control_plane import running_nodes

ADDED = "nodes added to the start"
FIRST = "the first Deployment, applied at once"
LIMITS = {ADDED: 3, FIRST: 1}

POD = {"containers": [{"name": "main", "image": "shop:1"}]}
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


def workload(kind, name, replicas, **spec):
    labels = {"app": name}
    spec |= {"replicas": replicas, "selector": {"matchLabels": labels}}
    spec["template"] = {"metadata": {"labels": labels}, "spec": POD}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


WORKLOADS = {
    FIRST: workload("Deployment", "first", 3),
    "a later Deployment": workload("Deployment", "later", 3),
    "a StatefulSet with claims": workload(
        "StatefulSet", "db", 3, volumeClaimTemplates=[{"metadata": {"name": "data"}, "spec": CLAIM}]
    ),
    "a Job": {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": "task"},
        "spec": {"template": {"spec": POD | {"restartPolicy": "Never"}}},
    },
    "a Deployment of 100 pods": workload("Deployment", "large", 100),
}


def one_run():
    """The seconds that each step takes, on a fresh control plane."""
    laps, last = {}, time.perf_counter()

    def lap(name):
        nonlocal last
        laps[name], last = time.perf_counter() - last, time.perf_counter()

    with ControlPlane() as plane, Cluster(plane) as cluster:
        lap("the control plane's start, without nodes")
        # This is all that `nodes=True` and the fixture add.
        with running_nodes(plane):
            lap(ADDED)
            for name, manifest in WORKLOADS.items():
                cluster.client.wait_ready(cluster.apply(manifest), timeout=60)
                lap(name)
        lap("stopping the nodes")
    return laps


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    runs = [one_run() for _ in range(parser.parse_args().runs)]
    print(f"{len(runs)} runs, {os.cpu_count()} cores, Python {platform.python_version()}\n")
    print("| | median (s) | slowest (s) |\n|---|---:|---:|")
    medians = {name: statistics.median(it[name] for it in runs) for name in runs[0]}
    for name, median in medians.items():
        print(f"| {name} | {median:.2f} | {max(it[name] for it in runs):.2f} |")
    for name, limit in LIMITS.items():
        if medians[name] > limit:
            sys.exit(f"Over the limit of {limit} s: {name}.")


if __name__ == "__main__":
    main()
