"""From a request to the tokens that an engine continues."""

from typing import Any

from woc_ray.backends.base import RequestFailed
from woc_ray.records import Request


def prompt_tokens(tokenizer: Any, request: Request, context: int) -> list[int]:
    """For a request without images."""
    if getattr(tokenizer, "chat_template", None):
        tokens = tokenizer.encode(chat_text(tokenizer, request.system, request.prompt), add_special_tokens=False)
    else:
        tokens = tokenizer.encode(as_one_text(request.system, request.prompt))  # a base model
    require_context(len(tokens), request, context)
    return list(tokens)


def require_context(tokens: int, request: Request, context: int) -> None:
    if tokens >= context:
        advice = "Show fewer images, or smaller ones by mm_processor_kwargs" if request.images else "Shorten it"
        raise RequestFailed(
            "rejected", f"the prompt has {tokens:,} tokens and the model's context holds {context:,}. {advice}."
        )


def chat_text(template: Any, system: str, prompt: str, images: int = 0, *, in_parts: bool = False) -> str:
    """`template` is a tokenizer or a processor. The images come first, as they do for API models."""
    from jinja2 import TemplateError

    def render(**messages: str) -> str:
        chat = [{"role": role, "content": content(role, text)} for role, text in messages.items()]
        return str(template.apply_chat_template(chat, tokenize=False, add_generation_prompt=True))

    def content(role: str, text: str) -> Any:
        shown = [{"type": "image"}] * images if role == "user" else []
        return [*shown, {"type": "text", "text": text}] if in_parts else text

    # The templates of some models that see take only a list of parts, and drop plain text or raise.
    try:
        in_parts = in_parts or "probe" not in render(user="probe")
    except (TemplateError, TypeError):
        in_parts = True
    # A template without a system role does the same; there its text opens the user's message.
    try:
        if system and system.strip() in (text := render(system=system, user=prompt)):
            return text
    except (TemplateError, TypeError):
        pass
    return render(user=as_one_text(system, prompt))


def as_one_text(system: str, prompt: str) -> str:
    return "\n\n".join(filter(None, [system, prompt]))
