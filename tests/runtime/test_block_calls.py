import asyncio

import pytest

from woc_ray.runtime.block_calls import MAX_CALLS, BlockCalls, draw_each
from woc_ray.sampling.worker import WorkerLost


@pytest.mark.parametrize(("n_blocks", "largest_call"), [(MAX_CALLS, 1), (8192, 9)])
def test_all_blocks_are_in_flight_in_few_calls_and_each_gets_its_own_result(n_blocks, largest_call):
    sizes, everything_arrived = [], asyncio.Event()

    async def draw(block):
        await everything_arrived.wait()
        if block == 7:
            raise WorkerLost("poisoned")
        return block

    async def call(blocks):
        sizes.append(len(blocks))
        if sum(sizes) == n_blocks:
            everything_arrived.set()
        return await draw_each(draw, blocks)

    async def main():
        calls = BlockCalls(call, set())
        return await asyncio.wait_for(asyncio.gather(*map(calls.draw, range(n_blocks)), return_exceptions=True), 60)

    results = asyncio.run(main())
    assert isinstance(results.pop(7), WorkerLost)
    assert results == [block for block in range(n_blocks) if block != 7]
    assert (len(sizes) <= MAX_CALLS, max(sizes)) == (True, largest_call)
