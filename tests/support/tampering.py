"""Children of many kinds, random edits to them, and the server's word on whether they drifted."""

import copy
import http.client
import json
import ssl
from urllib.parse import urlencode, urlsplit

from support.lab import OPEN, fields, manifest

APPLY, JSON_PATCH = "application/apply-patch+yaml", "application/json-patch+json"
STRINGS = {"type": "array", "items": {"type": "string"}}
MAPPING = {"type": "object", "additionalProperties": {"type": "string"}}
KEYED = {
    "type": "array",
    "x-kubernetes-list-type": "map",
    "x-kubernetes-list-map-keys": ["name", "zone"],
    "items": fields(
        name="string", zone={"type": "string", "default": "a"}, size="integer", tags=STRINGS
    )
    | {"required": ["name"]},
}
# Each way in which a custom resource's value can be merged. A Gadget has each full and empty.
SHAPES = {
    "atomicMap": (MAPPING | {"x-kubernetes-map-type": "atomic"}, {"a": "1", "b": "2"}),
    "atomicStruct": (
        fields(a="string", tags=STRINGS, size={"type": "integer", "default": 1})
        | {"x-kubernetes-map-type": "atomic"},
        {"tags": []},
    ),
    "map": (MAPPING, {"a": "1"}),
    "open": (OPEN, {"deep": {"a": "1"}, "none": {}, "tags": []}),
    "list": (STRINGS, ["a", "b"]),
    "set": (STRINGS | {"x-kubernetes-list-type": "set"}, ["a", "b", "c"]),
    "keyed": (KEYED, [{"name": "x", "zone": "b"}, {"name": "x", "size": 0}, {"name": "y"}]),
}
GADGET = fields(
    **{name: schema for name, (schema, _) in SHAPES.items()},
    **{f"{name}Empty": schema for name, (schema, _) in SHAPES.items()},
    nothing={"type": "string", "nullable": True},
    flag="boolean",
)


def pod_spec(**more):
    app = {
        "name": "app",
        "image": "app:1",
        "args": [],
        "command": ["run", "--fast"],
        "stdin": False,
        "env": [
            {"name": "A", "value": "1"},
            {"name": "B", "value": "$(A)"},
            {"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        ],
        "ports": [{"containerPort": 53, "protocol": "UDP"}, {"containerPort": 53}],
        "resources": {"requests": {"cpu": "1000m", "memory": 1048576}, "limits": {}},
        "securityContext": {"capabilities": {"drop": ["ALL"], "add": []}},
        "volumeMounts": [],
    }
    return {
        "initContainers": [{"name": it, "image": "init:1"} for it in ("first", "second")],
        "containers": [app],
        "nodeSelector": {},
        "tolerations": [{"key": "a", "operator": "Exists"}],
        "volumes": [{"name": "scratch", "emptyDir": {}}],
    } | more


def children():
    """By the name of each one's resource. Those that an edit can spoil for good may be recreated."""

    def child(kind, version, spec=None, **rest):
        metadata = {"labels": {"tier": "a"}, "annotations": {"note": ""}, "finalizers": []}
        return manifest(kind, kind.lower(), spec, version, **metadata) | rest

    def workload(kind, **spec):
        template = {"metadata": {"labels": {"app": "a"}}, "spec": pod_spec()}
        selector = {"matchLabels": {"app": "a"}}
        return child(kind, "apps/v1", {"selector": selector, "template": template} | spec)

    recreate = {"options": {"recreate": True}}
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1024Mi"}}}
    job = {"parallelism": 1, "template": {"spec": pod_spec(restartPolicy="Never")}}
    backend = {"service": {"name": "web", "port": {"number": 80}}}
    paths = [{"path": it, "pathType": "Prefix", "backend": backend} for it in ("/a", "/b")]
    rbac, networking = "rbac.authorization.k8s.io/v1", "networking.k8s.io/v1"
    gadget = {name: value for name, (_, value) in SHAPES.items()}
    gadget |= {f"{name}Empty": type(value)() for name, value in gadget.items()}
    return {
        "configmaps": child("ConfigMap", "v1", data={"a": "1", "b": ""}, binaryData={}),
        "secrets": child("Secret", "v1", stringData={"a": "1", "b": "2"}),
        "serviceaccounts": child(
            "ServiceAccount",
            "v1",
            secrets=[{"name": "a"}, {"name": "b"}],
            imagePullSecrets=[],
            automountServiceAccountToken=False,
        ),
        "services": child(
            "Service",
            "v1",
            {
                "selector": {},
                "externalIPs": [],
                "ports": [{"name": "a", "port": 80}, {"name": "b", "port": 80, "protocol": "UDP"}],
            },
        ),
        "pods": child("Pod", "v1", pod_spec(), **recreate),
        "persistentvolumeclaims": child("PersistentVolumeClaim", "v1", claim),
        "limitranges": child(
            "LimitRange",
            "v1",
            {"limits": [{"type": "test.example/nothing", "max": {"cpu": "8000m"}}]},
        ),
        "deployments.apps": workload("Deployment", replicas=0, strategy={}),
        "statefulsets.apps": workload(
            "StatefulSet", volumeClaimTemplates=[{"metadata": {"name": "d"}, "spec": claim}]
        ),
        "jobs.batch": child("Job", "batch/v1", job, **recreate),
        "cronjobs.batch": child(
            "CronJob",
            "batch/v1",
            {"schedule": "0 * * * *", "suspend": False, "jobTemplate": {"spec": job}},
        ),
        "networkpolicies.networking.k8s.io": child(
            "NetworkPolicy",
            networking,
            {
                "podSelector": {},
                "policyTypes": ["Ingress", "Egress"],
                "ingress": [],
                "egress": [{"to": [{"namespaceSelector": {}}], "ports": [{"port": 53}]}],
            },
        ),
        "ingresses.networking.k8s.io": child(
            "Ingress", networking, {"tls": [], "rules": [{"http": {"paths": paths}}]}
        ),
        "poddisruptionbudgets.policy": child(
            "PodDisruptionBudget",
            "policy/v1",
            {"selector": {"matchExpressions": []}, "maxUnavailable": 0},
        ),
        "horizontalpodautoscalers.autoscaling": child(
            "HorizontalPodAutoscaler",
            "autoscaling/v2",
            {
                "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "a"},
                "maxReplicas": 3,
                "metrics": [],
                "behavior": {},
            },
        ),
        "roles": child(
            "Role", rbac, rules=[{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]
        ),
        "rolebindings": child(
            "RoleBinding",
            rbac,
            subjects=[],
            roleRef={"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "role"},
        ),
        "gadgets": child("Gadget", "test.example/v1", gadget | {"nothing": None, "flag": False}),
    }


# What the server accepts as a new member of a list or mapping of that name.
MEMBERS = {
    "podSelector": {"matchLabels": {"only": "me"}},
    "namespaceSelector": {"matchLabels": {"only": "me"}},
    "matchExpressions": [{"key": "only", "operator": "Exists"}],
    "limits": {"cpu": "4"},
    "emptyDir": {"medium": "Memory"},
    "strategy": {"type": "Recreate", "rollingUpdate": None},
    "binaryData": {"blob": "AA=="},
    "data": {"more": "AA=="},
    "finalizers": [],
    "externalIPs": ["192.0.2.1"],
    "imagePullSecrets": [{"name": "theirs"}],
    "volumeMounts": [{"name": "scratch", "mountPath": "/theirs"}],
    "ingress": [{}],
    "tls": [{"secretName": "theirs"}],
    "subjects": [{"kind": "User", "name": "eve"}],
    "keyedEmpty": [{"name": "theirs"}],
    "atomicStructEmpty": {"a": "theirs"},
}


class Server:
    """Plain requests to the API server, with the parameters that a client has no options for."""

    def __init__(self, cluster):
        self._plane = cluster.control_plane
        self._cluster = cluster
        tls = ssl.create_default_context(cafile=self._plane.certificate_authority)
        self._connection = http.client.HTTPSConnection(
            urlsplit(self._plane.url).netloc, context=tls
        )

    def close(self):
        self._connection.close()

    def send(self, method, body, data=None, content_type="application/json", **params):
        """About the object that `body` names. None if the server refuses."""
        resource = self._cluster.client.resource((body["apiVersion"], body["kind"]))
        path = resource.path(self._cluster.namespace, body["metadata"]["name"])
        headers = {"Authorization": f"Bearer {self._plane.token}", "Content-Type": content_type}
        text = None if data is None else json.dumps(data)
        self._connection.request(method, f"{path}?{urlencode(params)}", text, headers)
        reply = self._connection.getresponse()
        answer = json.load(reply)
        return answer if reply.status < 300 else None

    def is_as_applied(self, applied, manager="trimtab-default"):
        """Whether a dry run of that apply changes nothing but who owns which field."""
        live = self.send("GET", applied)
        options = {"fieldManager": manager, "force": "true", "dryRun": "All"}
        after = self.send("PATCH", applied, applied, APPLY, **options)
        return bool(live and after) and _content(live) == _content(after)

    def tamper(self, body, dice):
        """Makes one random edit, and describes it. None if the server refuses several in a row."""
        if dice.random() < 0.05:
            clear = [{"op": "add", "path": "/metadata/managedFields", "value": [{}]}]
            self.send("PATCH", body, clear, JSON_PATCH)
        live = self.send("GET", body)
        for _ in range(6):
            edited = _content(live)
            description = _edit(edited, dice)
            if dice.random() < 0.25:
                options = {"fieldManager": "applier", "force": "true"}
                after = self.send("PATCH", body, edited, APPLY, **options)
            else:
                edited["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"]
                after = self.send("PUT", body, edited, fieldManager="editor")
            if after and _content(after) != _content(live):
                return description
            live = after or live
        return None


def _content(body):
    body = copy.deepcopy(body)
    for key in ("managedFields", "resourceVersion", "generation"):
        body["metadata"].pop(key, None)
    return body


def _edit(body, dice):
    """Lists and mappings that the server leaves out when they are empty are edited too."""
    [original] = (it for it in children().values() if it["kind"] == body["kind"])
    _restore_empty(body, {key: it for key, it in original.items() if key != "options"})
    places = list(_places(body, ()))
    # Most places are scalars, so the kind of value is drawn first.
    wanted = dice.choice(["scalar", "empty", "list", "mapping"])
    path, parent, key = dice.choice([it for it in places if _sort(it) == wanted] or places)
    value = parent[key]
    action = dice.choice(["remove", "add", "add", "reorder", "reorder"])
    if action == "remove":
        del parent[key]
    elif not isinstance(value, dict | list):
        action, parent[key] = "change", _changed(value, dice)
    elif isinstance(value, dict):
        action, members = "add", MEMBERS.get(key)
        value |= members if isinstance(members, dict) else {"theirs": "1"}
    elif action == "reorder" and len(value) > 1:
        value.append(value.pop(dice.randrange(len(value) - 1)))
    else:
        members = MEMBERS.get(key)
        if not isinstance(members, list):
            members = [_changed(dice.choice(value), dice) if value else "theirs"]
        action, at = "add", dice.randint(0, len(value))
        value[at:at] = members
    return f"{action} {'.'.join(map(str, path))}"


def _sort(place):
    value = place[1][place[2]]
    if not isinstance(value, dict | list):
        return "scalar"
    return "empty" if not value else "list" if isinstance(value, list) else "mapping"


def _restore_empty(live, original):
    if isinstance(live, dict) and isinstance(original, dict):
        for key, value in original.items():
            _restore_empty(
                live.setdefault(key, value) if value in ([], {}) else live.get(key), value
            )
    elif isinstance(live, list) and isinstance(original, list):
        for pair in zip(live, original, strict=False):
            _restore_empty(*pair)


def _places(value, path):
    """All but the status, and what names the object or ties it to its parent."""
    for key in value if isinstance(value, dict) else range(len(value)):
        at = (*path, key)
        if at[0] in ("apiVersion", "kind", "status") or str(key).startswith("default.trimtab"):
            continue
        if at[0] == "metadata" and at[1:2] not in ((), ("labels",), ("annotations",)):
            continue
        if at != ("metadata",):
            yield at, value, key
        if isinstance(value[key], dict | list):
            yield from _places(value[key], at)


def _changed(value, dice):
    if isinstance(value, dict) and value:
        key = dice.choice(sorted(value))
        return value | {key: _changed(value[key], dice)}
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return value + 1
    return f"{value or ''}1" if isinstance(value, str | None) else value
