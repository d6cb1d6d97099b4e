"""Operators inside other programs and tests, their variables, loggers and logins."""

import os
import subprocess
import sys

import pytest
from support.kopfs import BASELINE
from support.relay import refusal

HEAD = """
    import os, threading
    trimtab.alias_kopf()
    import kopf
    NAMESPACE = os.environ["NAMESPACE"]
    @kopf.on.create(*WIDGETS)
    def created(memo, **_): note("created", memo=dict(memo)); handled.set()
    @kopf.on.cleanup()
    def cleanup(**_): note("cleanup")
    handled, options = threading.Event(), {"namespaces": [NAMESPACE], "standalone": True, "memo": kopf.Memo(own=1)}
"""
PROGRAMS = {
    "thread": """
    ready, stop = threading.Event(), threading.Event()
    thread = threading.Thread(target=lambda: asyncio.run(kopf.operator(ready_flag=ready, stop_flag=stop, **options)))
    thread.start(); assert ready.wait(30) and handled.wait(30); stop.set(); thread.join()
    """,
    "signal": """
    threading.Thread(target=lambda: handled.wait(30) and os.kill(os.getpid(), 15)).start()
    kopf.run(**options)
    """,
    "tasks": """
    async def main():
        tasks = await kopf.spawn_tasks(**options)
        await kopf.run_tasks([*tasks, asyncio.create_task(asyncio.to_thread(handled.wait, 30))])
    asyncio.run(main())
    """,
    "cancelled": """
    async def main():
        ready = asyncio.Future()
        task = asyncio.create_task(kopf.operator(ready_flag=ready, **options))
        await ready; await asyncio.to_thread(handled.wait, 30)
        task.cancel(); await asyncio.wait([task])
        assert asyncio.all_tasks() == {asyncio.current_task()}, asyncio.all_tasks()
    asyncio.run(main())
    """,
}


def run_python(lab, *arguments, **env):
    env |= lab.environment() | {"NAMESPACE": lab.cluster.namespace}
    done = subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | env,
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize("how", PROGRAMS)
def test_an_embedded_operator_starts_and_stops(lab, how):
    widget = lab.create()
    assert run_python(lab, lab.source(HEAD + PROGRAMS[how])) == ""
    assert lab.notes() == [{"call": "created", "memo": {"own": 1}}, {"call": "cleanup"}]
    assert BASELINE in lab.cluster.get(widget)["metadata"]["annotations"]


def test_kopf_runner_runs_a_file_twice_and_keeps_output_and_errors(lab):
    operator = lab.source("""
        import kopf
        @kopf.on.resume(*WIDGETS)
        @kopf.on.create(*WIDGETS)
        def seen(reason, logger, **_): logger.info("Hello from %s.", reason); note(reason)
    """)
    broken = lab.source("raise KeyError('at import')")
    lab.create()
    program = f"""
        import os, probe
        trimtab.alias_kopf()
        from kopf.testing import KopfRunner
        for count, reason in enumerate(("create", "resume"), 1):
            with KopfRunner(["run", "--standalone", "-n", os.environ["NAMESPACE"], "{operator}"]) as runner:
                while not (probe.FOLDER / "notes").exists() or reason not in (probe.FOLDER / "notes").read_text():
                    time.sleep(0.02)
            assert (runner.exit_code, runner.exception) == (0, None)
            assert runner.output.count("Hello from") == 1 and f"from {{reason}}" in runner.output, runner.output
        with KopfRunner(["run", "{broken}"], reraise=False) as runner: pass
        assert runner.exit_code == 1 and "at import" in str(runner.exception)
    """
    run_python(lab, lab.source(program))
    assert [it["call"] for it in lab.notes()] == ["create", "resume"]


def test_kopfs_variables_and_logger_names(lab):
    source = lab.source("""
        import kopf, logging
        logging.getLogger("kopf.objects").addFilter(lambda record: "hidden" not in record.getMessage())
        @kopf.on.create(*WIDGETS)
        def created(logger, **_): logger.debug("hidden"); logger.debug("shown")
    """)
    env = lab.environment() | {"KOPF_RUN_VERBOSE": "true", "KOPF_RUN_LOG_FORMAT": "json"}
    lab.operator = lab.cluster.run_operator(source, env=env)
    lab.create()
    lab.wait_log('"shown"')
    assert "hidden" not in lab.operator.log


def test_login_handlers_run_again_on_a_401_and_on_expiry(lab):
    lab.run(f"""
        import datetime, kopf
        @kopf.on.login()
        def login(**_):
            note("login")
            end = datetime.datetime.now(datetime.UTC) + datetime.timedelta(seconds=1) if is_open("brief") else None
            return kopf.ConnectionInfo(server="{lab.relay.url}", token="{lab.cluster.control_plane.token}", expiration=end)
        kopf.on.create(*WIDGETS, id="c")(lambda **_: 1)
        kopf.timer(*WIDGETS, id="t", interval=0.2)(lambda **_: time.time())
    """)
    assert len(lab.notes("login")) == 1
    refusals = iter([refusal(401, "Unauthorized")])
    lab.open("brief")
    lab.relay.rule = lambda seen: next(refusals, None) if seen.method == "PATCH" else None
    lab.cluster.wait_for(lab.create(), lambda it: it["status"]["c"])
    lab.wait_notes("login", 3)
    assert lab.cluster.control_plane.token not in lab.operator.log


def test_a_login_handler_may_bring_its_own_session(lab):
    headers = {"Authorization": f"Bearer {lab.cluster.control_plane.token}"}
    lab.run(f"""
        import aiohttp, kopf
        async def count(*_): note("request")
        @kopf.on.login()
        async def login(**_):
            trace = aiohttp.TraceConfig(); trace.on_request_start.append(count)
            session = aiohttp.ClientSession(headers={headers}, trace_configs=[trace])
            return kopf.AiohttpSession(server="{lab.relay.url}", aiohttp_session=session)
        kopf.on.create(*WIDGETS, id="c")(lambda **_: 1)
    """)
    lab.cluster.wait_for(lab.create(), lambda it: it["status"]["c"])
    assert lab.operator.stop() == 0
    assert len(lab.notes("request")) >= len(lab.relay.requests) > 3
    assert "Unclosed" not in lab.operator.log
