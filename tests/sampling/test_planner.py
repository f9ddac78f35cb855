from collections import Counter, defaultdict
from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import study_of
from woc_ray.sampling.compiler import compile_crowds
from woc_ray.sampling.planner import Planner, block_sizes, index_ranges
from woc_ray.store.tally import Tally


def test_a_billion_samples_are_planned_lazily_and_evenly():
    crowds = [crowd for crowd, _ in compile_crowds(study_of(["a", "b", "c"], n=10**9), 1, {})]
    planned = Counter()
    plan = Planner(None, crowds, defaultdict(Tally), {}, block_sizes(crowds, 600, max_block=128, max_choices=1))
    for block in islice(iter(plan.next_block, None), 300):
        planned[block.crowd.id] += block.size
        assert max(planned.values()) - min(planned[crowd.id] for crowd in crowds) <= 100


@given(st.sets(st.integers(-1, 300)), st.integers(1, 128))
def test_ranges_cover_the_indexes_once_and_keep_greedy_apart(indexes, largest):
    found = list(index_ranges(sorted(indexes), largest))
    assert [index for run in found for index in run] == sorted(indexes)
    assert all(len(run) <= (1 if -1 in run else largest) for run in found)


@pytest.mark.parametrize(
    ("count", "max_choices", "first_blocks"),
    [
        (900, 128, [(0, range(-1, 0)), (0, range(5)), (1, range(-1, 0))]),
        (900, 1, [(0, range(-1, 0)), (0, range(1)), (1, range(-1, 0))]),
        (1100, 1, [(0, range(-1, 0)), (0, range(5)), (1, range(-1, 0))]),
    ],
)
def test_a_small_crowd_is_one_block_if_it_fits_a_request_or_has_very_many_others(count, max_choices, first_blocks):
    crowds = [crowd for crowd, _ in compile_crowds(study_of(list(map(str, range(count))), n=5), 1, {})]
    plan = Planner(None, crowds, defaultdict(Tally), {}, block_sizes(crowds, 600, 128, max_choices))
    blocks = list(iter(plan.next_block, None))
    assert [(crowds.index(block.crowd), block.indexes) for block in blocks[:3]] == first_blocks
    assert sum(block.size for block in blocks) == 6 * count
