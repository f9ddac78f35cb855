"""A loopback server that speaks OpenAI's and Anthropic's wire formats, enforces limits and injects faults."""

import asyncio
import json
import random
import threading
import time
from collections import Counter
from dataclasses import dataclass, field

from aiohttp import web

from woc_ray.sampling import probes

KEY = "sk-test-0123456789abcdef"
INPUT_TOKENS, OUTPUT_TOKENS = 80, 40
HALF_A_CHARACTER = "<half a character>"  # stands for bytes that are not UTF-8


@dataclass
class Call:
    body: dict
    headers: dict
    anthropic: bool
    number: int
    at: float = field(default_factory=time.monotonic)
    status: int | None = None
    answered_at: float | None = None
    texts: list = field(default_factory=list)

    @property
    def prompt(self):
        content = [message for message in self.body["messages"] if message.get("role") != "assistant"][-1]["content"]
        return content if isinstance(content, str) else content[-1]["text"]

    @property
    def is_extraction(self):
        return self.prompt.endswith("(arabic numerals) is")

    @property
    def is_probe(self):
        return self.prompt == probes.PROMPT

    @property
    def is_greedy(self):
        return self.body.get("temperature") == 0 and not self.is_extraction


def error(status, message="something went wrong", headers=None, **fields):
    return web.json_response({"type": "error", "error": {"message": message, **fields}}, status=status, headers=headers)


def encoded(body, **options):
    return json.dumps(body, **options).encode().replace(HALF_A_CHARACTER.encode(), "€".encode()[:2])


def seeded_reply(call, seed):
    """Equal seeds give equal replies, as on a self-hosted server."""
    draw = random.Random(seed)
    return f"Reasoning: {draw.getrandbits(64):x}\nFinal answer: {round(draw.lognormvariate(4, 0.5))}"


def invented_sentence(call, seed):
    draw = random.Random(0 if call.body.get("temperature") == 0 else seed)
    return f"Agent {draw.getrandbits(64):x} woke to find that the lighthouse had walked a mile inland overnight."


TRANSIENT = {
    "429": lambda: error(429, "slow down", {"retry-after-ms": "20"}, type="rate_limit_error"),
    "500": lambda: error(500),
    "529": lambda: error(529, "Overloaded", type="overloaded_error"),
    "html": lambda: web.Response(status=502, text="<html><h1>Bad Gateway</h1></html>", content_type="text/html"),
    "html 200": lambda: web.Response(text="<html>Please sign in</html>", content_type="text/html"),
    "half json": lambda: web.Response(text='{"id": "x", "choices": [{"mess', content_type="application/json"),
    "error in 200": lambda: error(200, "upstream failed", code=502),
    "drop": lambda: "drop",
    "short body": lambda: "short body",
}


class FakeApi:
    """Set the attributes to shape it. `fault(call)` may give a response, "drop", "short body" or "hang"."""

    def __init__(self):
        self.calls = []
        self.probes = []  # woc-ray's checks of the server. A sound model answers them, and they are not among the calls
        self.probes_apart = True
        self.keeps_calls = True
        self.reply = seeded_reply  # gives the text, or a dict with text, finish and extra message fields
        self.fault = lambda call: None
        self.delay = lambda call: 0
        self.edit = lambda call, body: None  # may change a completion before it is sent
        self.headers = lambda call: {}
        self.honours_n = True
        self.usage = {}
        self.served_model = None
        self.rpm = self.tpm = None  # enforced by the second
        self.states_limits = True
        self.in_flight = self.most_in_flight = self.count = 0
        self._spent = Counter()

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        app = web.Application(client_max_size=64 << 20)
        self._route(app)
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1, handler_cancellation=True)
        self._loop.run_until_complete(self._runner.setup())
        self._loop.run_until_complete(web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048).start())
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @property
    def environment(self):
        urls = {"OPENAI_BASE_URL": f"{self.url}/v1", "ANTHROPIC_BASE_URL": self.url}
        return urls | {"OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": KEY}

    @property
    def answered(self):
        return [call for call in self.calls if call.texts]

    def _route(self, app):
        for prefix in ("v1", "openai/v1", "v1beta/openai", "api/v1", "anthropic/v1"):  # as in docs/servers.md
            app.router.add_post(f"/{prefix}/{{path:chat/completions|messages}}", self._handle)

    async def _handle(self, request):
        call = Call(await request.json(), request.headers, request.match_info["path"] == "messages", self.count)
        if self.probes_apart and call.is_probe:
            self.probes.append(call)
            return web.json_response(self._completion(call, invented_sentence))
        self.count += 1
        if self.keeps_calls:
            self.calls.append(call)
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            response = self._over_the_limit(call)
            if response is None:
                response = self.fault(call)
            if isinstance(response, str):
                return await self._break(request, response)
            if response is None:
                if delay := self.delay(call):
                    await asyncio.sleep(delay)
                response = web.Response(body=encoded(self._completion(call)), content_type="application/json")
            response.headers.update(self._limit_headers(call) | self.headers(call))
            call.status, call.answered_at = response.status, time.monotonic()
            return response
        finally:
            self.in_flight -= 1

    async def _break(self, request, how):
        if how == "hang":
            await asyncio.Event().wait()
        if how == "short body":
            request.transport.write(b'HTTP/1.1 200 OK\r\nContent-Length: 500\r\n\r\n{"choices": [')
        request.transport.close()
        return web.Response()

    def _over_the_limit(self, call):
        cap = call.body.get("max_tokens") or call.body.get("max_completion_tokens")
        tokens = (
            INPUT_TOKENS + OUTPUT_TOKENS if call.anthropic else max(INPUT_TOKENS, call.body.get("n", 1) * (cap or 0))
        )
        second = int(call.at)
        requests_full = self.rpm and self._spent[second, "requests"] + 1 > self.rpm / 60
        if requests_full or (self.tpm and self._spent[second, "tokens"] >= self.tpm / 60):
            return error(429, "Rate limit reached", {"retry-after": "1"}, type="rate_limit_error")
        self._spent.update({(second, "requests"): 1, (second, "tokens"): tokens})
        return None

    def _limit_headers(self, call):
        form = "anthropic-ratelimit-{}-limit" if call.anthropic else "x-ratelimit-limit-{}"
        limits = {"requests": self.rpm, "tokens": self.tpm} if self.states_limits else {}
        return {form.format(name): str(limit) for name, limit in limits.items() if limit}

    def _completion(self, call, reply=None):
        self.edit(call, body := self._usual_completion(call, reply))
        return body

    def _usual_completion(self, call, reply):
        seed, n = call.body.get("seed"), call.body.get("n", 1) if self.honours_n else 1
        replies = [(reply or self.reply)(call, None if seed is None else seed + choice) for choice in range(n)]
        replies = [{"text": reply} if isinstance(reply, str) else dict(reply) for reply in replies]
        call.texts = [reply.pop("text") for reply in replies]
        model = self.served_model or call.body["model"]
        if call.anthropic:
            return {
                "type": "message",
                "model": model,
                "content": [*replies[0].get("blocks", []), {"type": "text", "text": call.texts[0]}],
                "stop_reason": replies[0].get("finish", "end_turn"),
                "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS} | self.usage,
            }
        choices = [
            {"index": index, "finish_reason": reply.pop("finish", "stop"), "message": {"content": text, **reply}}
            for index, (text, reply) in enumerate(zip(call.texts, replies, strict=True))
        ]
        usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": n * OUTPUT_TOKENS} | self.usage
        return {"object": "chat.completion", "model": model, "choices": choices, "usage": usage}
