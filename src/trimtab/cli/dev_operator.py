"""The operator's process under `trimtab dev`: `dev_operator.py PIPE VERBOSE PROGRAM-AS-JSON`."""

import asyncio
import logging
import os
import sys
from pathlib import Path

from trimtab.app import logs
from trimtab.app.serving import Serving
from trimtab.cli.dev_protocol import Condition, Loaded, Message, Row, Served
from trimtab.cli.loading import Program
from trimtab.cli.running import run_until_signalled
from trimtab.core.errors import TrimtabError
from trimtab.core.state import Progress
from trimtab.core.text import shorten
from trimtab.core.values import decode, encode
from trimtab.engine.logs import diffs_logger
from trimtab.engine.services import Report
from trimtab.engine.tracked import Tracked


class Reporter:
    def __init__(self, pipe: int) -> None:
        os.set_inheritable(pipe, False)
        self._pipe = os.fdopen(pipe, "wb")
        self._served: Served | None = None
        # The Kopf profile stores no failures, so they are kept here until the next edit.
        self._failures: dict[str, tuple[object, list[str]]] = {}

    def send(self, message: Message) -> None:
        self._pipe.write(encode(message) + b"\n")
        self._pipe.flush()

    def follow(self, serving: Serving) -> None:
        served = Served(
            [(it.group, it.kind) for it in serving.kinds], list(serving.problems().values())
        )
        if served != self._served:
            self._served = served
            self.send(served)
        asyncio.get_running_loop().call_later(0.2, self.follow, serving)

    def observe(self, tracked: Tracked, report: Report) -> None:
        header = tracked.header
        try:
            body = tracked.body()
        except TrimtabError:
            body = {"metadata": {}}
        edition = body["metadata"].get("generation") or encode(
            tracked.kind.roster.scope.essence(body)
        )
        if report.failures and not tracked.kind.services.settings.execution.rerun_failed:
            self._failures[header.uid] = (edition, report.failures)
        failed_at, failures = self._failures.get(header.uid, (None, []))
        condition, detail = _condition(report, failures if failed_at == edition else [])
        status = encode(body["status"]).decode() if "status" in body else ""
        self.send(
            Row(
                header.uid,
                header.resource_version,
                tracked.kind.resource.kind,
                header.namespace or "",
                header.name,
                "gone" if tracked.gone else condition,
                detail,
                shorten(status, 400),
            )
        )


def _condition(report: Report, failures: list[str]) -> tuple[Condition, str]:
    records = report.state.records if report.state else {}

    def those(progress: Progress) -> list[str]:
        return [f"{key}: {it.message}" for key, it in records.items() if it.progress is progress]

    if waits := [report.problem] if report.problem else those(Progress.RETRYING):
        return "retrying", waits[0]
    if report.has_more_work or those(Progress.WAITING):
        return "working", ""
    failures = failures or those(Progress.FAILED)
    return ("failed", failures[0]) if failures else ("handled", "")


def _own_files() -> list[str]:
    libraries = (sys.prefix, sys.base_prefix, str(Path(__file__).parents[1]))
    files = (
        getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())
    )
    return [file for file in files if file and not file.startswith(libraries)]


def main() -> None:
    reporter, given = Reporter(int(sys.argv[1])), decode(sys.argv[3])
    program = Program(tuple(map(Path, given.pop("files"))), tuple(given.pop("modules")), **given)
    logs.configure(
        logs.LogOptions(logging.DEBUG if sys.argv[2] == "True" else logging.INFO, format="short")
    )
    diffs_logger.setLevel(logging.DEBUG)
    try:
        config = program.load(observer=reporter.observe, on_started=reporter.follow)
    except TrimtabError as error:
        reporter.send(Loaded(str(error)))
        return
    # The table shows every object of a served kind, whether or not a handler wants it.
    config.settings.watching.filter_on_server = False
    reporter.send(Loaded(files=_own_files()))
    if sys.stdin.readline():
        try:
            run_until_signalled(config)
        except TrimtabError as error:
            logging.getLogger("trimtab.app").error("%s", error)
            sys.exit(1)


if __name__ == "__main__":
    main()
