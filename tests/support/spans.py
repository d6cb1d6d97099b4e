"""Finds objects that were at work in two processes at once, from their handlers' notes."""

import contextlib
import itertools
import math
import os
import time
from collections import defaultdict

_numbers = itertools.count()


@contextlib.contextmanager
def working(what, name, **values):
    """For operators under test. The machine has one monotonic clock."""
    from probe import note

    mark = {"what": what, "name": name, "pid": os.getpid(), "number": next(_numbers), **values}
    note("begin", at=time.monotonic(), **mark)
    try:
        yield
    finally:
        note("end", at=time.monotonic(), **mark)


def overlaps(notes, deaths=None, pauses=()):
    """`deaths` maps a pid to its end. Work that a pause `(pid, from, to)` caught is left out."""
    ends = {(it["pid"], it["number"]): it["at"] for it in notes if it["call"] == "end"}
    spans = defaultdict(list)
    for it in (it for it in notes if it["call"] == "begin"):
        pid, start = it["pid"], it["at"]
        end = ends.get((pid, it["number"]), (deaths or {}).get(pid, math.inf))
        caught = [
            since for own, since, until in pauses if own == pid and since < end and start < until
        ]
        spans[it["name"]].append((start, min([end, *caught]), pid, it["what"]))
    found = []
    for name, own in spans.items():
        running = []
        for span in sorted(it for it in own if it[0] < it[1]):
            running = [it for it in running if it[1] > span[0]]
            found += [(name, it, span) for it in running if it[2] != span[2]]
            running.append(span)
    return found
