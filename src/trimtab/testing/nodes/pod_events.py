"""The events that `kubectl describe pod` shows, worked out from a change of status."""

from collections.abc import Iterator

import msgspec

from trimtab.testing.nodes.containers import CRASH_LOOP, is_running, timestamp
from trimtab.testing.nodes.pod_status import INIT, MAIN
from trimtab.values.json import Json


class PodEvent(msgspec.Struct, frozen=True):
    type: str
    reason: str
    message: str
    component: str = "kubelet"


def events_between(pod: Json, status: Json) -> list[PodEvent]:
    """What a kubelet reports as the pod comes to have that status."""
    events: list[PodEvent] = []
    for key in (INIT, MAIN):
        known = {it["name"]: it for it in pod["status"].get(key, ())}
        for after in status.get(key, ()):
            before = {"state": {}} | known.get(after["name"], {})
            if "deletionTimestamp" not in pod["metadata"]:
                events += _container_events(before, after)
            elif is_running(before):
                events.append(PodEvent("Normal", "Killing", f"Stopping container {after['name']}"))
    return list(dict.fromkeys(events))  # Each container tells of the same missing volume.


def event_body(pod: Json, event: PodEvent, now: float) -> Json:
    metadata = pod["metadata"]
    subject = {key: metadata[key] for key in ("name", "namespace", "uid")}
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {
            "name": f"{metadata['name'][:200].rstrip('.-')}.{int(now * 1e9):x}",
            "namespace": metadata["namespace"],
        },
        "involvedObject": {"apiVersion": "v1", "kind": "Pod"} | subject,
        "type": event.type,
        "reason": event.reason,
        "message": event.message,
        "source": {"component": event.component},
        "count": 1,
        "firstTimestamp": timestamp(now),
        "lastTimestamp": timestamp(now),
    }


def _container_events(before: Json, after: Json) -> Iterator[PodEvent]:
    name, waiting = after["name"], after["state"].get("waiting", {})
    was_waiting = before["state"].get("waiting", {})
    if waiting.get("reason") == was_waiting.get("reason") == CRASH_LOOP:
        return
    if after.get("containerID") != before.get("containerID"):
        yield PodEvent("Normal", "Started", f"Started container {name}")
    elif is_running(after) and before.get("ready") and not after["ready"]:
        yield PodEvent("Warning", "Unhealthy", f"Readiness probe failed for container {name}")
    if waiting == was_waiting or not (message := waiting.get("message")):
        return
    match waiting["reason"]:
        case "CrashLoopBackOff":
            yield PodEvent("Warning", "BackOff", f"Back-off restarting failed container {name}")
        case "ImagePullBackOff":
            yield PodEvent("Normal", "BackOff", message)
        case "ErrImagePull":
            yield PodEvent(
                "Warning", "Failed", f'Failed to pull image "{after["image"]}": {message}'
            )
        case "CreateContainerConfigError":
            yield PodEvent("Warning", "Failed", f"Error: {message}")
        case _:
            yield PodEvent("Warning", "FailedMount", message)
