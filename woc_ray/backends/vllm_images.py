"""Requests with images for vLLM, through the renderer that its own server uses for chat."""

import io
from contextlib import suppress
from typing import Any

from woc_ray.backends.base import ModelSpec
from woc_ray.backends.chat import as_one_text
from woc_ray.errors import InputError
from woc_ray.types import Image, Request
from woc_ray.wording import counted


def image_limits(spec: ModelSpec) -> dict[str, Any]:
    """vLLM sets memory aside for as many images, videos and sounds as a prompt may have."""
    if not spec.max_images:
        return {}
    given = spec.model.engine_args.get("limit_mm_per_prompt") or {}
    if not isinstance(given, dict):
        raise InputError(f"{spec.model.name}: limit_mm_per_prompt must be a mapping. Leave it out: the study sets it.")
    limits = {"image": spec.max_images, "video": 0, "audio": 0} | given
    count = limits["image"].get("count") if isinstance(limits["image"], dict) else limits["image"]
    if isinstance(count, int) and count < spec.max_images:
        raise InputError(
            f"{spec.model.name}: limit_mm_per_prompt allows {counted(count, 'image')}, and a question has "
            f"{spec.max_images}. Leave it out: the study sets it."
        )
    return {"limit_mm_per_prompt": limits}


async def rendered(renderer: Any, request: Request) -> Any:
    """Made afresh for every sample, since the engine's cache of images has to see what the renderer's sees."""
    from vllm.exceptions import VLLMClientError
    from vllm.renderers import ChatParams

    async def render(system: str, text: str) -> Any:
        user = {"role": "user", "content": [*map(_part, request.images), {"type": "text", "text": text}]}
        chat = [{"role": "system", "content": system}, user] if system else [user]
        settings = ChatParams(chat_template_kwargs={"add_generation_prompt": True})
        return (await renderer.render_messages_async(chat, settings))[1]

    # A template without a system role either raises or drops the text; there it opens the user's message.
    prompt = None
    if request.system:
        with suppress(VLLMClientError, ValueError):
            prompt = await render(request.system, request.prompt)
    if not (prompt and _holds(renderer, prompt, request.system.strip())):
        prompt = await render("", as_one_text(request.system, request.prompt))
    plain = renderer.default_chat_tok_params.with_kwargs(add_special_tokens=False)
    return (await renderer.render_cmpl_async([prompt], plain))[0]


def _part(image: Image) -> dict[str, Any]:
    """Pillow decodes on first use, and vLLM finds a digest in its caches without looking at the pixels."""
    from PIL import Image as Pillow

    picture = Pillow.open(io.BytesIO(image.data))
    return {
        "type": "image_pil",
        "image_pil": picture if picture.mode == "RGB" else picture.convert("RGB"),
        "uuid": image.digest,
    }


def _holds(renderer: Any, prompt: dict[str, Any], text: str) -> bool:
    return text in (prompt.get("prompt") or renderer.get_tokenizer().decode(prompt["prompt_token_ids"]))
