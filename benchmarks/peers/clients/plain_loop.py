"""What most people write: the OpenAI SDK over aiohttp, its faster transport, with the replies kept in memory."""

import asyncio
import itertools
import json
import sys
from pathlib import Path

import openai


async def main(work):
    client = openai.AsyncOpenAI(http_client=openai.DefaultAioHttpClient())
    sampled = {"n": work["choices"]} if work["choices"] > 1 else {}
    kinds = [sampled] * (work["n"] // work["choices"]) + ([{"temperature": 0}] if work["greedy"] else [])
    waiting, texts = itertools.product(kinds, work["conversations"]), []

    async def keep_asking():
        for settings, messages in waiting:
            reply = await client.chat.completions.create(
                model=work["model"], messages=messages, max_tokens=work["max_tokens"], **settings
            )
            texts.extend(choice.message.content for choice in reply.choices)

    async with client:
        await asyncio.gather(*(keep_asking() for _ in range(work["in_flight"])))
    print(len(texts))


asyncio.run(main(json.loads(Path(sys.argv[1]).read_text())))
