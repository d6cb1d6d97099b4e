"""Where results land in `status`, and what happens when they can't."""

from pathlib import Path

import pytest
from support.lab import OPEN, crd, fields, manifest, unique_kind

from trimtab import ForbiddenError

EXAMPLE = Path(__file__).parents[2] / "examples" / "results-in-status"
STRICT = fields(
    result="string", count={"type": "integer", "minimum": 0}, nested=fields(kept="string")
)


@pytest.fixture(params=["with the subresource", "without it"])
def kinds(request, lab):
    """An open kind and a strict one."""
    has = request.param == "with the subresource"
    names = ("Widget", "Strict") if has else ("Flat", "Flatstrict")
    lab.install(names[0], subresource=has)
    lab.install(names[1], subresource=has, status=STRICT)
    return names


def test_the_main_job_with_kubectl(cluster, run_operator):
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


def test_by_default_a_result_lands_under_the_handlers_id(lab, kinds):
    lab.run(f"""
        @on.create({kinds[0]!r})
        def created(): return {{"result": "Created"}}
        @on.update({kinds[0]!r})
        async def updated(): return {{"result": "Updated"}}
    """)
    widget = lab.create({"n": 1}, kind=kinds[0])
    lab.cluster.wait_for(widget, status={"created": {"result": "Created"}})
    lab.edit(widget, n=2)
    lab.cluster.wait_for(
        widget, status={"created": {"result": "Created"}, "updated": {"result": "Updated"}}
    )


def test_every_kind_of_handler_takes_a_prefix(lab, kinds):
    lab.run(f"""
        K = {kinds[0]!r}
        @on.create(K, status_prefix="db.primary")
        def parent():
            @trimtab.subhandler()
            def plain(): return 1
            @trimtab.subhandler(status_prefix=False)
            def flat(): return {{"sub": 2}}
            return {{"result": "Created"}}
        @on.field(K, field="spec.n")
        def watched(new): return new
        @on.create(K, status_prefix='a["x.y/z"]')
        def scalar(): return [1, None]
        @on.timer(K, interval=60, status_prefix=False)
        def tick(): return {{"ticked": True}}
        @on.daemon(K, status_prefix="db")
        async def daemon(): return {{"daemon": "done"}}
        @on.event(K, status_prefix=False)
        def raw(): return {{"event": "seen"}}
    """)
    widget = lab.create({"n": 7}, kind=kinds[0])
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
    lab.rest(widget)


def test_results_merge_in_order_and_later_handlers_see_earlier_ones(lab, kinds):
    lab.run(f"""
        K = {kinds[0]!r}
        @on.create(K, status_prefix=False)
        def first(): return {{"a": 1, "gone": 1, "deep": {{"x": 1, "y": 1}}, "list": [1, 2], "was": 5}}
        @on.create(K, status_prefix=False)
        def silent(): return None
        @on.create(K, status_prefix=False)
        def second(status): return {{"a": status["a"] + 1, "gone": None, "deep": {{"y": 2}}, "list": [3], "was": {{"now": 1}}}}
        @on.update(K, status_prefix=False)
        def third(): return {{"deep": {{"x": None}}}}
    """)
    widget = lab.create(kind=kinds[0])
    rest = {"a": 2, "list": [3], "was": {"now": 1}}
    lab.cluster.wait_for(widget, status=rest | {"deep": {"x": 1, "y": 2}})
    lab.edit(widget, n=1)
    lab.cluster.wait_for(widget, status=rest | {"deep": {"y": 2}})


def test_returning_none_or_nothing_to_merge_writes_no_status(lab, kinds):
    lab.run(f"""
        @on.create({kinds[0]!r})
        def created(): return None
        @on.create({kinds[0]!r}, status_prefix=False)
        def empty(): return {{"absent": None}}
    """)
    assert "status" not in lab.wait_state(lab.create(kind=kinds[0]))
    assert len(lab.relay.writes("w")) == 1


def test_a_result_may_be_a_view_a_dataclass_or_a_model(lab):
    lab.run("""
        import dataclasses, datetime, enum, pydantic
        class Phase(enum.Enum):
            UP = "Up"
        @dataclasses.dataclass
        class Data:
            phase: Phase
            ports: tuple
        class Model(pydantic.BaseModel):
            read_only: bool = pydantic.Field(True, alias="readOnly")
            day: datetime.date = datetime.date(2030, 1, 2)
        @on.create(*WIDGETS)
        def view(spec): return spec
        @on.create(*WIDGETS)
        def data(): return Data(Phase.UP, (1, 2))
        @on.create(*WIDGETS, status_prefix=False)
        def model(): return Model()
    """)
    expected = {
        "view": {"n": "🙂"},
        "data": {"phase": "Up", "ports": [1, 2]},
        "readOnly": True,
        "day": "2030-01-02",
    }
    lab.cluster.wait_for(lab.create({"n": "🙂"}), status=expected)


def test_a_result_that_cannot_be_stored_fails_that_handler_once(lab):
    lab.run("""
        @on.create(*WIDGETS, status_prefix=False)
        def text(): note("text"); return "Created"
        @on.create(*WIDGETS)
        def odd(): note("odd"); return {"items": [object()]}
        @on.create(*WIDGETS)
        def nan(): note("nan"); return float("nan")
        @on.create(*WIDGETS)
        def good(): return 1
    """)
    widget = lab.create()
    lab.cluster.wait_for(widget, status={"good": 1})
    lab.rest(widget)
    assert [it["call"] for it in lab.notes()] == ["text", "odd", "nan"]
    log = lab.operator.log
    assert (
        "Handler 'text' failed permanently: it returned a str, but with status_prefix=False" in log
    )
    assert "Handler 'odd' failed permanently: its result.items.0 is of type object" in log
    assert "Traceback" not in log


def test_a_field_that_the_schema_drops_is_named_with_its_handler(lab, kinds):
    lab.run(f"""
        @on.create({kinds[1]!r}, status_prefix=False)
        def partly(): note("partly"); return {{"result": "ok", "nested": {{"kept": "a", "lost": "b"}}}}
        @on.create({kinds[1]!r})
        def prefixed(): note("prefixed"); return {{"result": "ok"}}
    """)
    widget = lab.create(kind=kinds[1])
    lab.cluster.wait_for(widget, status={"result": "ok", "nested": {"kept": "a"}})
    lab.wait_log("Handler 'partly' wrote status.nested.lost, which the server dropped. Add it")
    lab.wait_log("Handler 'prefixed' wrote status.prefixed.result, which the server dropped.")
    lab.rest(widget)
    assert len(lab.notes()) == 2


def test_a_refused_result_fails_its_handler_and_spares_its_siblings(lab, kinds):
    lab.run(f"""
        K = {kinds[1]!r}
        @on.create(K, status_prefix=False)
        def before(): note("before"); return {{"result": "ok"}}
        @on.create(K, status_prefix=False)
        def bad(spec): note("bad"); return {{"count": spec["n"]}}
        @on.create(K, status_prefix=False)
        def after(): note("after"); return {{"nested": {{"kept": "too"}}}}
    """)
    widget = lab.create({"n": -1}, kind=kinds[1])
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
    lab.run("""
        for name in "abc":
            on.create("ruleds", id=name, param=name, status_prefix=False)(lambda param: {param: 1})
    """)
    widget = lab.create(kind="Ruled")
    lab.cluster.wait_for(widget, status={"a": 1, "c": 1})
    lab.wait_state(widget, lambda state: list(state["handlers"]) == ["b"])
    assert "no b here" in lab.operator.log


def test_a_refused_sub_result_fails_its_parent_and_an_edit_reruns_it(lab):
    lab.install("Strict", status=STRICT)
    lab.run("""
        @on.create("stricts")
        def parent(spec):
            trimtab.register(lambda: {"count": spec["n"]}, id="sub", status_prefix=False)
    """)
    widget = lab.create({"n": -1}, kind="Strict")
    lab.wait_state(widget, lambda it: it["handlers"]["parent"]["progress"] == "failed")
    lab.edit(widget, n=1)
    lab.cluster.wait_for(widget, status={"count": 1})
    lab.wait_state(widget)


def test_a_result_too_large_for_the_server_fails_its_handler_only(lab):
    lab.run("""
        @on.create(*WIDGETS)
        def huge(): note("huge"); return "x" * 2_000_000
        @on.create(*WIDGETS)
        def small(): return 1
    """)
    widget = lab.create()
    lab.cluster.wait_for(widget, status={"small": 1})
    lab.wait_state(widget, lambda state: list(state["handlers"]) == ["huge"])
    assert len(lab.notes()) == 1


def test_a_result_with_more_keys_than_a_json_patch_may_have_lands(lab):
    lab.run("""
        @on.create(*WIDGETS, status_prefix=False)
        @on.update(*WIDGETS, status_prefix=False)
        def many(spec): return {f"k{i}": spec["n"] for i in range(11_000)}
    """)
    widget = lab.create({"n": 1})
    lab.wait_state(widget)
    lab.edit(widget, n=2)
    lab.cluster.wait_for(widget, status={f"k{i}": 2 for i in range(11_000)})


def test_a_patched_phase_and_condition_land_directly_with_no_loop(lab, kinds):
    lab.run(f"""
        @on.create({kinds[0]!r})
        @on.update({kinds[0]!r})
        def handle(patch, reason):
            note(reason)
            patch.status["phase"] = "Running"
            patch.status["conditions"] = [{{"type": "Ready", "status": "True"}}]
    """)
    widget = lab.create(kind=kinds[0])
    lab.cluster.wait_for(
        widget, status={"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    )
    lab.rest(widget)
    assert lab.notes() == [{"call": "create"}]


@pytest.mark.parametrize("had_it", [True, False])
def test_results_land_after_the_subresource_comes_or_goes(lab, had_it):
    kind = unique_kind()
    lab.cluster.apply(crd(kind, subresource=had_it, status=OPEN))
    lab.run(f"""
        @on.startup()
        def configure(settings): settings.scanning.disabled = True
        @on.create({kind!r})
        def created(): return 1
    """)
    lab.cluster.apply(crd(kind, subresource=not had_it, status=OPEN))
    lab.cluster.wait_for(lab.create(kind=kind), status={"created": 1})


def test_a_patch_that_admission_forbids_fails_its_handler_only(lab):
    lab.install("Guarded")
    admission = "admissionregistration.k8s.io/v1"
    rule = {
        "apiGroups": ["test.example"],
        "apiVersions": ["*"],
        "operations": ["*"],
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
    lab.run("""
        on.create("guardeds", id="bad")(lambda patch: patch.spec.update(bad=1))
        on.update("guardeds", id="updated")(lambda: 1)
    """)
    body = lab.wait_state(
        lab.create(kind="Guarded"), lambda it: "no bad" in it["handlers"]["bad"]["message"]
    )
    lab.cluster.wait_for(lab.edit(body, n=1), status={"updated": 1})
