"""The sides of the comparison. Each runs as a script, since it may be in another environment or checkout.

A side loads its model, and returns a function that does the work.
"""

import asyncio
import base64
import json
import os
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

ROWS = 64  # the local engine's batch on a CPU


def this(job):
    from woc_ray.backends.local.decoders import SlotDecoder
    from woc_ray.types import Image, Message, Request, SamplingParams

    engine, images = _engine(job, "max_images"), _images(job, Image)
    messages = (*([Message("system", job.system)] if job.system else []), Message("user", job.prompt, images))
    requests = [Request(messages, SamplingParams(1.0, job.max_tokens), seed) for seed in range(job.n)]
    batches, step = [], SlotDecoder.step
    SlotDecoder.step = lambda decoder, rows: (batches.append(len(rows)), step(decoder, rows))[1]
    work = _complete(engine, requests, engine.info.concurrency, params=SamplingParams(1.0, 1))
    return lambda: asyncio.run(work) | {"rows": sum(batches)}


def released(job):
    """The engine of commit d16b5dc."""
    from woc_ray.records import Image, Request

    engine, images = _engine(job, "images"), _images(job, Image)
    requests = [Request(job.system, job.prompt, 1.0, job.max_tokens, seed, images=images) for seed in range(job.n)]
    return lambda: asyncio.run(_complete(engine, requests, engine.concurrency, max_tokens=1))


def _engine(job, images_field):
    from woc_ray.backends import local
    from woc_ray.study import Model

    arguments = {"device": "cpu", "dtype": job.dtype, "threads": job.threads}
    spec = local.prepare(Model(name=f"local:{job.folder}", engine_args=arguments), here=True)
    setattr(spec, images_field, bool(job.image))
    return local.create(spec)


def _images(job, kind):
    return (kind("image/png", Path(job.image).read_bytes(), 512, 512, "bricks"),) if job.image else ()


async def _complete(engine, requests, concurrency, **one_token):
    """Time the pass over the prompt by a reply of one token. Then keep as many requests in flight as a worker does."""
    room = asyncio.Semaphore(concurrency)

    async def complete(request):
        async with room:
            return await engine.complete(request)

    await complete(replace(requests[0], **one_token))
    tell("prefilled")
    completions = await asyncio.gather(*map(complete, requests))
    tokens = sum(each.usage.output_tokens for each in completions)
    return {"tokens": tokens, "texts": [each.replies[0].text for each in completions]}


def generate(job):
    import transformers

    model, chat = _model(job), _chat(job, {"type": "image", "path": job.image})
    processor = transformers.AutoProcessor.from_pretrained(job.folder)

    def work():
        for first in range(0, job.n, ROWS):
            chats = [chat] * min(ROWS, job.n - first)
            inputs = processor.apply_chat_template(
                chats, add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
            )
            model.generate(**inputs, do_sample=True, top_k=0, top_p=1.0, max_new_tokens=job.max_tokens)
        return {}

    return work


def llama_cpp(job):
    import xllamacpp

    settings, models = xllamacpp.CommonParams(), Path(job.folder).parent
    settings.model.path = str(models / ("vision-q8_0.gguf" if job.image else "text-q8_0.gguf"))
    settings.hostnames, settings.verbosity = ["127.0.0.1"], 0
    settings.n_parallel, settings.n_ctx = ROWS, ROWS * 512
    settings.kv_unified = "endless" not in job.folder  # shares the prompt, but each row then scans all the replies
    settings.cpuparams.n_threads = settings.cpuparams_batch.n_threads = job.threads
    picture = None
    if job.image:
        settings.mmproj.path = str(models / "mmproj-q8_0.gguf")
        url = "data:image/png;base64," + base64.b64encode(Path(job.image).read_bytes()).decode()
        picture = {"type": "image_url", "image_url": {"url": url}}
    server = xllamacpp.Server(settings)
    request = {"messages": _chat(job, picture), "max_tokens": job.max_tokens, "ignore_eos": "endless" in job.folder}
    request |= {"samplers": ["temperature"], "temperature": 1.0}

    def work():
        # The choices of a request share the pass over its prompt, which later requests find in the cache.
        sizes = [min(ROWS, job.n - first) for first in range(0, job.n, ROWS)]
        for size in sizes:
            answer = server.handle_chat_completions(request | {"n": size})
            assert len(answer["choices"]) == size, answer
        return {}

    return work


def limit(job):
    """Only the matrix products of `job.n` decoding steps on a full batch, by the library that is fastest here."""
    import torch

    from woc_ray.backends.local import linear

    model = _model(job)
    layers = [each for each in {*model.get_decoder().modules(), model.lm_head} if type(each) is torch.nn.Linear]
    inputs = [torch.randn(ROWS, layer.in_features, dtype=model.dtype) for layer in layers]

    @torch.inference_mode()
    def step(products):
        start = time.perf_counter()
        for product, given in zip(products, inputs, strict=True):
            product(given)
        return time.perf_counter() - start

    libraries = (linear._for_fbgemm, linear._for_mkl, linear._for_onednn)
    packs = [pack for pack in libraries if linear._works(pack, layers[0], model.dtype)]
    choices = [layers, *([pack(layer.weight, layer.bias) for layer in layers] for pack in packs)]
    fastest = min(choices, key=lambda products: min(step(products) for _ in range(5)))
    return lambda: {"rows": ROWS * len([step(fastest) for _ in range(job.n)])}


def _model(job):
    import torch
    import transformers

    torch.manual_seed(1)
    torch.set_num_threads(job.threads)
    kind = transformers.AutoModelForImageTextToText if job.image else transformers.AutoModelForCausalLM
    return kind.from_pretrained(job.folder, dtype=getattr(torch, job.dtype))


def _chat(job, picture):
    content = [picture, {"type": "text", "text": job.prompt}] if job.image else job.prompt
    return [*([{"role": "system", "content": job.system}] if job.system else []), {"role": "user", "content": content}]


def tell(message):
    print(json.dumps(message), file=PARENT)


if __name__ == "__main__":
    PARENT = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # libraries print too
    work = globals()[sys.argv[1]](SimpleNamespace(**json.loads(sys.argv[2])))
    tell("loaded")
    input()
    tell(work())
    sys.stdin.read()  # until the comparison ends
