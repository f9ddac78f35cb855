import asyncio
import io

from PIL import Image as Pillow

from woc_ray.backends import provider
from woc_ray.types import Image, Message, Request, SamplingParams

VISION_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
WHOLE_IMAGES = {"mm_processor_kwargs": {"do_image_splitting": False}}


def plain_image(colour, size=(96, 64)):
    Pillow.new("RGB", size, colour).save(file := io.BytesIO(), "PNG")
    return Image("image/png", file.getvalue(), *size, f"{colour}-{size}")


def request_of(prompt="How many?", *, system="Be brief.", images=(), examples=(), reply_start="", seed=0, **params):
    messages = [Message("system", system)] if system else []
    for user, assistant in examples:
        messages += [Message("user", user), Message("assistant", assistant)]
    messages.append(Message("user", prompt, tuple(images)))
    if reply_start:
        messages.append(Message("assistant", reply_start))
    return Request(tuple(messages), SamplingParams(**params), seed)


def spec_of(model, **fields):
    spec = provider(model).prepare(model, here=True)
    vars(spec).update(fields)
    return spec


def complete(spec, *requests):
    """Send the requests in turn to one backend, and return each one's completion or exception."""

    async def converse():
        backend, results = provider(spec.model).create(spec), []
        try:
            for request in requests:
                results += await asyncio.gather(backend.complete(request), return_exceptions=True)
            return results
        finally:
            await backend.close()

    return asyncio.run(converse())
