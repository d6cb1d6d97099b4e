"""Counts a reconciler's writes, as the API server does, and times the repair of a child."""

import argparse
import asyncio
import re
import statistics
import time
from pathlib import Path

import psutil

import trimtab
from trimtab.testing import Cluster, ControlPlane

OPERATOR = Path(__file__).with_name("reconcilers_operator.py")
REPAIRS = 200


def writes(cluster):
    """To children, and to parents. Refused ones count too."""
    metrics = cluster.kubectl("get", "--raw", "/metrics")
    verbs = "PATCH|PUT|APPLY|POST|DELETE"
    pattern = r'^apiserver_request_total{{.*resource="(?:{})".*verb="(?:{})".*}} (\S+)$'
    return [
        sum(map(float, re.findall(pattern.format(it, verbs), metrics, re.MULTILINE)))
        for it in ("configmaps|services|deployments", "apps")
    ]


def rest(operator):
    """Its CPU time, once it has used next to none for two seconds."""
    process, before = psutil.Process(operator.pid), -1
    while (now := sum(process.cpu_times()[:2])) - before > 0.02:
        before = now
        time.sleep(2)
    return now


async def create(plane, count):
    async with trimtab.Client(plane.kubeconfig) as client:
        for number in range(count):
            envelope = {"apiVersion": "bench.example/v1", "kind": "App"}
            await client.create(
                envelope | {"metadata": {"name": f"app-{number}"}, "spec": {"image": "app:1"}}
            )


async def time_repairs(plane, count, *, by_hand):
    """From sending the deletion to seeing the new child on a watch."""
    async with trimtab.Client(plane.kubeconfig) as client:
        samples, watch = (
            [],
            client.watch("configmaps", labels="app" if by_hand else "default.trimtab/owner"),
        )
        body = {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "own", "labels": {"app": "own"}},
        }
        await client.apply(body)
        for _ in range(1 if by_hand else count):
            await anext(watch)
        for number in range(min(count, REPAIRS)):
            began = time.perf_counter()
            await client.delete("configmaps", "own" if by_hand else f"app-{number}")
            while (await anext(watch))["type"] != "ADDED":
                if by_hand:
                    await client.apply(body)
            samples.append(1000 * (time.perf_counter() - began))
            await asyncio.sleep(0.02)
        await watch.aclose()
        return statistics.median(samples)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parents", type=int, default=1000)
    count = parser.parse_args().parents
    with ControlPlane() as plane, Cluster(plane) as cluster:
        cluster.run_operator(OPERATOR, "--install-crds").stop()
        asyncio.run(create(plane, count))
        print("| | Child writes for each parent | Status writes | CPU (ms) |\n|---|---:|---:|---:|")
        operator = None
        for title in ("converging", "a restart"):
            if operator is not None:
                operator.stop()
            before, operator = writes(cluster), cluster.run_operator(OPERATOR)
            cluster.kubectl(
                "wait", "--for=condition=Ready", f"app/app-{count - 1}", "--timeout=10m"
            )
            cpu = 1000 * rest(operator) / count
            assert all(it["status"]["ready"] for it in cluster.client.list("apps"))
            children, parents = (
                (b - a) / count for a, b in zip(before, writes(cluster), strict=True)
            )
            print(f"| {title} | {children:g} | {parents:g} | {cpu:.1f} |", flush=True)
        ours, floor = (asyncio.run(time_repairs(plane, count, by_hand=it)) for it in (False, True))
        print(f"\nA deleted child is back in a median of {ours:.0f} ms.")
        print(f"A bare loop that applies it takes {floor:.0f} ms; the ratio is {ours / floor:.1f}.")


if __name__ == "__main__":
    main()
