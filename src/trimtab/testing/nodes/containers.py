"""One container's next status, from its last status, its rule and the time. All of it is pure."""

import hashlib
import math
from datetime import UTC, datetime
from typing import Final, Literal

import msgspec

from trimtab.testing.nodes.rules import Outcome, Rule
from trimtab.values.json import Json

RestartPolicy = Literal["Always", "OnFailure", "Never"]

CREATING: Final = "ContainerCreating"
INITIALIZING: Final = "PodInitializing"
CONFIG_ERROR: Final = "CreateContainerConfigError"
CRASH_LOOP: Final = "CrashLoopBackOff"

# A kubelet waits 10 s before a second restart, and then twice as long each time. A task's restarts
# count towards its Job's `backoffLimit`, so they come sooner, or a Job would fail after minutes.
_FIRST_BACKOFF: Final = {"Always": 10.0, "OnFailure": 0.2}
_LONGEST_BACKOFF: Final = 300.0
# How long ErrImagePull shows, before it becomes ImagePullBackOff.
_PULL_ATTEMPT: Final = 1.0

# What a new container does until its rule's `after` has passed.
_MEANWHILE: Final[dict[Outcome, Outcome]] = {
    "ready": "unready",
    "pull-error": "pending",
    "pending": "ready",
    "unready": "ready",
    "crash": "ready",
}


class Container(msgspec.Struct, frozen=True):
    """A container whose turn has come: its pod is mounted, and earlier init containers are done."""

    name: str
    image: str
    # The pod as a kubelet's messages name it: `name_namespace(uid)`.
    pod: str
    # Under any policy but Always, it is a task: it runs to an end instead of staying up.
    policy: RestartPolicy
    rule: Rule
    # When its turn came.
    since: float
    # Why its environment can't be made, if it can't.
    config_error: str = ""


def next_status(container: Container, before: Json, now: float) -> tuple[Json, float]:
    """Its status now, and the time at which that changes by itself, which may be infinity."""
    if "terminated" in before["state"]:
        return before, math.inf
    if before["image"] != container.image:
        before = _interrupted(before, now) | {"image": container.image}
    rule = container.rule
    due = max(container.since, rule.since) + rule.after
    if now < due:
        if rule.since > container.since:
            return before, due
        # A task has no readiness probe, so it is ready for as long as it is on its way to success.
        is_working = rule.outcome == "ready" and container.policy != "Always"
        meanwhile = "ready" if is_working else _MEANWHILE[rule.outcome]
        return _under(meanwhile, container, before, now)[0], due
    status, wake_at = _under(rule.outcome, container, before, now)
    if rule.outcome == "pull-error" and now < due + _PULL_ATTEMPT:
        message = f'failed to pull and unpack image "{container.image}": not found'
        return waiting(status, "ErrImagePull", message), due + _PULL_ATTEMPT
    if rule.outcome == "ready" and container.policy != "Always" and is_running(status):
        return terminated(status, 0, now), math.inf
    return status, wake_at


def first_status(spec: Json, reason: str) -> Json:
    known = {"name": spec["name"], "image": spec["image"], "imageID": ""}
    return waiting(known | {"restartCount": 0, "lastState": {}}, reason)


def waiting(status: Json, reason: str, message: str = "") -> Json:
    state = {"reason": reason} | ({"message": message} if message else {})
    return status | {"state": {"waiting": state}, "ready": False, "started": False}


def terminated(status: Json, exit_code: int, now: float) -> Json:
    """The status of a running container, once it has exited."""
    state = {
        "exitCode": exit_code,
        "reason": "Error" if exit_code else "Completed",
        "startedAt": status["state"]["running"].get("startedAt") or timestamp(now),
        "finishedAt": timestamp(now),
        "containerID": status.get("containerID") or "simulated://",
    }
    return status | {"state": {"terminated": state}, "ready": False, "started": False}


def is_running(status: Json) -> bool:
    return "running" in status["state"]


def exit_code_of(status: Json) -> int | None:
    code: int | None = status["state"].get("terminated", {}).get("exitCode")
    return code


def waiting_reason(status: Json) -> str:
    return str(status["state"].get("waiting", {}).get("reason", ""))


def timestamp(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%dT%H:%M:%SZ}"


def _under(outcome: Outcome, container: Container, before: Json, now: float) -> tuple[Json, float]:
    if outcome == "pending":
        return waiting(before | {"lastState": {}}, CREATING), math.inf
    if outcome == "pull-error":
        message = f'Back-off pulling image "{container.image}"'
        return waiting(_interrupted(before, now), "ImagePullBackOff", message), math.inf
    # A container reads its environment as it starts, so one that runs misses nothing.
    if container.config_error and not is_running(before):
        return waiting(before, CONFIG_ERROR, container.config_error), math.inf
    if outcome == "crash":
        return _crashing(container, before, now)
    return _running(container, before, now) | {"ready": outcome == "ready"}, math.inf


def _running(container: Container, before: Json, now: float) -> Json:
    if is_running(before):
        return before
    restarts = before["restartCount"] + ("containerID" in before)
    return before | {
        "state": {"running": {"startedAt": timestamp(now)}},
        "started": True,
        "restartCount": restarts,
        "containerID": f"simulated://{_digest(container.pod, container.name, restarts)}",
        "imageID": f"{container.image.partition('@')[0]}@sha256:{_digest(container.image)}",
    }


def _interrupted(before: Json, now: float) -> Json:
    """The status of a container that is stopped, if it runs, in order to be started again."""
    if not is_running(before):
        return before
    return waiting(before | {"lastState": terminated(before, 0, now)["state"]}, CREATING)


def _crashing(container: Container, before: Json, now: float) -> tuple[Json, float]:
    if waiting_reason(before) == CRASH_LOOP and now < (due := _restart_time(container, before)):
        return before, due
    crashed = terminated(_running(container, before, now), 1, now)
    if container.policy == "Never":
        return crashed, math.inf
    if not crashed["restartCount"]:  # A kubelet's first restart comes with no delay.
        crashed = terminated(_running(container, crashed, now), 1, now)
    message = (
        f"back-off {_backoff(container, crashed)}s restarting failed "
        f"container={container.name} pod={container.pod}"
    )
    status = waiting(crashed | {"lastState": crashed["state"]}, CRASH_LOOP, message)
    return status, _restart_time(container, status)


def _backoff(container: Container, status: Json) -> int:
    """In whole seconds, since it is counted from a timestamp that has nothing finer."""
    doublings = min(status["restartCount"] - 1, 16)
    delay = _FIRST_BACKOFF.get(container.policy, _LONGEST_BACKOFF) * 2.0**doublings
    return math.ceil(min(delay, _LONGEST_BACKOFF))


def _restart_time(container: Container, status: Json) -> float:
    if finished := status["lastState"].get("terminated", {}).get("finishedAt"):
        return datetime.fromisoformat(finished).timestamp() + _backoff(container, status)
    return 0


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()
