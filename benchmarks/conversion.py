"""Times the conversion webhook against a bare aiohttp handler, and `migrate` against kubectl."""

import argparse
import asyncio
import contextlib
import json
import os
import re
import socket
import ssl
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import harness
import psutil
import uvloop
from storage import Storage

import trimtab
from trimtab.testing import Cluster, ControlPlane, processes
from trimtab.testing.control_plane import free_port
from trimtab.webhooks.certificates import Material, renewed

HERE = Path(__file__).parent
OPERATOR = (HERE / "operators" / "fleets.py", "--install-crds")
CRD = "fleets.bench.example"
CRDS = ("apiextensions.k8s.io", "v1", "customresourcedefinitions")
KEYS = "bench.example/fleets/"
CONNECTIONS = 8


def fleet(version, name):
    pools = [{"name": f"pool-{it}", "nodes": it + 1} for it in range(3)]
    spec = {"image": "registry.example/fleet:1.2.3", "pools": pools}
    spec |= {"replicas": 3} if version == "v1" else {"size": 3, "zone": "region-1a"}
    pools[0] |= {} if version == "v1" else {"spot": True}
    metadata = {"name": name, "labels": {"app": "bench"}}
    envelope = {"apiVersion": f"bench.example/{version}", "kind": "Fleet", "metadata": metadata}
    return envelope | {"spec": spec}


async def request_rate(port, body, version, seconds):
    """From a client that does next to nothing, so that the server is what is timed."""
    request = {"uid": "u", "desiredAPIVersion": f"bench.example/{version}", "objects": [body]}
    review = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview"}
    data = json.dumps(review | {"request": request}, separators=",:").encode()
    head = f"POST /convert/{CRD} HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\n"
    message = f"{head}Content-Length: {len(data)}\r\n\r\n".encode() + data
    deadline = time.perf_counter() + seconds

    async def count():
        reader, writer = await asyncio.open_connection("127.0.0.1", port[0], ssl=port[1])
        with contextlib.closing(writer):
            for number in range(sys.maxsize):
                if time.perf_counter() > deadline:
                    return number
                writer.write(message)
                length = re.search(rb"Length: (\d+)", await reader.readuntil(b"\r\n\r\n"))[1]
                assert b'"Success"' in await reader.readexactly(int(length))
        return None

    return sum(await asyncio.gather(*(count() for _ in range(CONNECTIONS)))) / seconds


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def time_webhooks(runs):
    with ControlPlane() as plane, Cluster(plane) as cluster, tempfile.TemporaryDirectory() as keys:
        material = renewed(Material(), "127.0.0.1", datetime.now(UTC), timedelta(days=1))
        files = {"tls.crt": material.certificate, "tls.key": material.key}
        for name, pem in (files | {"ca.crt": material.authorities}).items():
            Path(keys, name).write_bytes(pem)
        tls, ports = ssl.create_default_context(cafile=f"{keys}/ca.crt"), (free_port(), free_port())
        bare = processes.start(
            [sys.executable, HERE / "operators" / "bare_webhook.py", ports[0], keys]
        )
        url = f"https://127.0.0.1:{ports[1]}"
        cluster.run_operator(*OPERATOR, "--webhook-url", url, "--webhook-cert-dir", keys)
        cluster.wait_until(lambda: is_listening(ports[0]))
        full, plain = cluster.apply(fleet("v2", "full")), cluster.apply(fleet("v1", "plain"))
        read = cluster.client.get(("bench.example", "v1", "fleets"), "full")
        print("| Requests a second | Bytes | Bare | Trimtab | Trimtab / bare |")
        print("|---|---:|---:|---:|---:|")
        for title, body, version in (
            ("v1 to v2, with nothing to keep", plain, "v2"),
            ("v2 to v1, keeping two fields", full, "v1"),
            ("v1 to v2, restoring them", read, "v2"),
        ):
            pairs = [
                [uvloop.run(request_rate((port, tls), body, version, 0.5)) for port in ports]
                for _ in range(runs)
            ]
            theirs, ours = map(statistics.median, zip(*pairs, strict=True))
            ratio = statistics.median(it[1] / it[0] for it in pairs)
            size = len(json.dumps(body, separators=",:"))
            print(f"| {title} | {size} | {theirs:.0f} | {ours:.0f} | {ratio:.2f} |", flush=True)
        processes.stop(bare)


async def in_parallel(plane, count, act):
    async with trimtab.Client(plane.kubeconfig) as client:

        async def work(first):
            for number in range(first, count, 16):
                await act(client, f"fleet-{number}")

        await asyncio.gather(*map(work, range(16)))


def restore(cluster, storage, stored):
    """Store just these, at v1 as they were before any migration."""
    storage.delete(KEYS)
    storage.fill(stored)
    cluster.client.patch(
        CRDS, CRD, {"status": {"storedVersions": ["v1", "v2"]}}, subresource="status"
    )
    # The server's cache converts each of them, and this list waits until it has.
    cluster.wait_until(lambda: len(cluster.client.list(CRD)) == len(stored), timeout=300)


def time_migration(plane, storage, tool):
    own = psutil.Process().children()
    servers = [it for it in own if it.name() in ("kube-apiserver", "etcd")]
    used = -sum(sum(it.cpu_times()[:2]) for it in servers)
    commands = {
        "kubectl": f"{plane.kubectl} get {CRD} -o json | {plane.kubectl} replace -f -",
        "Trimtab": f"{harness.TRIMTAB} migrate {CRD}",
    }
    environment = os.environ | {
        "KUBECONFIG": str(plane.kubeconfig),
        "HOME": str(plane.kubeconfig.parent),
    }
    began, peak = time.perf_counter(), 0
    shell = psutil.Popen(commands[tool], shell=True, env=environment, stdout=subprocess.DEVNULL)
    while shell.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, *(it.memory_info().rss for it in (shell, *shell.children())))
        time.sleep(0.1)
    seconds = time.perf_counter() - began
    used += sum(sum(it.cpu_times()[:2]) for it in servers)
    assert shell.returncode == 0
    versions = {json.loads(it)["apiVersion"] for it in storage.read(KEYS).values()}
    assert versions == {"bench.example/v2"}, versions
    return {
        "seconds": seconds,
        "peak memory (MB)": peak / 2**20,
        "the control plane's share of all cores (%)": 100 * used / seconds / os.cpu_count(),
    }


def time_migrations(count, runs):
    with ControlPlane() as plane, Cluster(plane) as cluster:
        first = cluster.run_operator(*OPERATOR, env={"STORAGE": "v1"})
        asyncio.run(in_parallel(plane, count, lambda it, name: it.create(fleet("v1", name))))
        first.stop()
        cluster.run_operator(*OPERATOR)
        storage = Storage(plane.etcd_url)
        stored = list(storage.read(KEYS).items())

        async def measure(entrant):
            tool, size = entrant
            restore(cluster, storage, dict(stored[:size]))
            return time_migration(plane, storage, tool)

        rows = (("kubectl", count // 5), ("Trimtab", count // 5), ("Trimtab", count))
        entrants = {f"{tool}, {size:,} objects": (tool, size) for tool, size in rows}
        harness.print_side_by_side(asyncio.run(harness.in_turns(runs, entrants, measure)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--objects", type=int, default=5000, help="0 times only the webhook.")
    parser.add_argument("--runs", type=int, default=3, help="Runs of each migration.")
    parser.add_argument("--turns", type=int, default=25, help="Half-second turns of each webhook.")
    options = parser.parse_args()
    if options.turns:
        time_webhooks(options.turns)
        print()
    if options.objects:
        time_migrations(options.objects, options.runs)


if __name__ == "__main__":
    main()
