"""Runs an operator inside a program of the user's: `run`, `operator`, or their two halves."""

import asyncio
import contextlib
import re
import signal
import threading
from collections.abc import Collection, Iterator
from typing import Any, TypedDict, Unpack

from trimtab.app.config import Config
from trimtab.app.health import Endpoint
from trimtab.app.operator import Operator
from trimtab.client.api import check_options
from trimtab.compat.lifecycles import Lifecycle
from trimtab.election.shards import MAX_SHARDS
from trimtab.handlers.registry import OperatorRegistry, declarations_in
from trimtab.kube.namespaces import Namespaces
from trimtab.launch.profiles import Peer, Profile, make_config
from trimtab.settings import OperatorSettings

_POLL = 0.05


class Options(TypedDict, total=False):
    clusterwide: bool
    namespaces: Collection[str | re.Pattern[str]]
    namespace: str | re.Pattern[str] | None
    registry: OperatorRegistry | None
    settings: OperatorSettings | None
    memo: object
    lifecycle: Lifecycle | None
    liveness_endpoint: str | None
    # Each an Event or a Future, of asyncio or of threads.
    stop_flag: Any
    ready_flag: Any
    standalone: bool | None
    priority: int | None
    peering_name: str | None
    identity: str | None
    name: str | None
    profile: Profile | None
    formerly: Collection[str]
    # 1 elects a leader.
    shards: int | None


async def spawn_tasks(**options: Unpack[Options]) -> list[asyncio.Task[None]]:
    """Start the operator. Give the tasks, with any of your own, to `run_tasks`."""
    return [asyncio.create_task(operate(_config(options), options.get("stop_flag")))]


async def run_tasks(
    root_tasks: Collection[asyncio.Task[Any]], *, ignored: Collection[Any] = ()
) -> None:
    """Wait until one ends, and then end the others, except those `ignored`."""
    try:
        await asyncio.wait(root_tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        if others := [task for task in root_tasks if task not in ignored and task.cancel()]:
            await asyncio.wait(others)
    for task in root_tasks:
        if task.done() and not task.cancelled():
            task.result()


async def operator(**options: Unpack[Options]) -> None:
    """Run until `stop_flag` is set, it is cancelled or, in the main thread, a signal comes.

    `namespaces=`, `clusterwide=`, `liveness_endpoint=`, `name=`, `formerly=`, `profile=` and
    `shards=` are the flags of `trimtab run`; `standalone=`, `peering_name=`, `priority=` and
    `identity=` are for peering. `registry=`, `settings=`, `memo=` and `lifecycle=` replace the
    defaults. `stop_flag=` and `ready_flag=`, which is set after the startup handlers, are each an
    Event or a Future. To log as the command does, call `configure` first.
    """
    await run_tasks(await spawn_tasks(**options))


def run(*, loop: asyncio.AbstractEventLoop | None = None, **options: Unpack[Options]) -> None:
    """Run `operator`, with its options, until it ends. It blocks, on `loop` or on a new one."""
    with contextlib.suppress(asyncio.CancelledError):
        (loop.run_until_complete if loop else asyncio.run)(operator(**options))


async def operate(config: Config, stop_flag: Any) -> None:
    running = Operator(config)

    async def watch_flag() -> None:
        # Flags of threads have no callbacks, and a thread that waits for one can't be called off.
        while not (stop_flag.is_set() if hasattr(stop_flag, "is_set") else stop_flag.done()):
            await asyncio.sleep(_POLL)
        running.stop()

    with contextlib.ExitStack() as stack:
        stack.enter_context(_stopping_on_signals(running))
        if stop_flag is not None:
            stack.callback(asyncio.create_task(watch_flag()).cancel)
        await running.run()


@contextlib.contextmanager
def _stopping_on_signals(running: Operator) -> Iterator[None]:
    loop = asyncio.get_running_loop()
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()
    before = [
        signal.signal(it, lambda *_: loop.call_soon_threadsafe(running.stop)) for it in numbers
    ]
    try:
        yield
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler or signal.SIG_DFL)


def _raise_flag(flag: Any) -> None:
    if hasattr(flag, "set"):
        flag.set()
    else:
        flag.set_result(None)


def _config(options: Options) -> Config:
    private = ("indexers", "memories", "insights", "vault")
    if any(options.get(it) is not None for it in private):
        raise TypeError(f"Trimtab has none of {', '.join(private)}. For credentials, use on.login.")
    check_options({key: it for key, it in options.items() if key not in private}, Options)
    one, flag = options.get("namespace"), options.get("ready_flag")
    namespaces = (*options.get("namespaces", ()), *([one] if one else ()))
    if options.get("clusterwide") and namespaces:
        raise TypeError("Give either clusterwide=True or namespaces=, not both.")
    for it in (flag, options.get("stop_flag")):
        if it is not None and not (hasattr(it, "is_set") or hasattr(it, "set_result")):
            raise TypeError(f"A flag is an Event or a Future, not a {type(it).__name__}.")
    health, shards = options.get("liveness_endpoint"), options.get("shards")
    if shards is not None and shards not in range(1, MAX_SHARDS + 1):
        raise ValueError(f"shards= takes 1 to {MAX_SHARDS}, not {shards!r}.")
    config = make_config(
        declarations_in(options.get("registry")),
        options.get("profile"),
        name=options.get("name"),
        formerly=tuple(options.get("formerly", ())),
        peer=Peer(
            options.get("standalone"),
            options.get("peering_name"),
            options.get("priority"),
            options.get("identity"),
        ),
        settings=options.get("settings"),
        namespaces=Namespaces(namespaces),
        shards=shards or 0,
        memo=options.get("memo"),
        health=Endpoint.parse(health) if health else None,
        after_startup=None if flag is None else lambda: _raise_flag(flag),
    )
    if lifecycle := options.get("lifecycle"):
        config.settings.execution.lifecycle = lifecycle
    return config
