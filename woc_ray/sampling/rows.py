"""From a reply to its row: reading the answer, and the extraction step where that finds none."""

from woc_ray.answers import read_continuation, read_number, visible
from woc_ray.records import GREEDY_INDEX, Crowd, Reply, Request, Row, now
from woc_ray.study import EXTRACTION_PROMPT

EXTRACTION_TOKENS = 64
_STATUS_WITHOUT_ANSWER = {"stop": "unreadable", "other": "unreadable", "cut_off": "cut_off", "refused": "refused"}


def first_row(crowd: Crowd, index: int, reply: Reply, *, seeded: bool, attempt: int, request_id: str) -> Row:
    """The reply as read. Its status is `pending` if the extraction step has to follow."""
    row = {
        "crowd_id": crowd.id,
        "model": crowd.model,
        "question_id": crowd.question_id,
        "variant": crowd.variant,
        "condition": crowd.condition,
        "sample_index": index,
        "decoding": "greedy" if index == GREEDY_INDEX else "sample",
        "seed": crowd.seed(index) if seeded else None,
        "text": _storable(reply.text),
        "reasoning": reply.reasoning and _storable(reply.reasoning),
        "finish_reason": reply.finish_reason and _storable(reply.finish_reason),
        "ending": reply.ending,
        "attempt": attempt,
        "request_id": request_id,
        "created_at": now(),
    }
    if crowd.extract == "always":
        return row | {"status": "pending"}
    row = final_row(row, None)
    # A blank reply holds nothing to extract: the step would simply answer the question afresh.
    unread = row["status"] == "unreadable" and reply.ending == "stop" and visible(reply.text).strip()
    return row | {"status": "pending"} if unread and crowd.extract == "missing" else row


def final_row(row: Row, extraction: Reply | None) -> Row:
    value, source = None, "extraction"
    if extraction:
        row = row | {"extraction_text": _storable(extraction.text), "extraction_ending": extraction.ending}
        if extraction.ending in ("stop", "cut_off"):
            value = read_continuation(extraction.text, finished=extraction.ending == "stop")
    if value is None and row["ending"] == "stop":
        value, source = read_number(row["text"]), "reply"
    if value is None:
        return row | {"status": _STATUS_WITHOUT_ANSWER[row["ending"]], "value": None, "source": None}
    return row | {"status": "ok", "value": value, "source": source}


def extraction_request(crowd: Crowd, row: Row, *, thinks: bool) -> Request:
    said = visible(row["text"]).strip() or row["text"]
    thinks |= row["reasoning"] is not None or visible(row["text"]) != row["text"]
    prompt = EXTRACTION_PROMPT.replace("{initial_response}", f"{crowd.prompt} {said.removesuffix('.')}")
    return Request("", prompt, temperature=0, max_tokens=crowd.max_tokens if thinks else EXTRACTION_TOKENS, seed=0)


def _storable(text: str) -> str:
    """JSON can carry half a surrogate pair, which Arrow cannot."""
    return text if text.isascii() else text.encode(errors="replace").decode()
