"""What a handler may return, and how it is merged into `status`."""

import dataclasses
import datetime
import enum

import pydantic


def test_results_merge_in_order_and_none_removes_a_field(bench):
    @bench.on.create(status_prefix=False)
    def first():
        return {"a": 1, "gone": 1, "deep": {"x": 1, "y": 1}, "list": [1, 2], "was": 5}

    @bench.on.create(status_prefix=False)
    def silent():
        return None

    @bench.on.create(status_prefix=False)
    def second(status):
        later = {"gone": None, "deep": {"y": 2}, "list": [3], "was": {"now": 1}}
        return {"a": status["a"] + 1} | later

    @bench.on.update(status_prefix=False)
    def third():
        return {"deep": {"x": None}}

    rest = {"a": 2, "list": [3], "was": {"now": 1}}
    bench.create()
    assert bench.status == rest | {"deep": {"x": 1, "y": 2}}
    bench.edit(n=1)
    assert bench.status == rest | {"deep": {"y": 2}}


def test_a_result_may_be_a_view_a_dataclass_or_a_model(bench):
    class Phase(enum.Enum):
        UP = "Up"

    @dataclasses.dataclass
    class Data:
        phase: Phase
        ports: tuple

    class Model(pydantic.BaseModel):
        read_only: bool = pydantic.Field(True, alias="readOnly")
        day: datetime.date = datetime.date(2030, 1, 2)

    bench.on.create(id="view")(lambda spec: spec)
    bench.on.create(id="data")(lambda: Data(Phase.UP, (1, 2)))
    bench.on.create(id="model", status_prefix=False)(lambda: Model())
    bench.create(n="🙂")
    assert bench.status == {
        "view": {"n": "🙂"},
        "data": {"phase": "Up", "ports": [1, 2]},
        "readOnly": True,
        "day": "2030-01-02",
    }
