"""From a request to the tokens that an engine continues."""

from typing import Any

from woc_ray.backends.base import RequestFailed
from woc_ray.records import Request


def prompt_tokens(tokenizer: Any, request: Request, context: int) -> list[int]:
    if getattr(tokenizer, "chat_template", None):
        tokens = tokenizer.encode(_chat(tokenizer, request), add_special_tokens=False)
    else:
        tokens = tokenizer.encode(_as_one_text(request))  # a base model
    if len(tokens) >= context:
        raise RequestFailed(
            "rejected", f"the prompt has {len(tokens):,} tokens and the model's context holds {context:,}. Shorten it."
        )
    return list(tokens)


def _chat(tokenizer: Any, request: Request) -> str:
    from jinja2 import TemplateError

    def render(**messages: str) -> str:
        chat = [{"role": role, "content": content} for role, content in messages.items()]
        return str(tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True))

    # A template without a system role either raises or drops the text; there it opens the user's message.
    try:
        if request.system and request.system.strip() in (text := render(system=request.system, user=request.prompt)):
            return text
    except TemplateError:
        pass
    return render(user=_as_one_text(request))


def _as_one_text(request: Request) -> str:
    return "\n\n".join(filter(None, [request.system, request.prompt]))
