"""`woc`, with a backend that answers from a list. It leaves out the SDK, whose cost is the same for every request."""

import asyncio
import itertools

from woc_ray.backends import openai
from woc_ray.backends.base import Backend, BackendInfo
from woc_ray.cli import main
from woc_ray.types import Completion, Reply, Usage

TEXTS = itertools.cycle(f"Reasoning: {'Some words. ' * 40}\nFinal answer: {value}" for value in range(1_009))


class FromAList(Backend):
    info = BackendInfo(concurrency=200, max_choices=128)

    async def complete(self, request):
        await asyncio.sleep(0)
        return Completion([Reply(next(TEXTS), "stop") for _ in range(request.n)], Usage(80, 120 * request.n))


openai.create = lambda spec: FromAList()
raise SystemExit(main())
