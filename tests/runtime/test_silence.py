from types import SimpleNamespace

import pytest

from woc_ray.runtime.silence import Silence
from woc_ray.sampling.sampler import WorkerLost
from woc_ray.types import Block

START_TIMEOUT = 100
LIMIT = START_TIMEOUT + 5 * 1000


def busy(losses=0):
    silence = Silence()
    silence.expect([Block(SimpleNamespace(max_tokens=1000), range(8), losses=losses)], 0)
    silence.check(8, 0, START_TIMEOUT)
    return silence


@pytest.mark.parametrize(("losses", "limit"), [(0, LIMIT), (1, 10_100), (2, 20_100)])
def test_an_engine_that_finishes_nothing_is_lost_and_later_each_time(losses, limit):
    silence = busy(losses)
    silence.check(8, limit, START_TIMEOUT)
    with pytest.raises(WorkerLost, match="finished no reply in"):
        silence.check(8, limit + 1, START_TIMEOUT)


def test_time_counts_only_from_the_last_reply_and_only_while_there_is_work():
    silence = busy()
    for turn, load in enumerate([8, 7, 7, 6, 6, 0, 0, 0, 0, 8, 8], 1):
        silence.check(load, turn * LIMIT, START_TIMEOUT)
    with pytest.raises(WorkerLost):
        silence.check(8, (turn + 1) * LIMIT, START_TIMEOUT)
