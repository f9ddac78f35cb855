"""What all the clients share: the server with its replies, the model, and how a peer is told what to ask."""

import itertools
import json
import random
import sys
from contextlib import contextmanager
from pathlib import Path

from benchmarks.peers.environments import python_of
from tests.fake_api import FakeApi, error
from woc_ray.study import Variant

MODEL, MAX_TOKENS, IN_FLIGHT = "gpt-4o-mini", 1000, 200
SCRIPTS = {"plain": "plain_loop.py", "inspect": "with_inspect.py", "curator": "with_curator.py"}
STEPS = [
    "A marble is about {a} cm across, so its volume is roughly {b} cm³.",
    "The container holds approximately {c} mL, which is {c} cubic centimetres.",
    "Spheres pack loosely, and fill only about {d}% of the space.",
    "**Dividing** the usable volume by one item's gives {c} / {b} ≈ {d}.",
    "We can't be sure of the exact size, so I will round the result.",
]
ENDINGS = [
    "Final answer: {}",
    "Final answer: {}",
    "**Final answer:** {}",
    "Final answer: [{}]",
    "Final answer: {} items.",
]


class WholeApi(FakeApi):
    """With the fields that the peers need and woc-ray does not."""

    async def _handle(self, request):
        if not (await request.json())["messages"]:  # Curator sends this to read the limits
            return error(400, "messages is empty", {"x-ratelimit-limit-requests": str(self.rpm)})
        return await super()._handle(request)

    def _completion(self, call, reply=None):
        body = super()._completion(call, reply)
        body["usage"]["total_tokens"] = sum(body["usage"].values())
        for choice in body["choices"]:
            choice["message"]["role"] = "assistant"
        return body | {"id": f"chatcmpl-{call.number}", "created": 0}


def stock_of_replies():
    """Some 500 characters each, with Markdown, and with the last line in several of the forms that models use."""
    luck = random.Random(1)

    def reply():
        steps = " ".join(luck.choices(STEPS, k=7)).format(**{name: luck.randint(2, 99) for name in "abcd"})
        return f"Reasoning: {steps}\n\n" + luck.choice(ENDINGS).format(round(luck.lognormvariate(5, 1)))

    return itertools.cycle([reply() for _ in range(10_007)])


@contextmanager
def server():
    with WholeApi() as api:
        replies = stock_of_replies()
        api.keeps_calls, api.rpm = False, 10**7  # a limit, so that its headers are sent and read
        api.reply, api.delay = lambda call, seed: next(replies), lambda call: 0.05
        yield api


def peer_command(client, scratch, questions, n, *, choices, greedy=False):
    """Write the work to `scratch`, and return the command that has a peer or the plain loop do it there."""
    variant = Variant()
    conversations = [
        [{"role": "system", "content": variant.system}, {"role": "user", "content": variant.prompt.format(question=q)}]
        for q in questions
    ]
    work = {"model": MODEL, "max_tokens": MAX_TOKENS, "in_flight": IN_FLIGHT, "conversations": conversations}
    (scratch / "work.json").write_text(json.dumps(work | {"n": n, "choices": choices, "greedy": greedy}))
    python = sys.executable if client == "plain" else python_of(client)
    return [python, Path(__file__).with_name("clients") / SCRIPTS[client], "work.json"]
