"""What most people write: the OpenAI SDK over aiohttp, its faster transport, with the replies kept in memory."""

import asyncio
import json
import sys
from pathlib import Path

import openai


async def main(work):
    client = openai.AsyncOpenAI(http_client=openai.DefaultAioHttpClient())
    waiting, texts = iter(work["conversations"] * work["n"]), []

    async def keep_asking():
        for messages in waiting:
            reply = await client.chat.completions.create(
                model=work["model"], messages=messages, max_tokens=work["max_tokens"]
            )
            texts.append(reply.choices[0].message.content)

    async with client:
        await asyncio.gather(*(keep_asking() for _ in range(work["in_flight"])))
    print(len(texts))


asyncio.run(main(json.loads(Path(sys.argv[1]).read_text())))
