"""Anthropic's Message Batches API. A batch has no label, so only its results can show whose it is."""

import json
import re
from collections.abc import Sequence
from contextlib import aclosing
from urllib.parse import quote, urlsplit

from woc_ray.backends.hosted import batches
from woc_ray.backends.hosted.batches import BatchApi, CallFailed, Outcome, Refusal, Search, Status, fault_of, identifier
from woc_ray.backends.hosted.client import ApiBackend, Body, count
from woc_ray.backends.hosted.faults import Fault

_PATH = "/v1/messages/batches"
_STATUS_OF_ERROR = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "overloaded_error": 529,
}
_UNRUN = {"expired": "expired", "canceled": "cancelled"}


class AnthropicBatches(BatchApi):
    max_requests = 100_000

    def __init__(self, backend: ApiBackend) -> None:
        super().__init__(backend)
        self._tokens: dict[str, str] = {}  # of the batches whose results were looked into

    def line(self, custom_id: str, body: Body) -> bytes:
        return json.dumps({"custom_id": custom_id, "params": body}).encode()

    async def prepare(self, token: str, lines: Sequence[bytes]) -> str | None:
        """The recovery_id is the account's latest batch: ours will be listed ahead of it."""
        try:
            async with self._calling():
                return next((identifier(batch["id"]) for batch in (await self._get(_PATH, limit=1))["data"]), None)
        except CallFailed as failure:
            if not failure.arrived or failure.status in (401, 429):
                raise
            return None  # a gateway may pass batches on, and yet not list them

    async def create(self, token: str, lines: Sequence[bytes], recovery_id: str | None) -> str:
        async with self._calling():
            response = await self._client.post(
                _PATH,
                content=b'{"requests": [%b]}' % b",".join(lines),
                cast_to=self._backend.response_class,
                options={"timeout": batches.upload_timeout(lines)},
            )
            return identifier(response.json()["id"])

    async def find(self, token: str, size: int, recovery_id: str | None, sent_at: float) -> Search:
        undecided = False
        for listed in await self._listed_since(recovery_id, size):
            status = listed if listed.ended else await self.status(listed.id)  # a list may lag
            if not status.ended:
                undecided = True
            elif await self._token_of(status) == token:
                return Search(status.id)
        return Search(undecided=undecided)

    async def status(self, batch_id: str) -> Status:
        async with self._calling():
            return self._status(await self._get(f"{_PATH}/{quote(batch_id, safe='')}"))

    def refusal(self, fault: Fault) -> Refusal:
        place = re.match(r"requests\.(\d+)\.", fault.message)
        return int(place[1]) if place else None, fault

    async def _listed_since(self, recovery_id: str | None, size: int) -> list[Status]:
        async with self._calling():
            found: list[Status] = []
            after = None
            while True:
                page = await self._get(_PATH, limit=100, after_id=after)
                for batch in page["data"]:
                    if batch["id"] == recovery_id:
                        return found
                    if sum(map(count, batch["request_counts"].values())) == size:
                        found.append(self._status(batch))
                if not page.get("has_more"):
                    return found
                after = page["data"][-1]["id"]

    async def _token_of(self, status: Status) -> str:
        if status.id not in self._tokens:
            async with aclosing(self.outcomes(status)) as outcomes:
                first = await anext(outcomes, None)
            if first is None:
                raise CallFailed(f"the results of {self._backend.quoted(status.id)} cannot be read")
            self._tokens[status.id] = first.custom_id.partition("-")[0]
        return self._tokens[status.id]

    def _status(self, batch: Body) -> Status:
        batch_id, state, counts = identifier(batch["id"]), batch["processing_status"], batch["request_counts"]
        results = batch.get("results_url") or ""
        ours = urlsplit(str(self._client.base_url))[:2], ("", "")
        if not results or urlsplit(results)[:2] not in ours:  # the key goes to no other server
            results = f"{_PATH}/{quote(batch_id, safe='')}/results"
        failed = sum(count(counts.get(name)) for name in ("errored", *_UNRUN))
        return Status(batch_id, str(state), state == "ended", count(counts.get("succeeded")), failed, [results])

    def _outcome(self, line: Body) -> Outcome:
        custom_id, result = identifier(line["custom_id"]), line["result"]
        if result["type"] == "succeeded":
            return Outcome(custom_id, reply=result.get("message") or {})
        if result["type"] in _UNRUN:
            return Outcome(custom_id, unrun=_UNRUN[result["type"]])
        error = result["error"].get("error", result["error"])
        return Outcome(custom_id, fault=fault_of(_STATUS_OF_ERROR.get(error.get("type"), 500), error))
