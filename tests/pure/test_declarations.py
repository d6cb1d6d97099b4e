"""A mistake in a declaration fails at import, and names the handler and the fix."""

import functools
import sys

import pytest

from trimtab import on
from trimtab.handlers.registry import declarations_in


@pytest.fixture(autouse=True)
def declared(monkeypatch):
    monkeypatch.setattr(declarations_in(), "handlers", [])
    return declarations_in().handlers


def handler(spec):
    pass


async def coroutine():
    pass


@pytest.mark.parametrize(
    ("decorator", "message"),
    [
        (on.create(), "name the resource exactly once"),
        (on.create("a", "b", "c", "d"), "at most a group, a version and a name"),
        (on.create("pods", status_prefx=False), "did you mean status_prefix="),
        (on.create("pods", status_prefix=""), "status_prefix= is True, False or a path"),
        (on.create("pods", status_prefix=None), "status_prefix= is True, False or a path"),
        (on.create("pods", status_prefix="a[0]"), "can't reach into a list"),
        (on.create("pods", old=1), "no option old="),
        (on.create("pods", labels={"a": None}), "PRESENT, ABSENT or a function"),
        (on.create("pods", when=coroutine), "not an `async def`"),
        (on.create("pods", when=lambda sepc: 1), "in when=, there is no argument 'sepc'"),
        (on.create("pods", retries=0), "1 or more"),
        (on.create("pods", backoff="5"), "number of seconds"),
        (on.update("pods", new=1), "new= needs field="),
        (on.update("pods", field="a", value=1, old=2), "either value=, or old="),
        (on.update("pods", field="a", new=lambda: 1), "take the value as its first argument"),
        (on.update("pods", lists="each"), "'items' or 'whole'"),
        (on.update("pods", lists="whole", key="id"), "drop one"),
        (on.update("pods", lists="whole", field="a[]"), "drop one"),
        (on.field("pods"), "needs field="),
        (on.field("pods", field="spec.types[.n"), r"spec\.types\[\.n\n {15}\^"),
        (on.item("pods", field="a[].b"), "must name one list"),
        (on.item("pods", field="a", key=5), "key= is a field's name"),
        (on.timer("pods", sharp=True), "sharp= needs interval="),
        (on.timer("pods", interval=0), "positive number"),
        (on.event("pods", retries=1), "no option retries="),
        (on.startup(), "there is no argument 'spec'"),
    ],
)
def test_bad_options(decorator, message, declared):
    with pytest.raises(TypeError, match=f"(?s)Handler 'handler' .*{message}"):
        decorator(handler)
    assert declared == []


@pytest.mark.parametrize("decorator", [on.create, on.startup])
@pytest.mark.parametrize("function", [handler, coroutine, lambda **_: None])
def test_forgetting_the_parentheses(decorator, function):
    with pytest.raises(TypeError, match="call the decorator"):
        decorator(function)


def test_annotations_are_never_evaluated(declared):
    namespace = {}
    future = "" if sys.version_info >= (3, 14) else "from __future__ import annotations\n"
    exec(f"{future}def typed(spec: OnlyForTypeCheckers): ...", namespace)
    on.create("pods")(namespace["typed"])
    assert declared[0].callee.arguments == ("spec",)


def test_a_generator_is_refused():
    with pytest.raises(TypeError, match="would never run"):
        on.create("pods")(lambda: (yield))


def test_wrappers_and_partials_get_what_they_and_what_they_wrap_take(declared):
    async def inner(name, client, injected, limit=3):
        pass

    @functools.wraps(inner)
    def wrapper(*args, logger, **kwargs):
        pass

    assert on.create("pods")(wrapper) is wrapper
    on.create("pods")(functools.partial(inner, injected=1))
    assert [it.callee.arguments for it in declared] == [
        ("client", "logger", "name"),
        ("client", "name"),
    ]
    assert all(it.callee.is_async and it.id.endswith("<locals>.inner") for it in declared)
