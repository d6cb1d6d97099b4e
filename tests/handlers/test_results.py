"""Where results land in `status`, and what happens when they can't."""

from pathlib import Path

import pytest
from support.lab import OPEN, crd, fields, manifest, unique_kind
from support.probe import WIDGETS, note

import trimtab
from trimtab import ForbiddenError, on

EXAMPLE = Path(__file__).parents[2] / "examples" / "results-in-status"
STRICT = fields(
    result="string", count={"type": "integer", "minimum": 0}, nested=fields(kept="string")
)


@pytest.fixture(params=["Widget", "Flat"])
def kind(request, lab):
    """With the status subresource, and without it."""
    lab.install(request.param, subresource=request.param == "Widget")
    return request.param


@pytest.fixture(params=["Strict", "Flatstrict"])
def strict_kind(request, lab):
    lab.install(request.param, subresource=request.param == "Strict", status=STRICT)
    return request.param


def test_the_example_shows_results_for_what_kubectl_applies(cluster, run_operator):
    cluster.apply(EXAMPLE / "crd.yaml")
    run_operator(EXAMPLE / "main.py")
    example = {
        "apiVersion": "zalando.org/v1",
        "kind": "KopfExample",
        "metadata": {"name": "example"},
    }
    cluster.kubectl("apply", "-f", EXAMPLE / "sample.yaml")
    cluster.wait_for(example, status={"result": "Created"})
    cluster.kubectl("apply", "-f", EXAMPLE / "edited.yaml")
    cluster.wait_for(example, status={"result": "Updated"})


def test_by_default_a_result_lands_under_the_handlers_id(lab, kind):
    def handlers():
        @on.create(kind)
        def created():
            return {"result": "Created"}

        @on.update(kind)
        async def updated():
            return {"result": "Updated"}

    lab.run(handlers)
    widget = lab.create({"n": 1}, kind=kind)
    lab.cluster.wait_for(widget, status={"created": {"result": "Created"}})
    lab.edit(widget, n=2)
    lab.cluster.wait_for(
        widget, status={"created": {"result": "Created"}, "updated": {"result": "Updated"}}
    )


def test_every_kind_of_handler_takes_a_prefix(lab, kind):
    def handlers():
        @on.create(kind, status_prefix="db.primary")
        def parent():
            @trimtab.subhandler()
            def plain():
                return 1

            @trimtab.subhandler(status_prefix=False)
            def flat():
                return {"sub": 2}

            return {"result": "Created"}

        @on.field(kind, field="spec.n")
        def watched(new):
            return new

        @on.create(kind, status_prefix='a["x.y/z"]')
        def scalar():
            return [1, None]

        @on.timer(kind, interval=60, status_prefix=False)
        def tick():
            return {"ticked": True}

        @on.daemon(kind, status_prefix="db")
        async def daemon():
            return {"daemon": "done"}

        @on.event(kind, status_prefix=False)
        def raw():
            return {"event": "seen"}

    lab.run(handlers)
    widget = lab.create({"n": 7}, kind=kind)
    lab.cluster.wait_for(
        widget,
        status={
            "db": {"primary": {"result": "Created"}, "daemon": "done"},
            "parent/parent.<locals>.plain": 1,
            "sub": 2,
            "watched/spec.n": 7,
            "a": {"x.y/z": [1, None]},
            "ticked": True,
            "event": "seen",
        },
    )
    lab.wait_idle()


def test_returning_none_or_nothing_to_merge_writes_no_status(lab, kind):
    def handlers():
        @on.create(kind)
        def created():
            return None

        @on.create(kind, status_prefix=False)
        def empty():
            return {"absent": None}

    lab.run(handlers)
    assert "status" not in lab.wait_state(lab.create(kind=kind))
    assert len(lab.relay.writes("w")) == 1


def test_a_result_that_cannot_be_stored_fails_that_handler_once(lab):
    def handlers():
        @on.create(*WIDGETS, status_prefix=False)
        def text():
            note("text")
            return "Created"

        @on.create(*WIDGETS)
        def odd():
            note("odd")
            return {"items": [object()]}

        @on.create(*WIDGETS)
        def nan():
            note("nan")
            return float("nan")

        @on.create(*WIDGETS)
        def good(spec):
            return spec

    lab.run(handlers)
    lab.cluster.wait_for(lab.create({"n": 1}), status={"good": {"n": 1}})
    lab.wait_idle()
    assert [it["call"] for it in lab.notes()] == ["text", "odd", "nan"]
    log = lab.operator.log
    assert (
        "Handler 'text' failed permanently: it returned a str, but with status_prefix=False" in log
    )
    assert "Handler 'odd' failed permanently: its result.items.0 is of type object" in log
    assert "Traceback" not in log


def test_a_field_that_the_schema_drops_is_named_with_its_handler(lab, strict_kind):
    def handlers():
        @on.create(strict_kind, status_prefix=False)
        def partly():
            note("partly")
            return {"result": "ok", "nested": {"kept": "a", "lost": "b"}}

        @on.create(strict_kind)
        def prefixed():
            note("prefixed")
            return {"result": "ok"}

    lab.run(handlers)
    widget = lab.create(kind=strict_kind)
    lab.cluster.wait_for(widget, status={"result": "ok", "nested": {"kept": "a"}})
    lab.wait_log("Handler 'partly' wrote status.nested.lost, which the server dropped. Add it")
    lab.wait_log("Handler 'prefixed' wrote status.prefixed.result, which the server dropped.")
    lab.wait_idle()
    assert len(lab.notes()) == 2


def test_a_refused_result_fails_its_handler_and_spares_its_siblings(lab, strict_kind):
    def handlers():
        @on.create(strict_kind, status_prefix=False)
        def before():
            note("before")
            return {"result": "ok"}

        @on.create(strict_kind, status_prefix=False)
        def bad(spec):
            note("bad")
            return {"count": spec["n"]}

        @on.create(strict_kind, status_prefix=False)
        def after():
            note("after")
            return {"nested": {"kept": "too"}}

    lab.run(handlers)
    widget = lab.create({"n": -1}, kind=strict_kind)
    lab.cluster.wait_for(widget, status={"result": "ok", "nested": {"kept": "too"}})
    lab.wait_state(widget, lambda state: state["handlers"]["bad"]["progress"] == "failed")
    assert "should be greater than or equal to 0" in lab.operator.log
    lab.edit(widget, n=3)
    lab.cluster.wait_for(widget, status={"result": "ok", "nested": {"kept": "too"}, "count": 3})
    assert [it["call"] for it in lab.notes()] == ["before", "bad", "after", "bad"]


def test_the_culprit_is_found_when_the_server_names_no_field_of_its(lab):
    rule = {"rule": "!has(self.b)", "message": "no b here"}
    lab.install(
        "Ruled",
        status=fields(a="integer", b="integer", c="integer") | {"x-kubernetes-validations": [rule]},
    )

    def handlers():
        for name in "abc":
            on.create("ruleds", id=name, param=name, status_prefix=False)(lambda param: {param: 1})

    lab.run(handlers)
    widget = lab.create(kind="Ruled")
    lab.cluster.wait_for(widget, status={"a": 1, "c": 1})
    lab.wait_state(widget, lambda state: list(state["handlers"]) == ["b"])
    assert "no b here" in lab.operator.log


def test_a_result_too_large_for_the_server_fails_its_handler_only(lab):
    def handlers():
        @on.create(*WIDGETS)
        def huge():
            note("huge")
            return "x" * 2_000_000

        @on.create(*WIDGETS)
        def small():
            return 1

    lab.run(handlers)
    widget = lab.create()
    lab.cluster.wait_for(widget, status={"small": 1})
    lab.wait_state(widget, lambda state: list(state["handlers"]) == ["huge"])
    assert len(lab.notes()) == 1


def test_a_result_with_more_keys_than_a_json_patch_may_have_lands(lab):
    def handlers():
        @on.create(*WIDGETS, status_prefix=False)
        @on.update(*WIDGETS, status_prefix=False)
        def many(spec):
            return {f"k{i}": spec["n"] for i in range(10_001)}

    lab.run(handlers)
    widget = lab.create({"n": 1})
    lab.wait_idle()
    lab.edit(widget, n=2)
    lab.wait_idle()
    assert lab.cluster.get(widget)["status"] == {f"k{i}": 2 for i in range(10_001)}


def test_a_patched_phase_and_condition_land_directly_with_no_loop(lab, kind):
    def handlers():
        @on.create(kind)
        @on.update(kind)
        def handle(patch, reason):
            note(reason)
            patch.status["phase"] = "Running"
            patch.status["conditions"] = [{"type": "Ready", "status": "True"}]

    lab.run(handlers)
    widget = lab.create(kind=kind)
    lab.cluster.wait_for(
        widget, status={"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    )
    lab.wait_idle()
    assert lab.notes() == [{"call": "create"}]


@pytest.mark.parametrize("had_it", [True, False])
def test_results_land_after_the_subresource_comes_or_goes(lab, had_it):
    kind = unique_kind()
    lab.cluster.apply(crd(kind, subresource=had_it, status=OPEN))

    def handlers():
        @on.startup()
        def configure(settings):
            settings.scanning.disabled = True

        @on.create(kind)
        def created():
            return 1

    lab.run(handlers)
    lab.cluster.apply(crd(kind, subresource=not had_it, status=OPEN))
    lab.cluster.wait_for(lab.create(kind=kind), status={"created": 1})


def test_a_patch_that_admission_forbids_fails_its_handler_only(lab):
    lab.install("Guarded")
    admission = "admissionregistration.k8s.io/v1"
    rule = {
        "apiGroups": ["test.example"],
        "apiVersions": ["*"],
        "operations": ["CREATE", "UPDATE"],
        "resources": ["guardeds"],
    }
    check = {"expression": "!has(object.spec.bad)", "reason": "Forbidden", "message": "no bad"}
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}
    lab.cluster.apply(manifest("ValidatingAdmissionPolicy", "guard", policy, admission))
    binding = {"policyName": "guard", "validationActions": ["Deny"]}
    lab.cluster.apply(manifest("ValidatingAdmissionPolicyBinding", "guard", binding, admission))

    def is_in_force():
        try:
            lab.cluster.delete(lab.create({"bad": 1}, name="probe", kind="Guarded"))
        except ForbiddenError:
            return True
        return False

    lab.cluster.wait_until(is_in_force)

    def handlers():
        on.create("guardeds", id="bad")(lambda patch: patch.spec.update(bad=1))
        on.update("guardeds", id="updated")(lambda: 1)

    lab.run(handlers)
    body = lab.wait_state(
        lab.create(kind="Guarded"), lambda it: "no bad" in it["handlers"]["bad"]["message"]
    )
    lab.cluster.wait_for(lab.edit(body, n=1), status={"updated": 1})
