"""How many tokens a prompt has: guessed until the provider has said."""

from woc_ray.types import Request, Usage

USUAL_REPLY_TOKENS = 300  # a guess, until there are replies to measure
CACHEABLE_TOKENS = 512  # the lowest of the providers' minimums
_FRAMING = 16
_PIXELS_PER_TOKEN = 750


def guess(request: Request) -> int:
    images = sum(max(85, image.width * image.height // _PIXELS_PER_TOKEN) for image in request.images)
    return _FRAMING + _bytes(request) // 4 + images


def worth_caching(request: Request) -> bool:
    return request.repeated and (bool(request.images) or guess(request) >= CACHEABLE_TOKENS)


class PromptSizes:
    def __init__(self, model: str) -> None:
        # gpt-4o-mini counts an image as 33 times the tokens that other models do.
        self._most_per_image = 50_000 if "4o-mini" in model else 6_000
        self._known: dict[int, Usage] = {}

    def learn(self, request: Request, usage: Usage) -> None:
        if request.repeated and usage.input_tokens:
            self._known[_key(request)] = usage

    def expected(self, request: Request, *, uncached: bool = False) -> int:
        known = self._known.get(_key(request))
        return known.input_tokens - uncached * known.cache_read_tokens if known else guess(request)

    def at_most(self, request: Request) -> int:
        """No token is shorter than a byte."""
        known = self._known.get(_key(request))
        return (
            known.input_tokens if known else 4 * _FRAMING + _bytes(request) + len(request.images) * self._most_per_image
        )


def _bytes(request: Request) -> int:
    return len(request.system.encode(errors="replace")) + len(request.prompt.encode(errors="replace"))


def _key(request: Request) -> int:
    return hash((request.system, request.prompt, *(image.digest for image in request.images)))
