import tracemalloc

from hypothesis import given
from hypothesis import strategies as st

from woc_ray.store.tally import Outcome, Tally


def answer(value):
    return Outcome(float(value), None, "ok", "stop", "reply")


@given(st.lists(st.tuples(st.integers(0, 14), st.booleans()), max_size=40))
def test_any_order_of_arrival_counts_the_contiguous_prefix(events):
    tally = Tally()
    for index, arrives in events:
        tally.add(index, answer(index)) if arrives else tally.give_up(index)
    arrived, settled = {index for index, arrives in events if arrives}, {index for index, _ in events}
    first_gap = min(set(range(16)) - settled)
    assert tally.values == {float(index): 1 for index in arrived if index < first_gap}
    assert tally.given_up == settled - arrived
    for n in (5, 15, 20):
        assert list(tally.missing(n)) == [-1, *sorted(set(range(n)) - arrived)]
        assert tally.n_missing(n) == len(list(tally.missing(n)))


def test_memory_does_not_grow_with_n():
    tally = Tally()
    tracemalloc.start()
    for index in range(100_000):
        tally.add(index ^ 7, answer(index % 50))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert tally.n == 100_000
    assert peak < 50_000
