"""Races Trimtab against Kopf on one operator file, each on a fresh control plane.

Both run with their default settings and logging. CPU is the operator process's user and system
time. Writes are counted by the API server.
"""

import argparse
import asyncio
import contextlib
import os
import platform
import re
import statistics
import subprocess
import sys
import time
import venv
from pathlib import Path

import psutil

import trimtab
from trimtab.testing import Cluster, ControlPlane, processes

HERE = Path(__file__).parent
KOPF = "kopf==1.45.*"
WIDGETS = ("bench.example", "v1", "widgets")
OPEN = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "widgets.bench.example"},
    "spec": {
        "group": "bench.example",
        "scope": "Namespaced",
        "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "subresources": {"status": {}},
                "schema": {
                    "openAPIV3Schema": {
                        "type": "object",
                        "properties": {"spec": OPEN, "status": OPEN},
                    }
                },
            }
        ],
    },
}
EDITORS = 8
LATENCY_SAMPLES = 200


def widget(number):
    """About 800 bytes as the server first stores it."""
    types = [{"name": f"type-{i}", "replicas": i, "zone": "region-1a"} for i in range(5)]
    return {
        "apiVersion": "bench.example/v1",
        "kind": "Widget",
        "metadata": {"name": f"widget-{number}", "labels": {"app": "bench"}},
        "spec": {"revision": 0, "image": "registry.example/widget:1.2.3", "types": types},
    }


def install_kopf():
    """Alone in its own environment, so that it can't import anything of ours."""
    folder = HERE / ".peers" / "kopf"
    if not (folder / "bin" / "kopf").exists():
        venv.create(folder, with_pip=True)
        subprocess.run([folder / "bin" / "pip", "install", "--quiet", KOPF], check=True)
    return folder / "bin" / "kopf"


class Run:
    def __init__(self, tool, cluster, client, count):
        self.tool, self.cluster, self.client, self.count = tool, cluster, client, count
        self.revisions = {}
        self.changed = asyncio.Event()

    async def measure(self):
        await self.for_each(lambda n: self.client.create(widget(n)))
        observer = asyncio.create_task(self.observe())
        figures = {}
        with self.operator():
            await self.handled(range(self.count), 0)
            created = await self.rest()
            figures["CPU per creation, start-up included (ms)"] = 1000 * created / self.count
            figures["peak memory, cold start (MB)"] = self.peak_memory()

            writes = self.writes()
            await self.for_each(lambda n: self.edit(n, 1))
            await self.handled(range(self.count), 1)
            figures["CPU per update (ms)"] = 1000 * (await self.rest() - created) / self.count
            figures["writes per change"] = (self.writes() - writes - self.count) / self.count
            figures["median latency, edit to status (ms)"] = 1000 * await self.latency()
            await self.rest()
        writes = self.writes()
        with self.operator():
            # The last in the list, so that the operator has seen all the others by then.
            last = max(range(self.count), key=str)
            await self.edit(last, 3)
            await self.handled([last], 3)
            figures["CPU for a restart (s)"] = await self.rest()
            figures["peak memory, restart (MB)"] = self.peak_memory()
            own = 1 + round(figures["writes per change"])
            figures["writes in a restart"] = self.writes() - writes - own
        observer.cancel()
        return figures

    @contextlib.contextmanager
    def operator(self):
        command = [self.tool, "run", "--standalone", "-A", HERE / "race_operator.py"]
        kubeconfig = self.cluster.control_plane.kubeconfig
        with kubeconfig.with_name("operator.log").open("ab") as log:
            environment = os.environ | {"KUBECONFIG": str(kubeconfig)}
            process = processes.start(command, env=environment, stdout=log, stderr=log)
        self.process = psutil.Process(process.pid)
        try:
            yield
        finally:
            processes.stop(process, 30)

    async def observe(self):
        async for event in self.client.watch(WIDGETS):
            body = event["object"]
            self.revisions[body["metadata"]["name"]] = (
                body.get("status", {}).get("handle", {}).get("revision")
            )
            self.changed.set()

    async def handled(self, numbers, revision):
        async with asyncio.timeout(600):
            for number in numbers:
                while self.revisions.get(f"widget-{number}") != revision:
                    self.changed.clear()
                    await self.changed.wait()

    async def for_each(self, act):
        async def editor(first):
            for number in range(first, self.count, EDITORS):
                await act(number)

        await asyncio.gather(*map(editor, range(EDITORS)))

    def edit(self, number, revision):
        return self.client.patch(WIDGETS, f"widget-{number}", {"spec": {"revision": revision}})

    async def latency(self):
        samples = []
        for number in range(min(LATENCY_SAMPLES, self.count)):
            began = time.perf_counter()
            await self.edit(number, 2)
            await self.handled([number], 2)
            samples.append(time.perf_counter() - began)
            await asyncio.sleep(0.03)  # Lets the checkpoint through, so that edits don't queue.
        return statistics.median(samples)

    async def rest(self):
        """The CPU time so far, once the operator has used next to none for a second."""
        before = -1
        while (now := sum(self.process.cpu_times()[:2])) - before > 0.02:
            before = now
            await asyncio.sleep(1)
        return now

    def peak_memory(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1024

    def writes(self):
        metrics = self.cluster.kubectl("get", "--raw", "/metrics")
        pattern = (
            r'^apiserver_request_total{.*resource="widgets".*verb="(?:PATCH|PUT|APPLY)".*} (\S+)$'
        )
        return sum(map(float, re.findall(pattern, metrics, re.MULTILINE)))


async def race_once(tool, count):
    with ControlPlane() as plane, Cluster(plane) as cluster:
        cluster.apply(CRD)
        async with trimtab.Client(plane.kubeconfig) as client:
            return await Run(tool, cluster, client, count).measure()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--objects", type=int, default=2000)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    if sys.platform != "linux":
        sys.exit("This benchmark reads peak memory from /proc, so it needs Linux.")
    tools = {"Kopf": install_kopf(), "Trimtab": Path(sys.executable).with_name("trimtab")}
    results = {name: [] for name in tools}
    for run in range(options.runs):
        for name, tool in tools.items():
            results[name].append(asyncio.run(race_once(tool, options.objects)))
            figures = " ".join(f"{value:.3g}" for value in results[name][-1].values())
            print(f"run {run + 1}, {name}: {figures}", file=sys.stderr)
    print(
        f"{options.objects} objects, median of {options.runs} interleaved runs, "
        f"{os.cpu_count()} cores, Python {platform.python_version()}\n"
    )
    print("| | Kopf | Trimtab | Kopf / Trimtab |\n|---|---:|---:|---:|")
    for measure in results["Kopf"][0]:
        theirs, ours = (statistics.median(it[measure] for it in results[name]) for name in tools)
        ratio = f"{theirs / ours:.1f}" if ours else ""
        print(f"| {measure} | {theirs:.3g} | {ours:.3g} | {ratio} |")


if __name__ == "__main__":
    main()
