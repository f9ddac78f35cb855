"""Long replies are written and read a few megabytes at a time, so that memory does not follow the text."""

import asyncio

from tests.helpers import assert_every_index_once, draw, sampled
from woc_ray.sampling.reducer import Reducer
from woc_ray.store import open_folder
from woc_ray.store.log import SAMPLE_LOG

REPLY = "beans " * 50_000 + "\nFinal answer: 7"  # 300 kB


def test_no_batch_that_is_read_holds_much_of_the_text(api):
    api.reply = lambda call, seed: f"{seed} {REPLY}"
    draw(n=128, greedy=False)
    assert_every_index_once("run", 128)
    assert sampled().text.str.endswith(REPLY).all()
    assert max(rows.nbytes for rows in SAMPLE_LOG.scan(open_folder("run"))) < 14e6


def test_requests_wait_while_storage_is_behind(api, monkeypatch):
    real, stored, unstored = Reducer.add, [], []

    async def slowly(self, samples, requests):
        await asyncio.sleep(0.5)
        stored.append(samples.num_rows)
        return await real(self, samples, requests)

    def reply(call, seed):
        unstored.append(api.count - sum(stored))
        return f"{seed} {REPLY}"

    monkeypatch.setattr(Reducer, "add", slowly)
    api.reply = reply
    assert draw(n=80, models=[{"name": "anthropic:x", "concurrency": 2}]).run.complete
    assert max(unstored) < 40
