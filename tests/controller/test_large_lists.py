"""What is remembered of thousands of items."""

import asyncio
import random
import uuid

import pytest

import trimtab

# What the API server allows all annotations of one object.
ANNOTATION_LIMIT = 256 * 1024


def names(count, seed=0):
    dice = random.Random(seed)
    return [str(uuid.UUID(int=dice.getrandbits(128))) for _ in range(count)]


def keys(calls, wanted):
    return sorted(key for op, key, _ in calls if op == wanted)


def most_annotation_bytes(bench):
    written = [it.body["metadata"].get("annotations", {}) for it in bench.writes]
    return max(sum(len(key) + len(text) for key, text in it.items()) for it in written)


@pytest.fixture(autouse=True)
def _crowded_state(bench):
    """The standard status counts the items, and a second baseline has the list in it too."""
    bench.has_standard_status = True
    bench.on.update(id="whole", field="spec")(lambda: None)


# The first is nearly the most that fits at rest. The second fits only by its keys.
@pytest.mark.parametrize(("count", "is_noisy"), [(4000, False), (3000, True)])
def test_a_list_that_fits_at_rest_fits_in_the_middle_of_a_pass(bench, count, is_noisy):
    calls, (added, *first) = [], names(count + 1)

    @bench.on.item(field="spec.items")
    async def each(op, key, old):
        if len(calls) == count + 100 and bench.now < 100:
            await asyncio.Future()
        calls.append((op, key, old))

    def items(keys, n):
        noise = dict(zip(first, names(count, n), strict=True))
        return [{"name": it, "n": noise.get(it, "") if is_noisy else n} for it in keys]

    bench.create(items=items(first, 1))
    bench.advance(50)
    bench.edit(items=items(first, 2))
    bench.advance(50)
    gone = first[50 :: count // 5]
    kept = [it for it in first if it not in gone]
    with bench.crashed():
        bench.edit(items=items([added, *kept], 2))
    bench.run_out()
    later = calls[count + 100 :]
    assert (keys(later, "add"), keys(later, "remove")) == ([added], sorted(gone))
    assert set(keys(calls, "change")) >= set(kept)
    if not is_noisy:
        assert {old["n"] for op, _, old in later if op == "change"} == {1}
    assert bench.status["phase"] == "Complete"
    assert most_annotation_bytes(bench) <= ANNOTATION_LIMIT

    before = len(calls), len(bench.writes)
    bench.crash_and_restart()
    bench.run_out()
    assert (len(calls), len(bench.writes)) == before


def test_thousands_of_items_that_all_wait_to_retry_survive_a_restart(bench):
    calls, every = [], names(3000)

    @bench.on.item(field="spec.items")
    async def each(op, key):
        calls.append((op, key, None))
        if op == "add":
            raise trimtab.TemporaryError(f"{key} is not there yet", delay=600)

    bench.create(items=[{"name": it} for it in every])
    bench.advance(50)
    with bench.crashed():
        bench.edit(items=[{"name": it} for it in every[2:]])
    bench.advance(50)
    assert (keys(calls, "add"), keys(calls, "remove")) == (sorted(every), sorted(every[:2]))
    assert (bench.status["phase"], bench.status["observedGeneration"]) == ("Progressing", 2)
    assert most_annotation_bytes(bench) <= ANNOTATION_LIMIT
