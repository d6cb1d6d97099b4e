"""A pod's next status, as a kubelet would report it. All of it is pure.

The last status is the only state, apart from the moments at which containers' turns came, which
a status holds too coarsely. So a pod that an earlier simulation left is simply carried on.
"""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Final

import msgspec

from trimtab.state.child_marks import controller_of
from trimtab.testing.nodes import containers
from trimtab.testing.nodes.containers import (
    CREATING,
    INITIALIZING,
    Container,
    exit_code_of,
    is_running,
    timestamp,
)
from trimtab.testing.nodes.references import Lookup, missing_mount, missing_variable
from trimtab.testing.nodes.rules import Rule, rule_for
from trimtab.values.json import Json

# When each container's turn came, by its name and image.
Turns = Mapping[tuple[str, str], float]

INIT: Final = "initContainerStatuses"
MAIN: Final = "containerStatuses"

# The Job controller replaces a failed pod only after a back-off of 10 s to 10 minutes, which it
# counts from the containers' `finishedAt`. Backdating that by the longest spares tests the wait.
_JOB_BACKOFF: Final = 600
_SIGTERM_EXIT: Final = 143


class Surroundings(msgspec.Struct, frozen=True):
    """All that a pod's status depends on, besides the pod and the time."""

    rules: Sequence[Rule]
    find: Lookup
    host_ip: str
    pod_ip: str


class Report(msgspec.Struct, frozen=True):
    status: Json
    turns: Turns = {}
    # When the status changes by itself.
    wake_at: float = math.inf


def has_ended(pod: Json) -> bool:
    return pod["status"].get("phase") in ("Succeeded", "Failed")


def report_on(pod: Json, turns: Turns, around: Surroundings, now: float) -> Report:
    """`turns` are those of the last report on this pod, or empty."""
    if has_ended(pod):
        return Report(pod["status"])
    statuses = _last_statuses(pod)
    if "deletionTimestamp" in pod["metadata"]:
        return Report(_killed(pod, statuses, now))
    status = {"startTime": timestamp(now)} | pod["status"]
    status |= {"hostIP": around.host_ip, "hostIPs": [{"ip": around.host_ip}]}
    if "podIP" not in status:  # A pod gets its address once its volumes are mounted.
        if problem := missing_mount(pod, around.find):
            for key, each in statuses.items():
                statuses[key] = [containers.waiting(it, _unstarted(pod), problem) for it in each]
            return Report(_summed_up(pod, status | statuses, "Pending", now))
        address = around.host_ip if pod["spec"].get("hostNetwork") else around.pod_ip
        status |= {"podIP": address, "podIPs": [{"ip": address}]}
    report = _advance(pod, statuses, turns, around, now)
    statuses, phase = report.status, _phase(pod, report.status)
    if phase in ("Succeeded", "Failed"):
        statuses = _stopped(statuses, 0, now)
    if phase == "Failed" and (controller_of(pod) or {}).get("kind") == "Job":
        statuses = {key: list(map(_backdated, each)) for key, each in statuses.items()}
    return Report(_summed_up(pod, status | statuses, phase, now), report.turns, report.wake_at)


def with_condition(conditions: Sequence[Json], condition: Json, now: float) -> list[Json]:
    """The list with that condition set. Its time changes only if its status does."""
    old = next((it for it in conditions if it["type"] == condition["type"]), {})
    since = old.get("lastTransitionTime") if old.get("status") == condition["status"] else None
    new = condition | {"lastProbeTime": None, "lastTransitionTime": since or timestamp(now)}
    return [new if it is old else it for it in conditions] if old else [*conditions, new]


def _specs(pod: Json) -> dict[str, list[Json]]:
    specs = {INIT: pod["spec"].get("initContainers", []), MAIN: pod["spec"]["containers"]}
    return {key: each for key, each in specs.items() if each}


def _unstarted(pod: Json) -> str:
    return INITIALIZING if pod["spec"].get("initContainers") else CREATING


def _last_statuses(pod: Json) -> dict[str, list[Json]]:
    """A status for each container, in the order of the spec."""
    statuses = {}
    for key, specs in _specs(pod).items():
        known = {it["name"]: it for it in pod["status"].get(key, ()) if it.get("state")}
        statuses[key] = [
            known.get(it["name"]) or containers.first_status(it, _unstarted(pod)) for it in specs
        ]
    return statuses


def _is_sidecar(spec: Json) -> bool:
    return spec.get("restartPolicy") == "Always"


def _lets_others_start(spec: Json, status: Json) -> bool:
    return is_running(status) if _is_sidecar(spec) else exit_code_of(status) == 0


def _advance(
    pod: Json, statuses: dict[str, list[Json]], turns: Turns, around: Surroundings, now: float
) -> Report:
    """Move on each container whose turn has come. The report has only the containers' statuses."""
    metadata, pod_policy = pod["metadata"], pod["spec"]["restartPolicy"]
    after: dict[str, list[Json]] = {key: [] for key in statuses}
    new_turns, wake_at, is_blocked = {}, math.inf, False
    for key, specs in _specs(pod).items():
        for spec, status in zip(specs, statuses[key], strict=True):
            # A sidecar that fails later on holds up nothing that has already begun.
            if is_blocked and containers.waiting_reason(status) == INITIALIZING:
                after[key].append(containers.waiting(status, INITIALIZING))
                continue
            policy = pod_policy
            if key == INIT and (_is_sidecar(spec) or pod_policy == "Always"):
                policy = "Always" if _is_sidecar(spec) else "OnFailure"
            turn = spec["name"], spec["image"]
            new_turns[turn] = turns.get(turn, now)
            container = Container(
                *turn,
                pod=f"{metadata['name']}_{metadata['namespace']}({metadata['uid']})",
                policy=policy,
                rule=rule_for(spec["image"], around.rules),
                since=new_turns[turn],
                config_error=missing_variable(spec, metadata["namespace"], around.find),
            )
            status, changes_at = containers.next_status(container, status, now)
            if containers.waiting_reason(status) == containers.CONFIG_ERROR:
                del new_turns[turn]  # A rule's delay counts from when the container can start.
            if key == INIT:
                is_blocked = is_blocked or not _lets_others_start(spec, status)
                if not _is_sidecar(spec):
                    status = status | {"ready": exit_code_of(status) == 0}
            after[key].append(status)
            wake_at = min(wake_at, changes_at)
    return Report(after, new_turns, wake_at)


def _phase(pod: Json, statuses: Mapping[str, list[Json]]) -> str:
    if any(map(exit_code_of, statuses.get(INIT, ()))):
        return "Failed"
    if any("waiting" in it["state"] and not it["lastState"] for it in statuses[MAIN]):
        return "Pending"
    codes = list(map(exit_code_of, statuses[MAIN]))
    if None in codes or pod["spec"]["restartPolicy"] == "Always":
        return "Running"
    return "Failed" if any(codes) else "Succeeded"


def _stopped(statuses: Mapping[str, list[Json]], code: int, now: float) -> dict[str, list[Json]]:
    return {
        key: [containers.terminated(it, code, now) if is_running(it) else it for it in each]
        for key, each in statuses.items()
    }


def _killed(pod: Json, statuses: Mapping[str, list[Json]], now: float) -> Json:
    """A server ends cleanly when it is told to. A task that is cut short has failed."""
    code = 0 if pod["spec"]["restartPolicy"] == "Always" else _SIGTERM_EXIT
    stopped = _stopped(statuses, code, now)
    phase = "Succeeded" if all(exit_code_of(it) == 0 for it in stopped[MAIN]) else "Failed"
    return _summed_up(pod, pod["status"] | stopped, phase, now)


def _backdated(status: Json) -> Json:
    if (state := status["state"].get("terminated")) is None:
        return status
    times = {
        key: timestamp(datetime.fromisoformat(state[key]).timestamp() - _JOB_BACKOFF)
        for key in ("startedAt", "finishedAt")
        if state.get(key)
    }
    return status | {"state": {"terminated": state | times}}


def _summed_up(pod: Json, status: Json, phase: str, now: float) -> Json:
    """The status with that phase, and with the conditions that follow from its containers'."""
    inits = list(zip(pod["spec"].get("initContainers", ()), status.get(INIT, ()), strict=False))
    has_begun = any(containers.waiting_reason(it) != INITIALIZING for it in status[MAIN])
    incomplete = [it["name"] for spec, it in inits if not _lets_others_start(spec, it)]
    serving = [*(it for spec, it in inits if _is_sidecar(spec)), *status[MAIN]]
    unready = [it["name"] for it in serving if not it["ready"]]
    is_over = phase in ("Succeeded", "Failed")

    initialized = _verdict(
        "ContainersNotInitialized", "incomplete", [] if has_begun else incomplete
    )
    ready = _verdict("ContainersNotReady", "unready", unready)
    if is_over:
        ready = {"status": "False", "reason": "PodFailed" if phase == "Failed" else "PodCompleted"}
    verdicts = {
        "PodReadyToStartContainers": {"status": str("podIP" in status and not is_over)},
        "Initialized": initialized,
        "Ready": ready if ready["status"] == "False" else _gates_verdict(pod),
        "ContainersReady": ready,
        "PodScheduled": {"status": "True"},
    }
    conditions = status.get("conditions", [])
    for name, verdict in verdicts.items():
        conditions = with_condition(conditions, {"type": name} | verdict, now)
    # Pods have a generation from Kubernetes 1.33 on.
    seen = {"observedGeneration": it} if (it := pod["metadata"].get("generation")) else {}
    return status | seen | {"phase": phase, "conditions": conditions}


def _verdict(reason: str, adjective: str, names: list[str]) -> Json:
    if not names:
        return {"status": "True"}
    message = f"containers with {adjective} status: [{' '.join(names)}]"
    return {"status": "False", "reason": reason, "message": message}


def _gates_verdict(pod: Json) -> Json:
    known = {it["type"]: it["status"] for it in pod["status"].get("conditions", ())}
    closed = [
        f'the status of pod readiness gate "{gate}" is not "True", but {known[gate]}'
        if gate in known
        else f'corresponding condition of pod readiness gate "{gate}" does not exist.'
        for gate in (it["conditionType"] for it in pod["spec"].get("readinessGates", ()))
        if known.get(gate) != "True"
    ]
    if not closed:
        return {"status": "True"}
    return {"status": "False", "reason": "ReadinessGatesNotReady", "message": ", ".join(closed)}
