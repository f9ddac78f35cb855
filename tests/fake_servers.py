"""Each function makes a FakeApi behave as one compatible server does, by its documentation and its users' reports."""

from aiohttp import web

from tests.fake_api import error

_OPENAI_FIELDS = {"model", "messages", "temperature", "top_p", "n", "stop", "max_tokens", "max_completion_tokens"}
_PENALTIES = {"frequency_penalty", "presence_penalty"}
OPENROUTER_PROVIDERS = {  # and the fields that each takes
    "Acme": _OPENAI_FIELDS | {"top_k"},
    "Bolt": _OPENAI_FIELDS | {"top_k"},
    "Careless": {"model", "messages", "max_tokens"},
}
OPENROUTER_COST = 0.001


def azure(api):
    def fault(call):
        if unknown := sorted(call.body.keys() - _OPENAI_FIELDS - _PENALTIES - {"seed"}):
            return error(400, f"Unrecognized request argument supplied: {unknown[0]}")
        if "max_tokens" in call.body:
            return error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
        return None

    api.fault = fault


def gemini(api):
    def fault(call):
        problems = [f'Unknown name "{name}": Cannot find field.' for name in sorted(call.body.keys() - _OPENAI_FIELDS)]
        if not problems and call.body.get("n", 1) > 8:
            problems = ["* GenerateContentRequest.generation_config.candidate_count must be in the range [1, 8]."]
        body = [{"error": {"code": 400, "message": "\n".join(problems), "status": "INVALID_ARGUMENT"}}]
        return web.json_response(body, status=400) if problems else None

    api.fault = fault


def openrouter(api, providers=OPENROUTER_PROVIDERS):
    def candidates(call):
        routing = call.body.get("provider", {})
        needed = call.body.keys() - {"provider", "n"} if routing.get("require_parameters") else set()
        return [name for name in routing.get("only", providers) if needed <= providers[name]]

    def fault(call):
        if not candidates(call):
            return error(404, "No endpoints found that can handle the requested parameters.", code=404)
        if call.number == 10:
            metadata = {"reason": "in_flight_budget_exhausted", "limit_source": "openrouter_in_flight_budget"}
            return error(402, "This would exceed your credits.", {"Retry-After": "0.05"}, code=402, metadata=metadata)
        return None

    def edit(call, body):
        body["provider"] = candidates(call)[call.number % len(candidates(call))]
        body["usage"]["cost"] = OPENROUTER_COST

    api.fault, api.edit, api.honours_n = fault, edit, False


def groq(api):
    def fault(call):
        if unknown := sorted(call.body.keys() - _OPENAI_FIELDS - _PENALTIES - {"seed"}):
            return error(400, f"property '{unknown[0]}' is unsupported")
        return error(400, "'n' : number must be at most 1") if call.body.get("n", 1) > 1 else None

    api.fault = fault
    api.headers = lambda call: {
        "x-ratelimit-limit-requests": "14400",
        "x-ratelimit-remaining-requests": str(14400 - api.count),
        "x-ratelimit-reset-requests": f"{6 * api.count}s",
    }


def ollama(api):
    api.honours_n = False


def llama_cpp(api):
    refusal = "n_cmpl cannot be greater than the number of slots, please increase -np"
    api.fault = lambda call: error(400, refusal) if call.body.get("n", 1) > 4 else None


def sglang(api):
    def fault(call):
        if call.body.get("top_k") != 0 or call.body.get("temperature") == 0:
            return None
        body = {"object": "error", "message": "top_k must be -1 (disable) or at least 1, got 0.", "code": 400}
        return web.json_response(body, status=400)

    api.fault = fault
