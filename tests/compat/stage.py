"""Plays a scenario's script against an operator, and describes what follows each step."""

import contextlib
import json
import os
import re
import sys
import time
from pathlib import Path

from support.lab import Health, manifest
from support.raw import try_creating

from trimtab import APIError, WebhookServer
from trimtab.testing import processes

HERE = Path(__file__).parent
# While recording, a step is over once nothing has happened for this long.
QUIET = 1.8


class Stage:
    def __init__(self, lab, name, scenario, tool):
        self.lab, self.cluster, self.name, self.scenario, self.tool = (
            lab,
            lab.cluster,
            name,
            scenario,
            tool,
        )
        self.health, self.process, self.seen, self.answer = Health(), None, 0, None
        self.log = lab.folder / "log"
        for file, pem in zip(
            ("tls.crt", "tls.key"), WebhookServer.build_certificate(["127.0.0.1"]), strict=True
        ):
            (lab.folder / file).write_bytes(pem)

    def play(self, expected=None):
        """With `expected`, each step waits only until it looks like that."""
        outcomes = []
        try:
            for number, (what, name, argument) in enumerate(
                [("start", None, None), *self.scenario.script]
            ):
                self.answer = None
                getattr(self, f"do_{what}")(name, argument)
                outcomes.append(
                    self._settled() if expected is None else self._reached(expected[number])
                )
                self.seen += len(outcomes[-1]["calls"])
            if expected is not None and self.process.poll() is None:
                self.lab.wait_idle(self.process)
                outcomes[-1]["calls"] += self.look()["calls"]
        finally:
            self.do_stop()
            for kind in ("mutating", "validating"):
                resource = f"{kind}webhookconfigurations"
                self.cluster.client.delete(resource, "compat.kopf.dev", missing_ok=True)
        return outcomes

    def look(self):
        calls = self.lab.notes()[self.seen :]
        bodies = self.cluster.client.list("widgets.test.example")
        return {
            "calls": sorted(calls, key=_text) if self.scenario.is_unordered else calls,
            "objects": {it["metadata"]["name"]: _gist(it) for it in bodies},
        } | ({} if self.answer is None else {"answer": self.answer()})

    def _settled(self):
        last, since = None, time.monotonic()
        while time.monotonic() < since + QUIET:
            if (now := self.look()) != last:
                last, since = now, time.monotonic()
            time.sleep(0.1)
        return last

    def _reached(self, expected):
        with contextlib.suppress(AssertionError):
            return self.cluster.wait_until(
                lambda: (now := self.look()) == expected and now, timeout=15
            )
        return self.look()

    def do_start(self, *_):
        environment = os.environ | self.lab.environment(self.cluster.control_plane.kubeconfig)
        command = [
            sys.executable,
            "-P",
            "-m",
            self.tool,
            "run",
            "-n",
            self.cluster.namespace,
            *self.health.flag,
        ]
        with self.log.open("ab") as log:
            self.process = processes.start(
                [*command, HERE / "scenarios.py"],
                env=environment | {"SCENARIO": self.name},
                stdout=log,
                stderr=log,
            )

        def is_up():
            assert self.process.poll() is None, self.log.read_text()
            with contextlib.suppress(OSError):
                return "up" in (answer := self.health.get("/healthz")[1]) and "down" not in answer

        self.cluster.wait_until(is_up, "the operator to start")

    def do_stop(self, *_):
        if self.process is not None:
            processes.stop(self.process, 20)

    def do_create(self, name, body):
        self.lab.create(body["spec"], name, **body["metadata"])

    def do_patch(self, name, patch):
        self.cluster.patch(manifest("Widget", name), patch)

    def do_status(self, name, patch):
        self.cluster.client.patch("widgets.test.example", name, patch, subresource="status")

    def do_delete(self, name, _):
        self.cluster.delete(manifest("Widget", name))

    def do_open(self, name, _):
        self.lab.open(name)

    def do_probe(self, *_):
        self.answer = lambda: self.health.get("/healthz")[1]

    def do_events(self, name, _):
        def events():
            found = self.lab.events(self.cluster.get(manifest("Widget", name)))
            keys = ("reason", "type", "message", "reportingComponent", "reportingInstance")
            return sorted([it.get(key, "") for key in keys] for it in found)

        self.answer = events

    def do_admit(self, name, spec):
        def is_hooked():
            return try_creating(self.cluster, manifest("Widget", "probe", {"size": 0})).code >= 400

        self.cluster.wait_until(is_hooked, "the API server to load the webhooks")
        try:
            self.lab.create(spec, name)
        except APIError as error:
            refusal = [error.code, error.message]
            self.answer = lambda: refusal


def _text(value):
    return json.dumps(value, sort_keys=True)


def _gist(body):
    """Without times, and the keys by which each tool only helps itself."""
    metadata = body["metadata"]
    annotations = {
        key: _parsed(text)
        for key, text in metadata.get("annotations", {}).items()
        if not key.endswith(("/trimtab-state", "/touch-dummy"))
    }
    parts = {key: body.get(key) for key in ("spec", "status")} | {"annotations": annotations}
    parts |= {key: metadata.get(key) for key in ("labels", "finalizers")}
    return _timeless(parts | {"deleting": "deletionTimestamp" in metadata})


def _parsed(text):
    return json.loads(text) if re.match(r'\{["}]', text) else text


def _timeless(value):
    if isinstance(value, str):
        return _parsed(value)
    if not isinstance(value, dict):
        return value
    if "started" in value and "retries" in value:
        tried = {"retries": min(value["retries"], 1), "waits": bool(value.get("delayed"))}
        return {key: value.get(key) for key in ("purpose", "success", "failure", "message")} | tried
    kept = {key: _timeless(it) for key, it in value.items() if key != "dummy"}
    return {key: it for key, it in kept.items() if it not in (None, {})}
