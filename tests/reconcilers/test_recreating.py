"""Children that can't be changed into what their manifests say."""

import base64
import json

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from support.lab import fields, manifest

from trimtab import TrimtabError

RBAC = "rbac.authorization.k8s.io"


def pod_spec(*names, cpu="1"):
    resources = {"requests": {"cpu": cpu}}
    containers = [{"name": it, "image": "app", "resources": resources} for it in names]
    return {"containers": containers, "restartPolicy": "Never"}


def pod(*names, **options):
    return manifest("Pod", "pod", pod_spec(*names, **options), "v1")


def job(name):
    return manifest("Job", "job", {"template": {"spec": pod_spec(name)}}, "batch/v1")


def service(name, port=None, **spec):
    return manifest("Service", name, {"ports": [{"port": 80} | (port or {})]} | spec, "v1")


def recreating(body):
    return body | {"options": {"recreate": True}}


def refusal(cluster, body):
    """Why the server would not create it."""
    with pytest.raises(TrimtabError) as caught:
        cluster.kubectl("create", "--dry-run=server", "-f", "-", input=json.dumps(body))
    return str(caught.value)


def signing_request(name, usage):
    builder = x509.CertificateSigningRequestBuilder().subject_name(x509.Name([]))
    request = builder.sign(ec.generate_private_key(ec.SECP256R1()), hashes.SHA256())
    text = base64.b64encode(request.public_bytes(serialization.Encoding.PEM)).decode()
    spec = {"request": text, "signerName": "test.example/signer", "usages": [usage]}
    return manifest("CertificateSigningRequest", name, spec, "certificates.k8s.io/v1")


def test_what_the_server_will_not_change_is_recreated_or_the_parent_says_why_not(parents, lab):
    """F44."""
    rule = {"rule": "self == oldSelf", "message": "pick one and stick to it"}
    lab.install("Anchor", spec=fields(zone={"type": "string", "x-kubernetes-validations": [rule]}))

    def binding(role):
        reference = {"apiGroup": RBAC, "kind": "Role", "name": role}
        return manifest("RoleBinding", "binding", None, f"{RBAC}/v1") | {"roleRef": reference}

    def claim(size):
        spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}
        return manifest("PersistentVolumeClaim", "claim", spec, "v1")

    headless, name = {"clusterIP": "None"}, lab.cluster.namespace
    # Each as it is, as it should become, and what the parent is to say of the difference.
    changes = [
        (pod("a"), pod("a", "b"), "may not add or remove containers"),
        (service("dropped", **headless), service("dropped"), "spec.clusterIP"),
        (service("emptied", **headless), service("emptied", clusterIP=""), "spec.clusterIP"),
        (service("added"), service("added", **headless), "may not change"),
        (service("typed", **headless), service("typed", type="NodePort"), "spec.clusterIP"),
        (binding("a"), binding("b"), "roleRef"),
        (claim("2Gi"), claim("1Gi"), "spec"),
        (manifest("Anchor", "a", {"zone": "a"}), manifest("Anchor", "a", {"zone": "b"}), "stick"),
        (signing_request(name, "client auth"), signing_request(name, "server auth"), "spec."),
    ]
    kinds = ("pods", "services", "rolebindings", "persistentvolumeclaims", "anchors")
    parents.obey(*kinds, "certificatesigningrequests")
    owners = [parents.create(old, name=f"w{at}") for at, (old, _, _) in enumerate(changes)]
    before = [
        parents.wait(it) and lab.cluster.get(old)
        for it, (old, _, _) in zip(owners, changes, strict=True)
    ]
    for owner, (_, new, _) in zip(owners, changes, strict=True):
        lab.edit(owner, children=[new])
    for owner, (_, _, why) in zip(owners, changes, strict=True):
        assert why in parents.wait(owner, "Failed", "pass recreate=True")["status"]["message"]
    assert [lab.cluster.get(it) for it in before] == before

    lab.operator.stop()
    lab.cluster.patch(claim("1Gi"), {"metadata": {"finalizers": None}})
    for owner, (_, new, _) in zip(owners, changes, strict=True):
        lab.edit(owner, children=[recreating(new)])
    lab.start_again()
    for owner, old in zip(owners, before, strict=True):
        parents.wait(owner)
        assert lab.cluster.get(old)["metadata"]["uid"] != old["metadata"]["uid"]
    assert lab.cluster.get(service("dropped"))["spec"]["clusterIP"] != "None"
    lab.cluster.delete(owners[-1])
    lab.cluster.wait_gone(owners[-1])


def test_a_child_is_deleted_only_if_its_successor_will_be_admitted(parents, lab):
    """F44. No controller counts a quota's use here, so the test does."""
    cluster = lab.cluster

    def set_quota(hard, used):
        cluster.apply(manifest("ResourceQuota", "q", {"hard": hard}, "v1"))
        status = {"status": {"hard": hard, "used": used}}
        cluster.client.patch("resourcequotas", "q", status, subresource="status")

    def refuses(owner, child, why):
        before = cluster.get(child)
        lab.edit(owner, children=[recreating(child)])
        parents.wait(owner, "Failed", why)
        assert cluster.get(child) == before

    def recreates(owner, child, hard, used):
        lab.edit(owner, children=[recreating(child)])
        parents.wait(owner, "Progressing", "exceeded quota")
        assert cluster.get(child) is None
        set_quota(hard, used)
        parents.wait(owner)

    parents.obey("jobs.batch", "pods", "services")
    taken = cluster.client.create(service("taken", type="NodePort"))["spec"]
    of_job, of_pod, of_service = (
        parents.wait(parents.create(recreating(it), name=it["kind"].lower()))
        for it in (job("a"), pod("a"), service("web", type="NodePort"))
    )

    own = {"nodePort": cluster.get(service("web"))["spec"]["ports"][0]["nodePort"]}
    moved = {"type": "NodePort", "clusterIP": "10.0.0.77"}
    refuses(of_service, service("web", taken["ports"][0], **moved), "already allocated")
    refuses(of_service, service("web", own, sessionAffinity="Nonsense", **moved), "Nonsense")
    occupied = moved | {"clusterIP": taken["clusterIP"]}
    refuses(of_service, service("web", own, **occupied), f"{cluster.namespace}/taken has")
    free = cluster.client.create(service("free"))
    cluster.delete(free)
    moved["clusterIP"] = free["spec"]["clusterIP"]
    lab.edit(of_service, children=[recreating(service("web", own, **moved))])
    parents.wait(of_service)
    assert cluster.get(service("web"))["spec"]["clusterIP"] == moved["clusterIP"]

    hard = {"count/jobs.batch": "1", "pods": "1", "requests.cpu": "2"}
    used = {"count/jobs.batch": "1", "pods": "1", "requests.cpu": "1"}
    set_quota(hard | {"count/jobs.batch": "0"}, used)
    cluster.wait_until(lambda: "exceeded quota" in refusal(cluster, job("x")))
    refuses(of_job, job("b"), "limited: count/jobs.batch=0")
    refuses(of_pod, pod("b", cpu="3"), "requests.cpu=3")
    set_quota(hard, used)
    recreates(of_job, job("c"), hard, used | {"count/jobs.batch": "0"})
    recreates(of_pod, pod("a", "b"), hard, used | {"pods": "0", "requests.cpu": "0"})

    cluster.kubectl(
        "label", "namespace", cluster.namespace, "pod-security.kubernetes.io/enforce=restricted"
    )
    cluster.wait_until(lambda: "PodSecurity" in refusal(cluster, pod("x")))
    refuses(of_pod, pod("c"), "violates PodSecurity")


def test_a_policy_that_forbids_updates_is_not_got_around_unless_it_says_immutable(parents, lab):
    cluster, version = lab.cluster, "admissionregistration.k8s.io/v1"
    rule = {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": ["UPDATE"],
        "resources": ["configmaps"],
    }
    here = {"matchLabels": {"kubernetes.io/metadata.name": cluster.namespace}}
    policy = {
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": here},
        "validations": [{"expression": "false", "messageExpression": "string(object.data.why)"}],
    }
    binding = {"policyName": cluster.namespace, "validationActions": ["Deny"]}
    made = [
        cluster.apply(
            manifest(f"ValidatingAdmissionPolicy{suffix}", cluster.namespace, spec, version)
        )
        for suffix, spec in (("", policy), ("Binding", binding))
    ]

    def config(why):
        return parents.config("c", {"why": why}, recreate=True)

    parents.obey()
    parent = parents.wait(parents.create(config("first")))
    first = cluster.get(config(""))
    cluster.wait_until(lambda: not lab.succeeds("label", "configmap/c", "a=b", "--dry-run=server"))
    lab.edit(parent, children=[config("changes are frozen")])
    parents.wait(parent, "Failed", "changes are frozen")
    assert cluster.get(first) == first
    lab.edit(parent, children=[config("its data is immutable")])
    parents.wait(parent)
    assert cluster.get(first)["metadata"]["uid"] != first["metadata"]["uid"]
    for body in made:
        cluster.delete(body)


def test_a_claim_that_someone_else_has_enlarged_is_never_recreated(parents, lab):
    growing = manifest("StorageClass", lab.cluster.namespace, None, "storage.k8s.io/v1")
    lab.cluster.apply(growing | {"provisioner": "example.com/disks", "allowVolumeExpansion": True})
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    spec["storageClassName"] = lab.cluster.namespace
    claim = manifest("PersistentVolumeClaim", "data", spec, "v1")
    parents.obey("persistentvolumeclaims")
    parent = parents.wait(parents.create(recreating(claim)))
    bound = {"status": {"phase": "Bound", "capacity": {"storage": "2Gi"}}}
    lab.cluster.client.patch("persistentvolumeclaims", "data", bound, subresource="status")
    lab.cluster.patch(claim, {"spec": {"resources": {"requests": {"storage": "2Gi"}}}})
    parents.wait(parent, "Failed", "would lose its data")
    assert "deletionTimestamp" not in lab.cluster.get(claim)["metadata"]


def test_what_clashes_with_the_fields_of_others_is_put_right_in_place(parents, lab):
    """F40 and F44. Somebody else's edit is no reason to delete a child."""
    cluster, number, text = lab.cluster, {"type": "integer"}, {"type": "string"}
    rules = [
        {"rule": "has(self.password) != has(self.passwordRef)"},
        {"rule": "!has(self.size) || self.size <= self.max"},
        {"rule": "!has(self.spare) || self.spare <= self.max", "message": "max cannot be changed"},
    ]
    rising = number | {"x-kubernetes-validations": [{"rule": "self >= oldSelf"}]}
    schema = fields(password=text, passwordRef=text, note=text, epoch=rising)
    schema["properties"] |= {"max": number, "size": number, "spare": number}
    lab.install("Store", spec=schema | {"x-kubernetes-validations": rules})

    def store(name, **spec):
        return manifest("Store", name, {"passwordRef": "r", "max": 9, "epoch": 1} | spec)

    def scaler(most):
        target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "app"}
        spec = {"maxReplicas": most, "scaleTargetRef": target}
        return manifest("HorizontalPodAutoscaler", "scaler", spec, "autoscaling/v2")

    budget = manifest("PodDisruptionBudget", "b", {"selector": {}, "minAvailable": 1}, "policy/v1")
    switch = {"passwordRef": None, "password": "x", "note": "theirs"}
    # The manifest, somebody's edit, the next manifest, and what the spec is to have besides.
    cases = [
        (store("plain"), switch, store("plain"), {"note": "theirs"}),
        (store("switched"), switch, store("switched"), {"note": "theirs"}),
        (store("one"), {"size": 7, "spare": 2}, store("one", max=5), {"spare": 2}),
        (store("two"), {"size": 7, "spare": 7, "note": "n"}, store("two", max=5), {"note": "n"}),
        (budget, {"minAvailable": None, "maxUnavailable": "100%"}, budget, {}),
        (scaler(9), {"minReplicas": 7}, scaler(5), {"minReplicas": 1}),
        (store("raised"), {"epoch": 2}, store("raised"), None),
        (store("both"), {"epoch": 2}, store("both", max=5), None),
    ]
    parents.obey("stores", "poddisruptionbudgets", "horizontalpodautoscalers")
    owners = [parents.create(recreating(it[0]), name=f"w{at}") for at, it in enumerate(cases)]
    before = [parents.wait(o) and cluster.get(it[0]) for o, it in zip(owners, cases, strict=True)]
    lab.operator.stop()
    for owner, (old, edit, new, _) in zip(owners, cases, strict=True):
        cluster.patch(old, {"spec": edit})
        lab.edit(owner, children=[new if owner is owners[0] else recreating(new)], again=True)
    lab.start_again()
    for owner, first, (_, _, new, rest) in zip(owners, before, cases, strict=True):
        if rest is None:
            assert "recreate" not in parents.wait(owner, "Failed", "epoch")["status"]["message"]
        else:
            parents.wait(owner)
            spec = cluster.get(new)["spec"]
            spec.pop("metrics", None)  # An autoscaler has a default one.
            assert spec == new["spec"] | rest
        assert cluster.get(new)["metadata"]["uid"] == first["metadata"]["uid"]


def test_what_holds_data_is_not_deleted_on_a_guess(parents, lab):
    """F44."""
    cluster, name = lab.cluster, lab.cluster.namespace
    fixed = manifest("StorageClass", name, None, "storage.k8s.io/v1")
    cluster.apply(fixed | {"provisioner": "example.com/disks", "allowVolumeExpansion": False})

    def claim(title, size="2Gi", **spec):
        usual = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}
        return manifest("PersistentVolumeClaim", title, usual | spec, "v1")

    def definition(version):
        schema = {"openAPIV3Schema": {"type": "object"}}
        spec = {
            "group": f"{name}.example",
            "scope": "Namespaced",
            "names": {"kind": "Note", "plural": "notes"},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        }
        kind = "CustomResourceDefinition"
        return manifest(kind, f"notes.{name}.example", spec, "apiextensions.k8s.io/v1")

    def owning(body):
        return [body | {"options": {"recreate": True, "adopt": True}}]

    classed = {"storageClassName": name}
    cases = [
        (claim("grown", **classed), claim("grown", "3Gi", **classed), "must support resize"),
        (claim("shrunk", **classed), claim("shrunk", "1Gi", **classed), "would lose its data"),
        (claim("adopted", **classed), claim("adopted"), None),
        (definition("v1"), definition("v2"), "status.storedVersions"),
    ]
    cluster.client.create(claim("adopted", **classed))
    parents.obey("persistentvolumeclaims", "customresourcedefinitions")
    owners = [parents.create(*owning(it[0]), name=f"w{at}") for at, it in enumerate(cases)]
    before = [parents.wait(o) and cluster.get(it[0]) for o, it in zip(owners, cases, strict=True)]
    bound = {"status": {"phase": "Bound", "capacity": {"storage": "2Gi"}}}
    for title in ("grown", "shrunk", "adopted"):
        cluster.client.patch("persistentvolumeclaims", title, bound, subresource="status")
    for owner, first, (_, new, why) in zip(owners, before, cases, strict=True):
        lab.edit(owner, children=owning(new))
        parents.wait(owner, *(("Failed", why) if why else ()))
        now = cluster.get(new)
        assert (now["metadata"]["uid"], now["spec"]) == (first["metadata"]["uid"], first["spec"])
        assert "deletionTimestamp" not in now["metadata"]

    # The server's own word that a field is immutable is no guess.
    lab.edit(owners[0], children=owning(claim("grown", storageClassName="other")))
    cluster.wait_for(before[0], lambda it: it["metadata"].get("deletionTimestamp"))
    cluster.delete(owners[-1])
    cluster.wait_gone(owners[-1])
