"""Which node a pod goes to, or why none will do. All of it is pure.

It applies the scheduler's hard rules, with the scheduler's messages. Nodes are never full.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Final

import msgspec

from trimtab.state.child_marks import controller_of
from trimtab.values.json import Json

_REQUIRED: Final = "requiredDuringSchedulingIgnoredDuringExecution"
_CORDON: Final = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}


class Layout(msgspec.Struct, frozen=True):
    # By name.
    nodes: Mapping[str, Json]
    # The pods that are on those nodes, and have not ended.
    pods: Sequence[Json]
    namespace_labels: Callable[[str], Mapping[str, str]]


def choose_node(pod: Json, layout: Layout) -> tuple[str | None, str]:
    """The node's name, or None and the reason. One owner's pods are spread over the nodes."""
    objections = {name: _objection(pod, node, layout) for name, node in layout.nodes.items()}
    if fitting := [name for name, objection in objections.items() if not objection]:
        owner = controller_of(pod)
        siblings = Counter(
            it["spec"]["nodeName"] for it in layout.pods if controller_of(it) == owner
        )
        return min(fitting, key=lambda name: (siblings[name], name)), ""
    counted = sorted(f"{count} node(s) {it}" for it, count in Counter(objections.values()).items())
    return None, unavailable(len(layout.nodes), ", ".join(counted))


def unavailable(node_count: int, reason: str) -> str:
    if not node_count:
        return "no nodes available to schedule pods"
    return f"0/{node_count} nodes are available: {reason}."


def _objection(pod: Json, node: Json, layout: Layout) -> str:
    spec, affinity = pod["spec"], pod["spec"].get("affinity", {})
    if node["spec"].get("unschedulable") and not _tolerates(spec, _CORDON):
        return "were unschedulable"
    for taint in node["spec"].get("taints", ()):
        if taint["effect"] != "PreferNoSchedule" and not _tolerates(spec, taint):
            return f"had untolerated taint {{{taint['key']}: {taint.get('value', '')}}}"
    terms = affinity.get("nodeAffinity", {}).get(_REQUIRED, {}).get("nodeSelectorTerms")
    if not spec.get("nodeSelector", {}).items() <= _labels(node).items() or (
        terms is not None and not any(_fits_term(node, it) for it in terms)
    ):
        return "didn't match Pod's node affinity/selector"
    if not all(_has_company(pod, it, node, layout) for it in _terms(pod, "podAffinity")):
        return "didn't match pod affinity rules"
    for term in _terms(pod, "podAntiAffinity"):
        if any(_selects(term, pod, it, layout) for it in _neighbours(term, node, layout)):
            return "didn't match pod anti-affinity rules"
    for other in layout.pods:
        for term in _terms(other, "podAntiAffinity"):
            if _is_near(term, node, other, layout) and _selects(term, other, pod, layout):
                return "didn't satisfy existing pods anti-affinity rules"
    return ""


def _labels(body: Json) -> dict[str, str]:
    labels: dict[str, str] = body["metadata"].get("labels", {})
    return labels


def _tolerates(spec: Json, taint: Json) -> bool:
    return any(
        it.get("effect") in (None, taint["effect"])
        and it.get("key") in (None, taint["key"])
        and (it.get("operator") == "Exists" or it.get("value") == taint.get("value"))
        for it in spec.get("tolerations", ())
    )


def _fits_term(node: Json, term: Json) -> bool:
    # The DaemonSet controller pins each of its pods to a node through `matchFields`.
    fields = {"metadata.name": node["metadata"]["name"]}
    verdicts = [_holds(it, _labels(node)) for it in term.get("matchExpressions", ())]
    verdicts += [_holds(it, fields) for it in term.get("matchFields", ())]
    return bool(verdicts) and all(verdicts)


def _holds(requirement: Json, labels: Mapping[str, str]) -> bool:
    value, operator = labels.get(requirement["key"]), str(requirement["operator"])
    if operator in ("In", "NotIn"):
        return (value in requirement.get("values", ())) == (operator == "In")
    if operator in ("Exists", "DoesNotExist"):
        return (value is not None) == (operator == "Exists")
    try:
        excess = int(value or "") - int(requirement["values"][0])
    except ValueError:
        return False
    return excess > 0 if operator == "Gt" else excess < 0


def _matches(selector: Json | None, labels: Mapping[str, str]) -> bool:
    return (
        selector is not None
        and selector.get("matchLabels", {}).items() <= labels.items()
        and all(_holds(it, labels) for it in selector.get("matchExpressions", ()))
    )


def _terms(pod: Json, kind: str) -> list[Json]:
    terms: list[Json] = pod["spec"].get("affinity", {}).get(kind, {}).get(_REQUIRED, [])
    return terms


def _selects(term: Json, holder: Json, pod: Json, layout: Layout) -> bool:
    """Whether one of the holder's affinity terms is about that pod."""
    namespace, named = pod["metadata"]["namespace"], term.get("namespaces", ())
    if "namespaceSelector" not in term:
        named = named or [holder["metadata"]["namespace"]]
    return _matches(term.get("labelSelector"), _labels(pod)) and (
        namespace in named
        or _matches(term.get("namespaceSelector"), layout.namespace_labels(namespace))
    )


def _is_near(term: Json, node: Json, pod: Json, layout: Layout) -> bool:
    """Whether the pod runs in the node's domain, such as its zone, by the term's topology key."""
    key, other = term["topologyKey"], layout.nodes[pod["spec"]["nodeName"]]
    return key in _labels(node) and _labels(node)[key] == _labels(other).get(key)


def _neighbours(term: Json, node: Json, layout: Layout) -> Iterator[Json]:
    return (it for it in layout.pods if _is_near(term, node, it, layout))


def _has_company(pod: Json, term: Json, node: Json, layout: Layout) -> bool:
    if any(_selects(term, pod, it, layout) for it in layout.pods):
        return any(_selects(term, pod, it, layout) for it in _neighbours(term, node, layout))
    # The first of a group of pods that want to be together has nobody to join yet.
    return term["topologyKey"] in _labels(node) and _selects(term, pod, pod, layout)
