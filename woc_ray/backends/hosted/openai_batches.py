"""OpenAI's Batch API: a file of requests goes up, and files of replies and of errors come down."""

import json
from collections.abc import Sequence
from urllib.parse import quote

from woc_ray.backends.hosted import batches
from woc_ray.backends.hosted.batches import BatchApi, CallFailed, Outcome, Refusal, Search, Status, fault_of, identifier
from woc_ray.backends.hosted.client import Body, count

_ENDPOINT = "/v1/chat/completions"
_LABEL = "woc_ray_ticket"
_CLOCK_ERROR = 2 * 86400  # seconds by which this machine's clock may be off
_UNRUN = {"batch_expired": "expired", "batch_cancelled": "cancelled"}


class OpenAIBatches(BatchApi):
    max_requests = 50_000

    def line(self, custom_id: str, body: Body) -> bytes:
        return json.dumps({"custom_id": custom_id, "method": "POST", "url": _ENDPOINT, "body": body}).encode() + b"\n"

    async def prepare(self, token: str, lines: Sequence[bytes]) -> str:
        async with self._calling():
            file = (f"woc-ray-{token}.jsonl", b"".join(lines), "application/jsonl")
            uploaded = await self._client.files.create(
                file=file, purpose="batch", timeout=batches.upload_timeout(lines)
            )
            return identifier(uploaded.id)

    async def create(self, token: str, lines: Sequence[bytes], recovery_id: str | None) -> str:
        try:
            return await self._create(recovery_id, metadata={_LABEL: token})
        except CallFailed as failure:
            if failure.status in (400, 422) and "metadata" in str(failure):  # its file identifies the batch too
                return await self._create(recovery_id)
            raise

    async def _create(self, file_id: str | None, **optional: object) -> str:
        async with self._calling():
            batch = await self._client.batches.create(
                input_file_id=file_id,
                endpoint=_ENDPOINT,
                completion_window="24h",
                timeout=batches.CALL_TIMEOUT,
                **optional,
            )
            return identifier(batch.id)

    async def find(self, token: str, size: int, recovery_id: str | None, sent_at: float) -> Search:
        async with self._calling():
            after = None
            while True:
                page = await self._get("/batches", limit=100, after=after)
                for batch in page["data"]:
                    if (batch.get("metadata") or {}).get(_LABEL) == token or batch.get("input_file_id") == recovery_id:
                        return Search(identifier(batch["id"]))
                if not page.get("has_more") or page["data"][-1]["created_at"] < sent_at - _CLOCK_ERROR:
                    return Search()
                after = page["data"][-1]["id"]

    async def status(self, batch_id: str) -> Status:
        async with self._calling():
            batch = await self._get(f"/batches/{quote(batch_id, safe='')}")
            state, counts = identifier(batch["status"]), batch.get("request_counts") or {}
            files = filter(None, [batch.get("output_file_id"), batch.get("error_file_id")])
            paths = [f"/files/{quote(file, safe='')}/content" for file in files]
            cut_short = state if state in ("failed", "expired", "cancelled") else None
            succeeded = count(counts.get("completed"))
            return Status(
                batch_id,
                state,
                ended=state == "completed" or bool(cut_short),
                succeeded=succeeded,
                failed=count(counts.get("failed")),
                files=paths,
                cut_short=cut_short,
                refusals=_refusals(batch) if state == "failed" and not (paths or succeeded) else (),
            )

    def _outcome(self, line: Body) -> Outcome:
        custom_id, response = identifier(line["custom_id"]), line.get("response")
        code = str((line.get("error") or {}).get("code"))
        if code in _UNRUN:
            return Outcome(custom_id, unrun=_UNRUN[code])
        if not response:
            return Outcome(custom_id, fault=fault_of(400 if "invalid" in code else 500, line["error"]))
        if (status := int(response["status_code"])) == 200:
            return Outcome(custom_id, reply=response.get("body") or {})
        return Outcome(custom_id, fault=fault_of(status, response.get("body") or line.get("error")))


def _refusals(batch: Body) -> list[Refusal]:
    errors = (batch.get("errors") or {}).get("data") or [{"code": "server_error", "message": "no reason was given"}]
    return [
        (
            count(error["line"]) - 1 if error.get("line") else None,
            fault_of(500 if error.get("code") in ("server_error", "internal_error") else 400, error),
        )
        for error in errors
    ]
