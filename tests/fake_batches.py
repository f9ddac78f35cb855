"""The loopback server of fake_api, with both providers' batch and file endpoints."""

import json
import random
import re
import time
from dataclasses import dataclass, field

from aiohttp import web

from tests.fake_api import Call, FakeApi, encoded, error

_ERROR_TYPES = {400: "invalid_request_error", 404: "not_found_error", 429: "rate_limit_error"}


@dataclass
class Batch:
    id: str
    anthropic: bool
    requests: dict  # the bodies, by custom_id
    key: str
    fields: dict = field(default_factory=dict)  # that OpenAI's batch object shows besides
    state: str = "in_progress"
    results: list = field(default_factory=list)  # (kind, line)
    results_expired: bool = False


class FakeBatches(FakeApi):
    """A batch ends when it is first asked about, unless `holds` is set.

    For a request in a batch, `fault(call)` may give an error response, "expired", "cancelled" or "absent".
    `before(step)` and `after(step)` may give what `fault` gives for a direct call; with `after`, the step has taken
    effect. The steps are upload, create, list, status and results. `validate(batch)` may give OpenAI's errors.
    """

    def __init__(self):
        super().__init__()
        self.batches, self.files, self.steps = {}, {}, []
        self.holds = False
        self.before = self.after = lambda step: None
        self.validate = lambda batch: None
        self.page_size = 100

    @property
    def billed(self):
        """How many replies were made, in batches or not."""
        return sum(len(call.texts) for call in self.calls)

    def add_batch(self, anthropic, requests, key, **fields):
        batch = Batch(
            f"{'msgbatch' if anthropic else 'batch'}_{len(self.steps)}x{len(self.batches)}",
            anthropic,
            requests,
            key,
            fields,
        )
        self.batches[batch.id] = batch
        return batch

    def _route(self, app):
        super()._route(app)
        for method, path, step, handler in [
            ("POST", "/v1/files", "upload", self._upload),
            ("POST", "/v1/batches", "create", self._create_openai),
            ("POST", "/v1/messages/batches", "create", self._create_anthropic),
            ("GET", "/v1/{kind:batches|messages/batches}", "list", self._list),
            ("GET", "/v1/{kind:batches|messages/batches}/{id}", "status", self._status),
            ("GET", "/v1/messages/batches/{id}/results", "results", self._results),
            ("GET", "/v1/files/{id}-{part}/content", "results", self._results),
        ]:
            app.router.add_route(method, path, self._with_faults(step, handler))

    def _with_faults(self, step, handler):
        async def handle(request):
            self.steps.append(step)
            if (response := self.before(step)) is None:
                done = await handler(request)
                response = done if (response := self.after(step)) is None else response
            return await self._break(request, response) if isinstance(response, str) else response

        return handle

    async def _upload(self, request):
        form = await request.post()
        assert form["purpose"] == "batch"
        with form["file"].file as file:
            self.files[file_id := f"file-{len(self.files)}"] = file.read()
        return web.json_response({"id": file_id, "object": "file"})

    async def _create_openai(self, request):
        fields = await request.json()
        lines = [json.loads(line) for line in self.files[fields["input_file_id"]].splitlines()]
        assert fields["completion_window"] == "24h"
        assert {(line["method"], line["url"]) for line in lines} == {("POST", fields["endpoint"])}
        batch = self.add_batch(False, _by_id(lines, "body"), _key(request), **fields)
        return web.json_response(self._shown(batch))

    async def _create_anthropic(self, request):
        assert request.content_type == "application/json"
        batch = self.add_batch(True, _by_id((await request.json())["requests"], "params"), _key(request))
        return web.json_response(self._shown(batch))

    async def _list(self, request):
        anthropic = request.match_info["kind"] != "batches"
        mine = [each for each in self.batches.values() if (each.anthropic, each.key) == (anthropic, _key(request))][
            ::-1
        ]
        after = request.query.get("after_id" if anthropic else "after")
        start = [each.id for each in mine].index(after) + 1 if after else 0
        stop = start + min(self.page_size, int(request.query["limit"]))
        for batch in mine[start:stop]:
            self._advance(batch)
        return web.json_response({"data": list(map(self._shown, mine[start:stop])), "has_more": stop < len(mine)})

    async def _status(self, request):
        if not (batch := self._named(request)):
            return error(404, "No such batch", type="not_found_error")
        self._advance(batch)
        return web.json_response(self._shown(batch))

    async def _results(self, request):
        if not (batch := self._named(request)) or batch.results_expired:
            return error(404, "No such file", type="not_found_error")
        part = request.match_info.get("part")
        lines = [line for kind, line in batch.results if not part or (kind == "succeeded") == (part == "output")]
        return web.Response(body=b"".join(encoded(line, ensure_ascii=False) + b"\n" for line in lines))

    def _named(self, request):
        batch = self.batches.get(request.match_info["id"])
        return batch if batch and batch.key == _key(request) else None

    def _advance(self, batch):
        if self.holds or batch.state != "in_progress":
            return
        if errors := self.validate(batch):
            batch.state, batch.fields["errors"] = "failed", {"data": errors}
            return
        results = [self._result(batch, *request) for request in batch.requests.items()]
        batch.results = [result for result in results if result[0] != "absent"]
        random.Random(0).shuffle(batch.results)
        batch.state = next((kind for kind, _ in results if kind in ("expired", "cancelled")), "completed")

    def _result(self, batch, custom_id, body):
        self.calls.append(call := Call(body, {"batch": batch.id}, batch.anthropic, len(self.calls)))
        fault = self.fault(call)
        if fault is None:
            kind, status, answer = "succeeded", 200, self._completion(call)
        elif isinstance(fault, str):
            kind, status, answer = fault, None, None
        else:
            kind, status, answer = "errored", fault.status, json.loads(fault.text)
            if "error" in answer:
                answer["error"].setdefault("type", _ERROR_TYPES.get(status, "api_error"))
        if batch.anthropic:
            content = {"succeeded": {"message": answer}, "errored": {"error": answer}}.get(kind, {})
            return kind, {"custom_id": custom_id, "result": {"type": kind.replace("ll", "l"), **content}}
        response, unrun = status and {"status_code": status, "body": answer}, {"code": f"batch_{kind}", "message": kind}
        return kind, {"custom_id": custom_id, "response": response, "error": None if status else unrun}

    def _shown(self, batch):
        kinds, size = [kind for kind, _ in batch.results], len(batch.requests)
        succeeded = kinds.count("succeeded")
        if batch.anthropic:
            ended = batch.state != "in_progress"
            counts = {kind.replace("ll", "l"): kinds.count(kind) for kind in ("succeeded", "expired", "cancelled")}
            return {
                "id": batch.id,
                "processing_status": "ended" if ended else "in_progress",
                "request_counts": counts | {"errored" if ended else "processing": size - sum(counts.values())},
                "results_url": f"{self.url}/v1/messages/batches/{batch.id}/results" if ended else None,
            }
        return {
            "id": batch.id,
            "status": batch.state,
            "created_at": int(time.time()),
            "request_counts": {"total": size, "completed": succeeded, "failed": len(kinds) - succeeded},
            "output_file_id": f"{batch.id}-output" if succeeded else None,
            "error_file_id": f"{batch.id}-errors" if succeeded < len(kinds) else None,
            **batch.fields,
        }


def _key(request):
    return request.headers.get("x-api-key") or request.headers["Authorization"].removeprefix("Bearer ")


def _by_id(lines, body):
    requests = {line["custom_id"]: line[body] for line in lines}
    assert len(requests) == len(lines)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", custom_id) for custom_id in requests)
    return requests
