"""Tells whether one public surface, as `surface.py` prints it, has only grown from another."""

import ast
from typing import NamedTuple


class Parameter(NamedTuple):
    # Its place, if it can be passed by position.
    position: int | None
    is_keyword: bool
    # As source code. None if it is required, and `...` if the default has no literal.
    default: str | None


class Signature(NamedTuple):
    is_async: bool
    # By name. `*args` and `**kwargs` are under "*" and "**", since callers never see their names.
    parameters: dict[str, Parameter]


def breaks(released, current):
    """A line for each thing that a program written against `released` would trip over."""
    found = []
    for key, was in released.items():
        if key not in current:
            found.append(f"{key}: is gone")
        elif key.endswith("()"):
            found += [f"{key}: {it}" for it in signature_breaks(parse(was), parse(current[key]))]
        elif current[key] != was:
            found.append(f"{key}: was {was}, and is {current[key]}")
    return found


def parse(text):
    arguments = ast.parse(f"def f{text.removeprefix('async ')}: ...").body[0].args
    positional = [*arguments.posonlyargs, *arguments.args]
    padding = [None] * (len(positional) - len(arguments.defaults))
    defaults = [*padding, *arguments.defaults, *arguments.kw_defaults]
    parameters = {
        it.arg: Parameter(
            position=positional.index(it) if it in positional else None,
            is_keyword=it not in arguments.posonlyargs,
            default=default and ast.unparse(default),
        )
        for it, default in zip([*positional, *arguments.kwonlyargs], defaults, strict=True)
    }
    if arguments.vararg:
        parameters["*"] = Parameter(len(positional), is_keyword=False, default="...")
    if arguments.kwarg:
        parameters["**"] = Parameter(None, is_keyword=True, default="...")
    return Signature(text.startswith("async "), parameters)


def signature_breaks(old, new):
    if old.is_async != new.is_async:
        yield "is async now" if new.is_async else "is no longer async"
    unmatched = dict(new.parameters)
    by_position = {it.position: name for name, it in new.parameters.items() if name != "*"}
    for name, was in old.parameters.items():
        # One that can only be passed by position may be renamed.
        successor = name if was.is_keyword or name == "*" else by_position.get(was.position)
        now = unmatched.pop(successor, None)
        if now is None:
            yield f"{name} is gone"
        elif was.position is not None and now.position != was.position:
            yield f"{name} is no longer at position {was.position}"
        elif was.is_keyword and not now.is_keyword:
            yield f"{name} can no longer be passed by name"
        elif was.default is not None and now.default is None:
            yield f"{name} is required now"
        elif was.default not in (None, "...", now.default):
            yield f"the default of {name} was {was.default}, and is {now.default}"
    for name, now in unmatched.items():
        if now.default is None:
            yield f"{name} is new, and required"
