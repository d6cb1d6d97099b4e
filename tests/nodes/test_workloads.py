"""Kubernetes' own controllers, on the simulated nodes."""

import re
import time

import pytest
from support.commands import ROOT
from support.lab import crd
from support.workloads import claim, condition, container, job, pod, waiting, workload

import trimtab
from trimtab.state.child_marks import owner_reference
from trimtab.testing import ControlPlane


@pytest.fixture(scope="module")
def control_plane():
    with ControlPlane(nodes=True) as plane:
        yield plane


def pods_of(cluster, app):
    return cluster.client.list("pods", labels={"app": app})


def ready(cluster, body):
    return cluster.client.wait_ready(body, timeout=30)


def is_ready(body):
    return condition(body, "Ready")["status"] == "True"


def test_the_sample_in_the_manual_passes(cluster, nodes):
    sample = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/nodes.md").read_text(), re.S)[1], sample)
    sample["test_a_crash_takes_the_shop_down"](cluster, nodes)


def test_a_deployment_rolls_stalls_on_a_bad_image_and_is_rolled_back(cluster, nodes):
    nodes.set("web:2", "pull-error")
    ready(cluster, cluster.apply(workload("Deployment", "web", "web:1", replicas=3)))
    first = pods_of(cluster, "web")
    assert {it["spec"]["nodeName"] for it in first} == {"node-1", "node-2", "node-3"}
    assert len({it["status"]["podIP"] for it in first}) == 3

    cluster.apply(workload("Deployment", "web", "web:2", replicas=3))
    [bad] = cluster.wait_until(
        lambda: [it for it in pods_of(cluster, "web") if "web:2" in str(it["spec"])]
    )
    cluster.wait_for(bad, lambda it: waiting(it)["reason"] == "ImagePullBackOff")
    table = cluster.kubectl("get", "pods")
    assert (len(re.findall("1/1 +Running +0", table)), table.count("ImagePullBackOff")) == (3, 1)
    assert 'Failed to pull image "web:2"' in cluster.kubectl(
        "describe", "pod", bad["metadata"]["name"]
    )

    cluster.kubectl("rollout", "undo", "deployment/web")
    assert "successfully rolled out" in cluster.kubectl("rollout", "status", "deployment/web")
    cluster.wait_gone(bad)
    cluster.client.delete("deployments.apps", "web")
    cluster.wait_until(lambda: not pods_of(cluster, "web"))


def test_a_statefulset_gets_its_pods_and_claims_in_order(cluster, nodes):
    nodes.set("db:1", "unready")
    mounts = {"containers": [container("db:1", volumeMounts=[{"name": "data", "mountPath": "/d"}])]}
    manifest = workload(
        "StatefulSet", "db", "", mounts, replicas=2, volumeClaimTemplates=[claim("data")]
    )
    applied = cluster.apply(manifest)
    cluster.wait_for(pod("db-0"), lambda it: it["status"]["phase"] == "Running")
    assert cluster.get(pod("db-1")) is None
    assert cluster.get(claim("data-db-1")) is None
    nodes.set("db:1", "ready")
    ready(cluster, applied)
    assert cluster.get(claim("data-db-1"))["status"]["capacity"] == {"storage": "1Gi"}


def test_a_claim_is_bound_grows_and_takes_its_volume_along(cluster):
    bound = ready(cluster, cluster.apply(claim("data")))
    volume = cluster.client.get("persistentvolumes", bound["spec"]["volumeName"])
    cluster.apply(claim("data", "2Gi"))
    cluster.wait_for(bound, lambda it: it["status"]["capacity"] == {"storage": "2Gi"})
    cluster.delete(bound)
    cluster.wait_gone(volume)


def test_a_claim_waits_for_its_class_and_its_first_consumer(cluster):
    cluster.apply(claim("data", storageClassName="late"))
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    user = cluster.apply(pod("user", volumes=volumes))
    cluster.wait_for(user, lambda it: "unbound" in condition(it, "PodScheduled")["message"])
    cluster.apply(
        "{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: late},"
        " provisioner: disks.example.com, volumeBindingMode: WaitForFirstConsumer}"
    )
    ready(cluster, user)


def test_jobs_complete_or_fail_by_their_backoff_limit(cluster, nodes):
    nodes.set("task:bad", "crash")
    good = cluster.apply(job("good", "task:good", completions=2, parallelism=2))
    never = cluster.apply(job("never", "task:bad", backoffLimit=2))
    restarting = cluster.apply(job("restarting", "task:bad", "OnFailure", backoffLimit=2))
    assert ready(cluster, good)["status"]["succeeded"] == 2
    # With the Job controller's own back-off, two retries would take 30 s.
    for failing, failed_pods in ((never, 3), (restarting, 1)):
        found = cluster.wait_for(failing, lambda it: condition(it, "Failed"), timeout=25)
        assert condition(found, "Failed")["reason"] == "BackoffLimitExceeded"
        assert found["status"]["failed"] == failed_pods
    table = cluster.kubectl("get", "pods")
    assert (table.count("Completed"), table.count("Error")) == (2, 3)


def test_a_cronjob_that_is_due_runs_its_job(cluster):
    spec = {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": job("", "yearly:1")["spec"]}}
    cron = cluster.apply(job("yearly", "") | {"kind": "CronJob", "spec": spec | {"suspend": True}})
    long_ago = {"status": {"lastScheduleTime": "2020-01-01T00:00:00Z"}}
    cluster.client.patch("cronjobs", "yearly", long_ago, subresource="status")
    cluster.patch(cron, {"spec": {"suspend": False}})
    cluster.wait_for(cron, lambda it: it["status"]["lastSuccessfulTime"])


def test_daemonsets_and_node_selectors_follow_the_nodes_labels(cluster):
    ssd = {"nodeSelector": {"disk": "ssd"}}
    everywhere = cluster.apply(workload("DaemonSet", "everywhere"))
    some = cluster.apply(workload("DaemonSet", "some", pod_spec=ssd))
    picky = cluster.apply(pod("picky", **ssd))
    assert ready(cluster, everywhere)["status"]["numberReady"] == 3
    refused = cluster.wait_for(picky, lambda it: condition(it, "PodScheduled"))
    assert condition(refused, "PodScheduled")["message"] == (
        "0/3 nodes are available: 3 node(s) didn't match Pod's node affinity/selector."
    )
    cluster.client.patch("nodes", "node-2", {"metadata": {"labels": {"disk": "ssd"}}})
    assert ready(cluster, picky)["spec"]["nodeName"] == "node-2"
    cluster.wait_for(some, lambda it: it["status"]["numberReady"] == 1)


def test_a_service_gets_an_address_and_endpoints_that_follow_a_running_pod(cluster, nodes):
    def endpoints():
        slices = cluster.client.list("endpointslices")
        return [it["conditions"]["ready"] for each in slices for it in each["endpoints"] or ()]

    service = cluster.apply(
        "{apiVersion: v1, kind: Service, metadata: {name: api},"
        " spec: {type: LoadBalancer, selector: {app: api}, ports: [{port: 80}]}}"
    )
    api = cluster.apply(pod("api", "api:1", {"app": "api"}))
    assert ready(cluster, service)["status"]["loadBalancer"]["ingress"][0]["ip"]
    cluster.wait_until(lambda: endpoints() == [True])
    nodes.set("api:*", "unready")
    cluster.wait_until(lambda: endpoints() == [False])
    cluster.delete(api)
    cluster.wait_gone(api)


@pytest.mark.parametrize(
    ("outcome", "shown"),
    [
        ("pending", "0/1 +ContainerCreating +0"),
        ("unready", "0/1 +Running +0"),
        ("crash", "0/1 +CrashLoopBackOff +1"),
        ("pull-error", "0/1 +(ErrImagePull|ImagePullBackOff) +0"),
    ],
)
def test_an_outcome_reaches_new_and_running_pods_and_can_be_undone(cluster, nodes, outcome, shown):
    image = f"{outcome}:1"
    old = ready(cluster, cluster.apply(pod("old", image)))
    nodes.set(image, outcome)
    new = cluster.apply(pod("new", image))
    for each in (old, new):
        cluster.wait_for(each, lambda it: not is_ready(it))
    assert len(re.findall(shown, cluster.kubectl("get", "pods"))) == 2
    nodes.set("*", "ready")
    for each in (old, new):
        cluster.wait_for(each, is_ready)


def test_an_outcome_comes_after_its_delay(cluster, nodes):
    nodes.set("brief:1", "crash", after=0.5)
    began = time.monotonic()
    cluster.wait_for(cluster.apply(pod("brief", "brief:1")), waiting)
    assert time.monotonic() - began >= 0.5


def test_a_crashing_init_container_holds_up_the_others(cluster, nodes):
    nodes.set("migrate:1", "crash")
    app = cluster.apply(pod("app", initContainers=[container("migrate:1", "migrate")]))
    cluster.wait_for(app, lambda it: waiting(it)["reason"] == "PodInitializing")
    assert "Init:CrashLoopBackOff" in cluster.kubectl("get", "pods")
    nodes.set("migrate:1", "ready")
    cluster.wait_for(app, is_ready)


def test_a_pod_starts_once_all_that_it_refers_to_is_there(cluster):
    def says(text):
        cluster.wait_for(app, lambda it: text in waiting(it)["message"])

    def holder(kind, name, **data):
        cluster.apply({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "data": data})

    main = container(
        "shop:1",
        env=[{"name": "P", "valueFrom": {"secretKeyRef": {"name": "login", "key": "password"}}}],
        envFrom=[{"configMapRef": {"name": "extras", "optional": True}}],
        volumeMounts=[{"name": "config", "mountPath": "/c"}],
    )
    volumes = [
        {"name": "config", "configMap": {"name": "config"}},
        {"name": "data", "persistentVolumeClaim": {"claimName": "data"}},
    ]
    app = cluster.apply(pod("app", containers=[main], volumes=volumes))
    cluster.wait_for(app, lambda it: '"data" not found' in condition(it, "PodScheduled")["message"])
    cluster.apply(claim("data"))
    says('MountVolume.SetUp failed for volume "config" : configmap "config" not found')
    holder("ConfigMap", "config")
    says('secret "login" not found')
    holder("Secret", "login", user="YQ==")
    says(f"couldn't find key password in Secret {cluster.namespace}/login")
    holder("Secret", "login", password="YQ==")
    ready(cluster, app)


def test_children_of_a_kind_that_is_newer_than_the_nodes_are_collected(cluster):
    definition = cluster.apply(crd("Latecomer"))
    version = f"{definition['spec']['group']}/v1"
    parent = cluster.apply({"apiVersion": version, "kind": "Latecomer", "metadata": {"name": "a"}})
    child = pod("child")
    child["metadata"]["ownerReferences"] = [owner_reference(parent)]
    ready(cluster, cluster.apply(child))
    cluster.delete(parent)
    cluster.wait_gone(child, timeout=15)


def test_asking_for_logs_fails_at_once(cluster):
    ready(cluster, cluster.apply(pod("quiet")))
    with pytest.raises(trimtab.TrimtabError, match="no preferred addresses"):
        cluster.kubectl("logs", "quiet")


def test_an_unknown_outcome_is_an_error_that_lists_the_known_ones(nodes):
    with pytest.raises(ValueError, match=r"'crush'.* ready, pending, unready, crash, pull-error"):
        nodes.set("shop:*", "crush")
