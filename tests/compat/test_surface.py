"""Every public name, option, setting and flag of the installed Kopf is there under the alias."""

import json
import re
import subprocess
import sys
import textwrap

import pytest
from support.commands import trimtab

ALIAS = "import trimtab; trimtab.alias_kopf()\n"
EXEMPT = re.compile(
    # Arguments that take Kopf's private objects; those that `**_` takes; attributes of instances.
    r"\w+\((_command|cause|handlers|indexers|insights|memories|vault)\)|execute\(registry\)"
    r"|login_\w+\((logger|settings)\)|Patch\.fns|testing\.KopfRunner\.future"
)
DESCRIBE = """
    import dataclasses, enum, inspect, json, typing
    import kopf, kopf.cli, kopf.testing

    def arguments(function):
        for name, it in inspect.signature(function).parameters.items():
            if it.kind is not it.VAR_KEYWORD:
                yield "*" if it.kind in (it.VAR_POSITIONAL, it.POSITIONAL_ONLY) else name
            elif typing.get_origin(it.annotation) is typing.Unpack:
                yield from typing.get_args(it.annotation)[0].__annotations__

    def members(value):
        if inspect.isfunction(value):
            return [f"({it})" for it in arguments(value)]
        is_own = getattr(value, "__module__", "").startswith(("kopf", "trimtab"))
        if inspect.isclass(value) and is_own and not typing.is_typeddict(value):
            fields = getattr(value, "__dataclass_fields__", ())
            return [f".{it}" for it in (*dir(value), *fields) if it[0] != "_"]
        return []

    found = []
    modules = {
        "": (kopf, [it for it in dir(kopf) if not inspect.ismodule(getattr(kopf, it)) or it in kopf.__all__]),
        "testing.": (kopf.testing, ["KopfRunner"]),
        "on.": (kopf.on, [it for it in dir(kopf.on) if inspect.isfunction(getattr(kopf.on, it))]),
        "lifecycles.": (kopf.lifecycles, ["all_at_once", "one_by_one", "randomized", "shuffled", "asap"]),
    }
    for prefix, (module, names) in modules.items():
        for name in (it for it in names if it[0] != "_"):
            found += [prefix + name + it for it in ("", *members(getattr(module, name)))]
    settings = kopf.OperatorSettings()
    for section in dataclasses.fields(settings):
        found += [f"settings.{section.name}.{it}" for it in dir(getattr(settings, section.name)) if it[0] != "_"]
    for name, command in kopf.cli.main.commands.items():
        for option in command.params:
            found += [f"{name} {it}" for it in (*option.opts, *option.secondary_opts) if it[0] == "-"]
    print(json.dumps(found))
"""


def python(code, prelude=ALIAS):
    command = [sys.executable, "-c", prelude + textwrap.dedent(code)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    return done.stdout + done.stderr


def test_nothing_public_is_missing():
    theirs, ours = (set(json.loads(python(DESCRIBE, it))) for it in ("", ALIAS))
    assert len(theirs) > 500
    assert sorted(it for it in theirs - ours if not EXEMPT.fullmatch(it)) == []


def test_the_alias_wins_over_the_installed_kopf_and_answers_for_its_version():
    assert python("""
        import importlib.metadata, kopf
        print(kopf.TemporaryError is trimtab.TemporaryError, importlib.metadata.version("kopf")[:4])
    """).split() == ["True", "1.45"]


def test_the_private_modules_that_operators_import_are_served():
    output = python("""
        import kopf
        from kopf._cogs.structs.bodies import Body, RawBody, RawEvent, RawMeta
        from kopf._cogs.helpers.loaders import preload
        from kopf._core.actions.loggers import configure
        from kopf._cogs.structs.ephemera import Memo
        from kopf._core.actions.execution import cause_var
        from kopf._core.actions.invocation import context
        from kopf._core.engines.indexing import OperatorIndexers
        from kopf._core.engines.posting import event_queue_var
        from kopf._core.intents.causes import ChangingCause, Reason
        from kopf._core.intents.handlers import TimerHandler

        preload(paths=[], modules=["colorsys"])
        assert "colorsys" in __import__("sys").modules and not hasattr(kopf.testing, "other")
        assert kopf.Spec({"spec": {"a": 1}}) == {"a": 1}
        owner = Body({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "uid": "u"}})
        cause = ChangingCause(body=owner, reason=Reason.CREATE, memo=Memo(), indices=OperatorIndexers().indices)
        with context([(cause_var, cause)]):
            kopf.adopt(child := {})
        kopf.timer("pods", interval=7)(lambda **_: None)
        timers = kopf.get_default_registry()._spawning._handlers
        print(child["metadata"]["ownerReferences"][0]["uid"], [it.interval for it in timers if isinstance(it, TimerHandler)])
    """)
    assert output == "u [7.0]\n"


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("import kopf._cogs.clients.api", "trimtab.Client"),
        ("from kopf._cogs.structs import patches", "kopf.Patch"),
        ("from kopf._core.reactor.running import operator", "kopf.operator"),
        ("from kopf._core.intents.causes import detect_changing_cause", "that `kopf` itself"),
        ("import kopf; kopf.WebhookNgrokTunnel(port=1)", "--webhook-url"),
    ],
)
def test_what_is_not_served_names_its_replacement(tmp_path, code, advice):
    (tmp_path / "main.py").write_text(code)
    exit_code, output = trimtab("run", tmp_path / "main.py")
    assert exit_code == 1
    assert advice in output


def test_a_setting_without_meaning_warns_once():
    output = python("""
        import kopf
        for _ in range(2):
            settings = kopf.OperatorSettings()
            settings.queueing.idle_timeout = 1
            settings.watching.no_such_thing = 1
            settings.watching.server_timeout = "10"
        print(settings.watching.server_timeout)
    """)
    assert output.count("settings.queueing.idle_timeout has no meaning") == 1
    assert output.count("no settings.watching.no_such_thing") == 1
    assert output.startswith("10.0\n")
