from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from trimtab.election.shards import Claim, plan, shard_of


def test_format_1_puts_these_objects_in_these_shards():
    assert [shard_of(it, "db", 128) for it in (None, "default", "prod")] == [3, 49, 64]


def test_objects_spread_evenly():
    sizes = Counter(shard_of("default", f"w{it}", 8) for it in range(8000)).values()
    assert (len(sizes), max(sizes) - min(sizes) < 150) == (8, True)


@given(
    st.lists(st.sampled_from("abcde-"), min_size=1, max_size=24),
    st.sets(st.sampled_from("abcde"), min_size=1),
    st.randoms(),
)
def test_from_any_start_replicas_even_out_with_the_fewest_moves(start, live, dice):
    count, given_up = len(start), 0
    holders = {shard: it for shard, it in enumerate(start) if it in live}
    loads = sorted((list(holders.values()).count(it) for it in live), reverse=True)
    fair = [count // len(live) + (rank < count % len(live)) for rank in range(len(live))]
    for _ in range(3):
        for own in dice.sample(sorted(live), len(live)):
            claims = [Claim(it, count, None) for it in live]
            claims += [Claim(it, count, shard) for shard, it in holders.items()]
            held = [shard for shard, it in holders.items() if it == own]
            todo = plan(Claim(own, count, None), claims, held)
            assert holders.keys().isdisjoint(todo.take)
            holders |= dict.fromkeys(todo.take, own)
            for shard in held[: todo.shed]:
                del holders[shard]
            given_up += todo.shed
    assert sorted((list(holders.values()).count(it) for it in live), reverse=True) == fair
    assert given_up == sum(max(0, load - it) for load, it in zip(loads, fair, strict=True))


def test_nothing_is_taken_while_a_shard_is_held_under_another_count_or_format():
    for count in (2, None):
        assert plan(Claim("a", 4, None), [rival := Claim("b", count, 1)], []).rival == rival
    assert len(plan(Claim("a", 4, None), [Claim("b", 2, None)], []).take) == 4
