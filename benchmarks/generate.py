"""The local engine against plain batched `generate` calls, on MARBLES, both in float32 on the CPU.

    python -m benchmarks.generate [-n 4] [--max-tokens 300]

Each side is a process. They take short turns, the other being suspended, so a machine whose speed drifts slows
both alike. Loading is left out, and the padding after a reply's end is no token.
"""

import argparse
import asyncio
import multiprocessing
import time
from collections import Counter

import psutil

from benchmarks.engines import direct_turn
from tests.helpers import SMALL_MODEL
from woc_ray.api.compose import compose
from woc_ray.backends import provider
from woc_ray.sampling.compiler import compile_crowds

BATCH = 64  # as in the local engine
TURNS = {"local_engine": 1.0, "generate": 1.7}  # seconds; uneven, so that both end at about the same time


def local_engine(spec, crowds, pipe):
    engine = provider(spec.model).create(spec)
    _wait_for_the_start(pipe)
    tokens, _ = asyncio.run(direct_turn(engine, crowds, range(crowds[0].n)))
    pipe.send(tokens)


def generate(spec, crowds, pipe):
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    torch.manual_seed(1)
    tokenizer = transformers.AutoTokenizer.from_pretrained(spec.weights, padding_side="left")
    model = transformers.AutoModelForCausalLM.from_pretrained(spec.weights, dtype=torch.float32)
    chats = [
        [{"role": message.role, "content": message.text} for message in crowd.template.messages]
        for crowd in crowds
        for _ in range(crowd.n)
    ]
    _wait_for_the_start(pipe)
    tokens, end = 0, tokenizer.eos_token_id
    for first in range(0, len(chats), BATCH):
        inputs = tokenizer.apply_chat_template(
            chats[first : first + BATCH], add_generation_prompt=True, padding=True, return_tensors="pt"
        )
        output = model.generate(**inputs, do_sample=True, top_k=0, top_p=1.0, max_new_tokens=crowds[0].max_tokens)
        replies = output[:, inputs["input_ids"].shape[1] :].tolist()
        tokens += sum(reply.index(end) + 1 if end in reply else len(reply) for reply in replies)
    pipe.send(tokens)


def _wait_for_the_start(pipe):
    pipe.send("loaded")
    pipe.recv()


def loaded_and_suspended(side, *arguments):
    context = multiprocessing.get_context("spawn")
    pipe, far_end = context.Pipe()
    (child := context.Process(target=side, args=(*arguments, far_end), daemon=True)).start()
    far_end.close()  # so that the side's death ends a wait for it
    pipe.recv()
    (process := psutil.Process(child.pid)).suspend()
    pipe.send("go")
    return process, pipe


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=f"local:{SMALL_MODEL}")
    parser.add_argument("-n", type=int, default=4)
    parser.add_argument("--max-tokens", type=int, default=300)
    given = parser.parse_args()
    study = compose(
        "marbles", given.model, n=given.n, max_tokens=given.max_tokens, engine_args={"device": "cpu"}, extract="never"
    )
    spec = provider(study.models[0]).prepare(study.models[0], here=True)
    crowds = [crowd for crowd, _ in compile_crowds(study, 1, {})]
    running = {side: loaded_and_suspended(side, spec, crowds) for side in (local_engine, generate)}
    seconds, rates = Counter(), {}
    try:
        while running:
            for side, (process, pipe) in list(running.items()):
                began = time.perf_counter()
                process.resume()
                has_finished = pipe.poll(TURNS[side.__name__])
                process.suspend()
                seconds[side] += time.perf_counter() - began
                if has_finished:
                    tokens = pipe.recv()
                    rates[side] = tokens / seconds[side]
                    print(f"{side.__name__}: {tokens:,} tokens in {seconds[side]:.0f} s, {rates[side]:.1f} a second")
                    running.pop(side)[0].kill()
    finally:
        for process, _ in running.values():
            process.kill()
    print(f"local engine / generate: {rates[local_engine] / rates[generate]:.2f}")


if __name__ == "__main__":
    main()
