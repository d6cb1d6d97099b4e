"""Times `trimtab.diff` beside deepdiff, dictdiffer and jsonpatch, and checks every answer.

An answer is correct if applying it with its own library gives the new list. It is minimal if
it has no more entries than an edit of whole items needs, where a move counts as one.
"""

import argparse
import copy
import functools
import gc
import multiprocessing
import statistics
import time

import deepdiff
import dictdiffer
import jsonpatch

import trimtab

SIZES = (10, 1_000, 10_000)


def deep(old, new, **options):
    found = deepdiff.DeepDiff(old, new, **options)
    return found, sum(map(len, found.values())), lambda: old + deepdiff.Delta(found)


def dictdiff(old, new):
    found = list(dictdiffer.diff(old, new))
    entries = sum(1 if op == "change" else len(items) for op, _, items in found)
    return found, entries, lambda: dictdiffer.patch(found, old)


def json_patch(old, new):
    found = jsonpatch.make_patch(old, new)
    return found, len(found.patch), lambda: found.apply(old)


def ours(old, new):
    found = trimtab.diff(old, new)
    return found, len(found), lambda: found.apply(old)


TOOLS = {
    "Trimtab": ours,
    "deepdiff": deep,
    "deepdiff, ignore_order": functools.partial(deep, ignore_order=True, report_repetition=True),
    "dictdiffer": dictdiff,
    "jsonpatch": json_patch,
}
# Each makes item i, edited or not.
SHAPES = {
    "named": lambda i, edited=False: {"name": f"item-{i}", "replicas": i + edited, "zone": "a"},
    "unkeyed": lambda i, edited=False: {"host": f"host-{i}", "port": i + edited, "zone": "a"},
    "scalars": lambda i, edited=False: f"item-{i}" + "!" * edited,
}
# Each gives the new list for n items, and how many entries are enough.
CASES = {
    "one edit": lambda item, n: ([item(i, i == n // 2) for i in range(n)], 1),
    "insertion at the front": lambda item, n: ([item(i) for i in range(-1, n)], 1),
    "reversal": lambda item, n: ([item(i) for i in reversed(range(n))], n - 1),
    "nothing in common": lambda item, n: ([item(n + i) for i in range(n)], 2 * n),
}


def lists(shape, case, size):
    return [SHAPES[shape](i) for i in range(size)], *CASES[case](SHAPES[shape], size)


def timed(tool, old, new):
    began = time.perf_counter()
    answer = TOOLS[tool](old, new)
    return time.perf_counter() - began, answer


def measure(tool, shape, case, size, results):
    old, new, enough = lists(shape, case, size)
    wanted, times, began = copy.deepcopy(new), [], time.perf_counter()
    gc.freeze()  # The libraries' own objects are not part of the work.
    while not times or time.perf_counter() - began < 0.5:
        seconds, (_, entries, apply) = timed(tool, old, new)
        times.append(seconds)
    verdict = "wrong" if apply() != wanted else "long" if entries > enough else "ok"
    results.send((min(times), verdict))


def growth(shape, case):
    """Trimtab's time at the largest size over that at the middle one, taken in turns."""
    small, large = (lists(shape, case, size)[:2] for size in SIZES[1:])
    gc.freeze()
    ratios = []
    for _ in range(25):
        one = statistics.mean(timed("Trimtab", *small)[0] for _ in range(10))
        ratios.append(timed("Trimtab", *large)[0] / one)
    return statistics.median(ratios)


def in_process(limit, *task):
    """A process each, so that a peer that takes minutes can be stopped."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.Process(target=measure, args=(*task, sender))
    process.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(limit) else (None, f"over {limit:g} s")
    except EOFError:
        return None, "error"
    finally:
        process.kill()
        process.join()


def cell(seconds, verdict):
    if seconds is None:
        return verdict
    text = f"{seconds * 1000:.3g}" if seconds < 1 else f"{seconds * 1000:.0f}"
    return text if verdict == "ok" else f"{text} ({verdict})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--limit", type=float, default=5, help="seconds for each measurement")
    limit = parser.parse_args().limit
    print(
        "Best time in milliseconds.\n\n"
        f"| items | case | size | {' | '.join(TOOLS)} | lead | growth |"
    )
    print("|---|---|" + "---:|" * (len(TOOLS) + 3))
    for shape in SHAPES:
        for case in CASES:
            for size in SIZES:
                results = [in_process(limit, tool, shape, case, size) for tool in TOOLS]
                rivals = [seconds for seconds, verdict in results[1:] if verdict == "ok"]
                lead = f"{min(rivals) / results[0][0]:.1f}" if rivals else "no rival"
                grown = f"{growth(shape, case):.1f}" if size == SIZES[2] else ""
                cells = " | ".join(cell(*result) for result in results)
                print(f"| {shape} | {case} | {size:,} | {cells} | {lead} | {grown} |", flush=True)


if __name__ == "__main__":
    main()
