"""A pod's status, from its rules and the time. No server takes part."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.workloads import condition, container, pod, waiting

from trimtab.testing.nodes.pod_events import events_between
from trimtab.testing.nodes.pod_status import INIT, MAIN, Surroundings, has_ended, report_on
from trimtab.testing.nodes.rules import OUTCOMES, checked_rule, rule_for

START = 1_800_000_000.0


class Run:
    """One pod on a kubelet whose clock the test moves."""

    def __init__(self, *rules, **spec):
        self.pod = pod("a", **{"restartPolicy": "Always"} | spec) | {"status": {"phase": "Pending"}}
        self.pod["metadata"] |= {"namespace": "ns", "uid": "u"}
        self.now, self.turns, self.wake_at = START, {}, math.inf
        self.rules = [checked_rule(*it) for it in rules]
        self.objects, self.events = {}, []

    def sync(self):
        around = Surroundings(
            self.rules, lambda *it: self.objects.get(it), "192.0.2.1", "198.18.0.1"
        )
        report = report_on(self.pod, self.turns, around, self.now)
        self.events += [it.reason for it in events_between(self.pod, report.status)]
        self.pod = self.pod | {"status": report.status}
        self.turns, self.wake_at = report.turns, report.wake_at
        return self

    def wait(self, seconds):
        end = self.now + seconds
        while self.wake_at <= end:
            assert self.wake_at > self.now
            self.now = self.wake_at
            self.sync()
        self.now = end
        return self

    def set(self, *rule):
        self.now += 0.001
        self.rules.append(checked_rule(*rule, now=self.now))
        return self.sync()

    @property
    def main(self):
        return self.pod["status"][MAIN][0]

    @property
    def summary(self):
        [(name, state)] = self.main["state"].items()
        is_ready = condition(self.pod, "Ready")["status"] == "True"
        return self.pod["status"]["phase"], "ready" if is_ready else state.get("reason", name)


@pytest.mark.parametrize(
    ("outcome", "policy", "meanwhile", "then"),
    [
        ("ready", "Always", ("Running", "running"), ("Running", "ready")),
        ("ready", "Never", ("Running", "ready"), ("Succeeded", "Completed")),
        ("ready", "OnFailure", ("Running", "ready"), ("Succeeded", "Completed")),
        ("unready", "Always", ("Running", "ready"), ("Running", "running")),
        ("unready", "Never", ("Running", "ready"), ("Running", "running")),
        ("pending", "Always", ("Running", "ready"), ("Pending", "ContainerCreating")),
        ("crash", "Always", ("Running", "ready"), ("Running", "CrashLoopBackOff")),
        ("crash", "OnFailure", ("Running", "ready"), ("Running", "CrashLoopBackOff")),
        ("crash", "Never", ("Running", "ready"), ("Failed", "Error")),
        ("pull-error", "Always", ("Pending", "ContainerCreating"), ("Pending", "ErrImagePull")),
    ],
)
def test_an_outcome_comes_at_once_or_after_its_delay(outcome, policy, meanwhile, then):
    assert Run(("shop:*", outcome), restartPolicy=policy).sync().summary == then
    delayed = Run(("shop:*", outcome, 5), restartPolicy=policy).sync()
    assert delayed.wait(4.5).summary == meanwhile
    assert delayed.wait(0.5).summary == then


def test_for_a_running_pod_the_delay_counts_from_the_rule_and_it_stays_as_it_was():
    run = Run(("*", "crash")).sync().wait(100).set("*", "ready", 5)
    assert run.wait(4).summary == ("Running", "CrashLoopBackOff")
    assert run.wait(1.5).summary == ("Running", "ready")
    assert run.main["lastState"]["terminated"]["exitCode"] == 1


def test_a_crash_loop_backs_off_as_a_kubelets_does():
    run = Run(("*", "crash")).sync()
    assert [run.wait(it).main["restartCount"] for it in (9, 1, 19, 1)] == [1, 2, 2, 3]
    assert waiting(run.wait(3600).pod)["message"].startswith("back-off 300s restarting")
    assert run.events == ["Started", "BackOff"]


def test_a_new_image_restarts_the_container_under_its_own_rule():
    run = Run(("shop:2", "pull-error")).sync()
    run.pod["spec"]["containers"][0]["image"] = "shop:2"
    assert run.sync().wait(1).summary == ("Running", "ImagePullBackOff")
    run.pod["spec"]["containers"][0]["image"] = "shop:3"
    assert run.sync().summary == ("Running", "ready")
    assert (run.main["image"], run.main["restartCount"]) == ("shop:3", 1)


def test_init_containers_take_turns_and_a_sidecar_ends_with_the_task():
    inits = [
        container("proxy", "p", restartPolicy="Always"),
        container("init", "a"),
        container("init", "b"),
    ]
    run = Run(("init", "ready", 2), initContainers=inits, restartPolicy="Never").sync()

    def states():
        return [next(iter(it["state"])) for it in run.pod["status"][INIT]]

    assert (run.summary, states()) == (
        ("Pending", "PodInitializing"),
        ["running", "running", "waiting"],
    )
    assert (
        condition(run.pod, "Initialized")["message"] == "containers with incomplete status: [a b]"
    )
    run.wait(2)
    assert states() == ["running", "terminated", "running"]
    assert (run.wait(2).summary, states()) == (("Succeeded", "Completed"), ["terminated"] * 3)


def test_an_init_container_that_may_not_restart_fails_the_pod():
    run = Run(("init", "crash"), initContainers=[container("init", "a")], restartPolicy="Never")
    assert run.sync().summary == ("Failed", "PodInitializing")


def test_a_readiness_gate_holds_the_pod_until_someone_opens_it():
    run = Run(readinessGates=[{"conditionType": "example.com/warm"}]).sync()
    assert condition(run.pod, "Ready")["reason"] == "ReadinessGatesNotReady"
    run.pod["status"]["conditions"].append({"type": "example.com/warm", "status": "True"})
    assert run.sync().summary == ("Running", "ready")


def test_a_task_that_is_deleted_does_not_count_as_a_success():
    run = Run(("*", "ready", 60), restartPolicy="Never").sync()
    run.pod["metadata"]["deletionTimestamp"] = "2027-01-15T08:00:00Z"
    assert (run.sync().summary, run.events[-1]) == (("Failed", "Error"), "Killing")


def referring(place, kind, **extra):
    """A pod's spec that needs the key `k` of the object `x`."""
    word, items = kind[0].lower() + kind[1:], {"items": [{"key": "k", "path": "k"}]}
    if place == "env":
        variable = {"name": "A", "valueFrom": {f"{word}KeyRef": {"name": "x", "key": "k"} | extra}}
        return {"containers": [container("shop:1", env=[variable])]}
    if place == "envFrom":
        return {
            "containers": [container("shop:1", envFrom=[{f"{word}Ref": {"name": "x"} | extra}])]
        }
    name = "secretName" if (place, kind) == ("volume", "Secret") else "name"
    source = {word: {name: "x"} | items | extra}
    volume = {"name": "v"} | (source if place == "volume" else {"projected": {"sources": [source]}})
    return {"containers": [container("shop:1", volumeMounts=[{"name": "v"}])], "volumes": [volume]}


@pytest.mark.parametrize("kind", ["Secret", "ConfigMap"])
@pytest.mark.parametrize("place", ["env", "envFrom", "volume", "projected"])
def test_a_missing_object_or_key_holds_up_only_the_start_and_only_if_required(place, kind):
    assert Run(**referring(place, kind, optional=True)).sync().summary == ("Running", "ready")
    run = Run(("*", "ready", 5), **referring(place, kind)).sync().wait(60)
    reason = "CreateContainerConfigError" if "env" in place else "ContainerCreating"
    assert run.summary == ("Pending", reason)
    assert waiting(run.pod)["message"].endswith(f'{kind.lower()} "x" not found')
    assert run.events == ["Failed" if "env" in place else "FailedMount"]
    if place != "envFrom":
        run.objects[kind, "x"] = {"data": {"other": ""}}
        assert " key" in waiting(run.sync().pod)["message"]
    run.objects[kind, "x"] = {"data": {"k": ""}}
    assert run.sync().summary == ("Running", "running")
    run.objects.clear()
    assert run.wait(5).summary == ("Running", "ready")


def test_the_last_rule_that_matches_the_whole_image_wins():
    rules = [
        checked_rule("*", "crash"),
        checked_rule("shop:*", "pending"),
        checked_rule("shop", "ready"),
    ]
    assert [rule_for(it, rules).outcome for it in ("shop:1", "my/shop:1")] == ["pending", "crash"]


@pytest.mark.parametrize(
    "arguments",
    [
        ("", "ready"),
        (None, "ready"),
        ("a", ["ready"]),
        *(("a", "ready", it) for it in (-1, "5", math.nan)),
    ],
)
def test_a_rule_that_means_nothing_is_refused(arguments):
    with pytest.raises(ValueError, match=r"glob|There are|seconds"):
        checked_rule(*arguments)


IMAGES = st.sampled_from("abc")
RULES = st.tuples(st.sampled_from("abc*"), st.sampled_from(OUTCOMES), st.sampled_from([0, 0.5, 7]))


@given(
    st.lists(st.tuples(IMAGES, st.booleans()), max_size=2),
    st.lists(IMAGES, min_size=1, max_size=2),
    st.sampled_from(["Always", "OnFailure", "Never"]),
    st.lists(RULES, max_size=2),
    st.lists(st.tuples(RULES, st.sampled_from([0, 1, 12])), max_size=4),
)
def test_whatever_the_rules_a_status_is_stable_consistent_and_can_be_mended(
    inits, images, policy, first, later
):
    run = Run(
        *first,
        restartPolicy=policy,
        containers=[container(it, f"c{number}") for number, it in enumerate(images)],
        initContainers=[
            container(it, f"i{number}", **{"restartPolicy": "Always"} if is_sidecar else {})
            for number, (it, is_sidecar) in enumerate(inits)
        ],
    ).sync()
    for rule, seconds in (*later, (("*", "ready", 0), 0)):
        before = run.pod
        after = run.set(*rule).wait(seconds).pod
        # Each write comes back as an event, so a status that is not stable would be a hot loop.
        assert run.sync().pod == after
        assert after == before or not has_ended(before)
        for key in (INIT, MAIN):
            for old, new in zip(
                before["status"].get(key, ()), after["status"].get(key, ()), strict=True
            ):
                assert new["restartCount"] >= old["restartCount"]
                assert new == old or "terminated" not in old["state"]
        if run.summary[1] == "ready":
            assert all("running" in it["state"] for it in after["status"][MAIN])
    ends = {"Always": [("Running", "ready")], "OnFailure": [("Succeeded", "Completed")]}
    assert run.summary in ends[policy] if policy in ends else has_ended(run.pod)
