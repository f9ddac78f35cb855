"""From a request to the tokens that an engine continues."""

from typing import Any

from woc_ray.backends.base import RequestFailed
from woc_ray.types import Request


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

    def render(**messages: Any) -> str:
        chat = [{"role": role, "content": content} for role, content in messages.items()]
        return str(template.apply_chat_template(chat, tokenize=False, add_generation_prompt=True))

    def holding(text: str, **messages: Any) -> str | None:
        """A template that cannot take the messages raises, drops the text, or prints a list of parts as Python."""
        try:
            rendered = render(**messages)
        except (TemplateError, TypeError):
            return None
        return rendered if text.strip() in rendered and repr(_parts(text)) not in rendered else None

    # The templates of some models that see take only a list of parts.
    in_parts = in_parts or (not holding("probe", user="probe") and bool(holding("probe", user=_parts("probe"))))

    def user(text: str) -> Any:
        return _parts(text, images) if in_parts else text

    for content in ([_parts(system), system] if in_parts else [system]) if system else ():
        if rendered := holding(system, system=content, user=user(prompt)):
            return rendered
    return render(user=user(as_one_text(system, prompt)))  # for want of a system role


def _parts(text: str, images: int = 0) -> list[dict[str, str]]:
    return [*[{"type": "image"}] * images, {"type": "text", "text": text}]


def as_one_text(system: str, prompt: str) -> str:
    return "\n\n".join(filter(None, [system, prompt]))
