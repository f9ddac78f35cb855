import asyncio

import pytest

import woc_ray
from tests.helpers import draw
from woc_ray.sampling.reducer import Reducer
from woc_ray.store import open_folder


@pytest.mark.parametrize("restarts", [False, True])
def test_a_reservation_that_ray_sends_twice_is_made_once(api, restarts):
    draw(n=1)

    async def reserve():
        reducer = Reducer(open_folder("run"))
        grants = [await reducer.reserve("first", "openai:x", 0.1, 0.75, 1.0)]
        if restarts:
            await reducer.close()
            reducer = Reducer(open_folder("run"), restarted=True)
        grants += [await reducer.reserve(name, "openai:x", 0.1, 0.75, 1.0) for name in ("first", "second", "third")]
        await reducer.close()
        return [grant.amount for grant in grants]

    assert asyncio.run(reserve()) == [0.75, 0.75, 0.25, 0]
    assert woc_ray.load("run").requests.reserved.dropna().tolist() == [0.75, 0.25]
