from types import SimpleNamespace

import pytest

from woc_ray.runtime.replica import Watchdog
from woc_ray.runtime.work_queue import BlockLease
from woc_ray.sampling.planner import Block
from woc_ray.sampling.worker import WorkerLost

START_TIMEOUT = 100
LIMIT = START_TIMEOUT + 5 * 1000


def busy(losses=0):
    watchdog = Watchdog()
    watchdog.expect(BlockLease({0: Block(None, SimpleNamespace(max_tokens=1000), range(8), losses=losses)}, 0), 0)
    watchdog.check(8, 0, START_TIMEOUT)
    return watchdog


@pytest.mark.parametrize(("losses", "limit"), [(0, LIMIT), (1, 10_100), (2, 20_100)])
def test_an_engine_that_finishes_nothing_is_lost_and_later_each_time(losses, limit):
    watchdog = busy(losses)
    watchdog.check(8, limit, START_TIMEOUT)
    with pytest.raises(WorkerLost, match="finished no reply in"):
        watchdog.check(8, limit + 1, START_TIMEOUT)


def test_time_counts_only_from_the_last_reply_and_only_while_there_is_work():
    watchdog = busy()
    for turn, load in enumerate([8, 7, 7, 6, 6, 0, 0, 0, 0, 8, 8], 1):
        watchdog.check(load, turn * LIMIT, START_TIMEOUT)
    with pytest.raises(WorkerLost):
        watchdog.check(8, (turn + 1) * LIMIT, START_TIMEOUT)
