"""`**kwargs` is filled for every function that could tell."""

import functools
import inspect

import pytest

from trimtab.handlers.declaring.callees import inspect_handler

OFFERED = frozenset({"name", "spec", "diff"})


def reads(name, **kwargs):
    return kwargs


def reads_beside_another(name, **_):
    return name, _


def passes_on(name, **kwargs):
    return reads(name, **kwargs)


def closes_over(name, **kwargs):
    return lambda: kwargs


async def asks_for_locals(name, **kwargs):
    return locals()


def evaluates(name, **kwargs):
    return eval("kwargs")


def looks_at_its_frame(name, **kwargs):
    return inspect.currentframe().f_locals


def ignores(name, *args, other=1, **kwargs):
    return name, "kwargs"


@pytest.mark.parametrize(
    "function",
    [
        *(reads, reads_beside_another, passes_on, closes_over, asks_for_locals, evaluates),
        *(looks_at_its_frame, functools.partial(reads), functools.wraps(ignores)(lambda **it: it)),
    ],
)
def test_a_function_that_may_use_them_gets_them_all(function):
    assert set(inspect_handler(function, OFFERED, frozenset()).arguments) == OFFERED


@pytest.mark.parametrize("function", [ignores, lambda name, **_: name])
def test_one_that_never_mentions_them_gets_what_it_names(function):
    assert inspect_handler(function, OFFERED, frozenset()).arguments == ("name",)
