"""From a reply to its row: reading the answer, and the extraction step where that finds none."""

from woc_ray.answers import answers_off_scale, read_answer, read_extraction, visible
from woc_ray.study import extraction_prompt
from woc_ray.types import GREEDY_INDEX, Crowd, Form, Message, Reply, Request, Row, SamplingParams, now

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
    row = final_row(row, None, crowd.form)
    # A blank reply holds nothing to extract: the step would simply answer the question afresh.
    unread = row["status"] == "unreadable" and reply.ending == "stop" and visible(reply.text).strip()
    extracts = unread and crowd.extract == "missing" and not answers_off_scale(reply.text, crowd.form)
    return row | {"status": "pending"} if extracts else row


def final_row(row: Row, extraction: Reply | None, form: Form) -> Row:
    if extraction:
        row = row | {"extraction_text": _storable(extraction.text), "extraction_ending": extraction.ending}
    return read_again(row, form)


def read_again(row: Row, form: Form) -> Row:
    """The row with the answer that today's reader finds in its stored texts. `form` is `Question.form`."""
    answer, source = None, "extraction"
    # Asked again, a model pulls its 150 down to 100; but a value outside the scale is no answer.
    if row.get("extraction_ending") in ("stop", "cut_off") and not answers_off_scale(row["text"], form):
        answer = read_extraction(row["extraction_text"], form, finished=row["extraction_ending"] == "stop")
    if answer is None and row["ending"] == "stop":
        answer, source = read_answer(row["text"], form), "reply"
    if answer is None:
        return row | {"status": _STATUS_WITHOUT_ANSWER[row["ending"]], "value": None, "label": None, "source": None}
    value, label = (None, answer) if isinstance(answer, str) else (answer, None)
    return row | {"status": "ok", "value": value, "label": label, "source": source}


def extraction_request(crowd: Crowd, row: Row, *, thinks: bool) -> Request:
    said = visible(row["text"]).strip() or row["text"]
    thinks |= row["reasoning"] is not None or visible(row["text"]) != row["text"]
    prompt = extraction_prompt(crowd.form).replace("{initial_response}", f"{crowd.prompt} {said.removesuffix('.')}", 1)
    return Request((Message("user", prompt),), SamplingParams(0, crowd.max_tokens if thinks else EXTRACTION_TOKENS))


def _storable(text: str) -> str:
    """JSON can carry half a surrogate pair, which Arrow cannot."""
    return text if text.isascii() else text.encode(errors="replace").decode()
