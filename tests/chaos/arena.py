"""Three replicas behind a relay, a user who keeps editing, and the checks for when all is over."""

import contextlib
import itertools
import random
import re
import threading
import time
from collections import defaultdict
from pathlib import Path

from support.history import History
from support.lab import Health, Lab
from support.relay import Relay
from support.spans import overlaps

from trimtab import TrimtabError
from trimtab.testing import Cluster, ControlPlane

FLAGS = ("-A", "--shards", "6")
RESULTS = ("awaited", "threaded", "converge")
COMPACTING = ("--watch-cache=false", "--etcd-compaction-interval=2s")


class Arena:
    def __init__(self, lab, history, seed):
        self.history = history
        self.lab, self.cluster, self.plane = lab, lab.cluster, lab.cluster.control_plane
        self.seed, self.edits = seed, 0
        self.deaths, self.pauses, self.everyone = {}, [], []
        self.cluster.kubectl("create", "namespace", "elsewhere")
        self.plane.start_garbage_collector()
        self.replicas = [self.start() for _ in range(3)]

    def start(self, wait=True):
        health, env = Health(), self.lab.environment() | {"ELSEWHERE": "elsewhere"}
        file = Path(__file__).with_name("subject.py")
        replica = self.cluster.run_operator(file, *FLAGS, *health.flag, env=env, wait=wait)
        replica.health = health
        self.everyone.append(replica)
        return replica

    @contextlib.contextmanager
    def churning(self, *, reuses_names):
        done = threading.Event()
        thread = threading.Thread(target=self._churn, args=(done, reuses_names))
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def _churn(self, done, reuses_names):
        dice, names = random.Random(self.seed), {}
        for n in itertools.count(1):
            if done.wait(0.08):
                return
            place = dice.randrange(24)
            # A name may still be terminating, and the server may be restarting.
            with contextlib.suppress(TrimtabError):
                if place not in names:
                    name = f"w{place}" if reuses_names else f"w{n}"
                    names[place] = self.lab.create({"n": n}, name=name)
                elif dice.random() < 0.15:
                    self.cluster.delete(names[place])
                    del names[place]
                else:
                    self.lab.edit(names[place], n=n)
                self.edits += 1

    def discrepancies(self):
        """Statuses that are behind, objects that stay terminating, and children that are wrong."""
        client, found, wanted = self.cluster.client, [], {}
        for body in client.list("widgets.test.example"):
            metadata, n, status = body["metadata"], body["spec"]["n"], body.get("status", {})
            results = [status.get(it) for it in RESULTS]
            shown = (results, status.get("ready"), status.get("observedGeneration"))
            if "deletionTimestamp" in metadata or shown != ([n] * 3, True, metadata["generation"]):
                found.append(body)
            wanted |= {f"{metadata['name']}-{it}": (str(n), metadata["uid"]) for it in range(n % 4)}
        label = "default.trimtab/owner"
        children = [
            (it["metadata"]["name"], (it["data"]["n"], it["metadata"]["labels"][label]))
            for it in client.list("configmaps", all_namespaces=True, labels=label)
        ]
        assert wanted
        if sorted(children) != sorted(wanted.items()):
            found.append(sorted(set(children) ^ set(wanted.items())))
        return found

    def ready_too_soon(self):
        """The versions that were ready for a generation, and lacked one of its results."""
        versions, found, checked = list(self.history.versions), [], 0
        # A watch that had to list again has missed some generations.
        wanted = {
            (it["metadata"]["uid"], it["metadata"]["generation"]): it["spec"]["n"]
            for it in versions
        }
        for version in versions:
            status = version.get("status", {})
            n = wanted.get((version["metadata"]["uid"], status.get("observedGeneration")))
            if status.get("ready") and n is not None:
                checked += 1
                found += [version] * any(status.get(it, 0) < n for it in RESULTS)
        assert checked > 30
        return found

    def check(self):
        with contextlib.suppress(AssertionError):
            self.cluster.wait_until(lambda: not self.discrepancies(), timeout=90)
        for replica in self.everyone:
            (self.lab.folder / f"{replica.pid}.log").write_text(replica.log)
        assert not (left := self.discrepancies()), f"{left}\nThe logs are in {self.lab.folder}."
        assert self.ready_too_soon() == []
        notes, news = self.lab.notes(), defaultdict(set)
        for it in (it for it in notes if it["call"] == "handled"):
            (old, new), earlier = it["step"], news[it["uid"], it["handler"]]
            assert old is None or old in earlier, (it, earlier)
            earlier.add(new)
        alive = {it["metadata"]["uid"] for it in self.cluster.client.list("widgets.test.example")}
        cleaned = {it["uid"] for it in notes if it["call"] == "deleted"}
        # The API server may ignore a finalizer that races a deletion. That must be reported.
        logs = "".join(it.log for it in self.everyone)
        cleaned |= set(re.findall(r"deletion handlers did not run.*uid was (\S+)\.", logs))
        assert {uid for uid, _ in news} - alive - cleaned == set()
        assert overlaps(notes, self.deaths, self.pauses) == []
        for replica in self.everyone:
            assert "Traceback" not in replica.log, replica.log

    def bury(self, replica):
        replica.kill()
        self.deaths[replica.pid] = time.monotonic()
        self.replicas[self.replicas.index(replica)] = self.start(wait=False)


@contextlib.contextmanager
def arena(folder, seed):
    with (
        ControlPlane(apiserver_args=COMPACTING) as plane,
        Relay(plane, folder) as relay,
        Cluster(plane) as cluster,
    ):
        lab = Lab(cluster, relay, folder)
        with History(cluster, "widgets.test.example") as history:
            yield Arena(lab, history, seed)
