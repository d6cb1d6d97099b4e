"""`make soak`: steady churn, and then whether memory, tasks and sockets have stayed flat."""

import os
import statistics
import time

import psutil
import pytest
from chaos.arena import arena

MINUTES = float(os.environ.get("MINUTES") or 20)
# By how much the last quarter's median may exceed the second quarter's.
SLACK = {"MB": 2, "tasks": 6, "sockets": 6}


def sample(replica):
    assert replica.exit_code is None, replica.log[-5000:]
    process = psutil.Process(replica.pid)
    return {
        "MB": round(process.memory_info().rss / 2**20, 1),
        "tasks": replica.health.get("/healthz")[1]["tasks"],
        "sockets": len(process.net_connections()),
    }


@pytest.mark.fresh_interpreter
@pytest.mark.timeout(MINUTES * 60 + 400)
def test_it_stays_flat(tmp_path):
    with arena(tmp_path, 1) as own:
        samples, end = [], time.monotonic() + MINUTES * 60
        with own.churning(reuses_names=False):
            while time.monotonic() < end:
                time.sleep(5)
                samples.append([sample(it) for it in own.replicas])
                own.lab.relay.requests.clear()
        quarter, growth = len(samples) // 4, []
        print(f"\n{own.edits} edits. Medians of each quarter:")
        for number in range(len(own.replicas)):
            for what, slack in SLACK.items():
                values = [it[number][what] for it in samples]
                medians = [statistics.median(values[it * quarter :][:quarter]) for it in range(4)]
                print(f"replica {number}, {what}:", *(f"{it:g}" for it in medians))
                growth += [(number, what)] if medians[3] > medians[1] + slack else []
        own.check()
        assert growth == []
