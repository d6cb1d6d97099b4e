"""`KopfRunner`: runs a command line in a thread of the test's own process."""

import threading
from concurrent.futures import Future
from typing import Any, Final, Self

from click.testing import CliRunner, Result

from trimtab.cli.flags import Controls
from trimtab.cli.main import cli
from trimtab.errors import TrimtabError
from trimtab.handlers.registry import (
    OperatorRegistry,
    declarations_in,
    get_default_registry,
    set_default_registry,
)
from trimtab.settings import OperatorSettings

# A startup handler may be waiting for the test itself.
_AWAITS_START: Final = 10.0


def _of_result(name: str) -> Any:
    doc = f"The `{name}` of click's result. Reading it waits for the command's end."
    return property(lambda runner: getattr(runner.future.result(), name), doc=doc)


class KopfRunner:
    """Runs a command in a thread: `with KopfRunner(["run", "main.py"]) as runner`.

    Leaving the block stops it, and raises what it raised unless `reraise=False`, or TrimtabError if
    that takes over `timeout` seconds. `registry` and `settings` replace the defaults. Read
    `output`, `exit_code` and `exception` only afterwards: they wait for the command's end.
    """

    output, exit_code = _of_result("output"), _of_result("exit_code")
    stdout, stdout_bytes = _of_result("stdout"), _of_result("stdout_bytes")
    stderr, stderr_bytes = _of_result("stderr"), _of_result("stderr_bytes")
    exception, exc_info = _of_result("exception"), _of_result("exc_info")

    def __init__(
        self,
        *args: Any,
        reraise: bool = True,
        timeout: float | None = None,
        registry: OperatorRegistry | None = None,
        settings: OperatorSettings | None = None,
        **kwargs: Any,
    ) -> None:
        # Public, as they are on Kopf's.
        self.args, self.kwargs, self.reraise, self.timeout = args, kwargs, reraise, timeout
        self.registry, self.settings = registry, settings
        self.future: Future[Result] = Future()
        self._controls = Controls(settings)
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        self._controls.started.wait(_AWAITS_START)
        return self

    def __exit__(self, *_: object) -> None:
        self._controls.stop.set()
        self._thread.join(self.timeout)
        if self._thread.is_alive():
            raise TrimtabError(f"The operator has not stopped within {self.timeout} s.")
        if (error := self.future.result().exception) is not None and self.reraise:
            raise error

    def _run(self) -> None:
        before = get_default_registry()
        registry = self.registry or before
        handlers = declarations_in(registry).handlers
        known = list(handlers)
        set_default_registry(registry)
        try:
            self.future.set_result(
                CliRunner().invoke(cli, *self.args, obj=self._controls, **self.kwargs)
            )
        except BaseException as error:
            self.future.set_exception(error)
        finally:
            set_default_registry(before)
            # A file is loaded anew by each run, and would declare its handlers twice.
            handlers[:] = [
                it
                for it in handlers
                if it in known or not getattr(it.fn, "__module__", "").startswith("__trimtab_file_")
            ]
            self._controls.started.set()
