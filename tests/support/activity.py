"""Runs inside an operator under test, to say what it is doing and how far its watches have got.

It only looks. This is all that the black-box tests know of the operator's insides, and it lets
them show that nothing more happens without resting for some fixed time.
"""

import asyncio
import gc
import json
import time
from pathlib import Path

import trimtab
from trimtab.cache.informer import Informer
from trimtab.scheduling.alarm import Alarm

# Deferred writes and the first retries of a write come sooner than this. The tests of what comes
# later are on the virtual clock.
HORIZON = 2.0
# One piece of work hands over to the next through a few turns of the event loop.
_TURNS = 4
_SOURCE = Path(trimtab.__file__).parent


def write_activity(file, held):
    """`held` are the tasks that wait for the test to open a gate, which is not work."""
    # The watches are read first, so that the work for all that they have brought shows below.
    watches = _watches()
    alarms = [] if _work(held) else [it for it in gc.get_objects() if type(it) is Alarm]
    _look(file, lambda: _work(held) + _due_soon(alarms), watches, _TURNS)


def _look(file, find_work, watches, turns):
    work = find_work()
    if turns and not work:
        asyncio.get_running_loop().call_soon(_look, file, find_work, watches, turns - 1)
        return
    draft = file.with_suffix(".draft")
    draft.write_text(json.dumps({"work": work, "watches": watches}))
    draft.rename(file)


def _work(held):
    return [it.get_coro().__qualname__ for it in asyncio.all_tasks() - held if _is_working(it)]


def _frames(task):
    """From the task's own coroutine down to the one that waits."""
    coroutine = task.get_coro()
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame
        coroutine = coroutine.cr_await


def _is_working(task):
    files = [it.f_code.co_filename for it in _frames(task)]

    def is_in(*places):
        return any(it.startswith(f"{_SOURCE}/{place}") for it in files for place in places)

    # A daemon is always running, so only its writes count.
    if is_in("controller/background/daemons.py"):
        return is_in("controller/writes/")
    return is_in("controller/", "scheduling/workers.py")


def _due_soon(alarms):
    delays = [it._due - time.monotonic() for it in alarms if it.is_set]
    return [f"an alarm in {it:.2f} s" for it in delays if it < HORIZON]


def _watches():
    owners = [it.get_coro().cr_frame.f_locals.get("self") for it in asyncio.all_tasks()]
    return [_progress(it) for it in owners if isinstance(it, Informer)]


def _progress(informer):
    watcher = informer._watcher
    collection = watcher.collection
    resource, namespace = collection.resource, collection.namespace
    where = {"namespace": namespace} if namespace else {"all_namespaces": resource.namespaced}
    return {
        "resource": (resource.group, resource.version, resource.plural),
        "selection": where | {"labels": collection.labels, "fields": collection.fields},
        "version": int(watcher.version or 0),
        "uids": list(informer.store.entries),
    }
