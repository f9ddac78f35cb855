"""The section with each question's answers and a few of its replies."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, chain, islice, zip_longest

from markupsafe import escape

from woc_ray.report.cards import Card, answer_text, card_of
from woc_ray.report.parts import Cards, Part, Section, Table
from woc_ray.report.replies import AMONG_FIRST, read_texts, telling_replies
from woc_ray.report.sheets import sheets
from woc_ray.report.sources import KEY, Answers, Sources
from woc_ray.report.text import line, plain, shortened, span_cell
from woc_ray.types import GREEDY_INDEX, Row
from woc_ray.wording import counted

_MOST_CROWDS = 6_000  # more than a page can hold
_MOST_REPLIES, _REPLY_BYTES = 1_500, 600_000
_LONGEST_REPLY, _SHORTEST_REPLY = 2_000, 160
_MOST_LABELS_DRAWN, _LABELS_A_QUESTION = 600, 7  # and one a crowd; text is what takes the time
_INTRODUCTION = (
    "Each strip is the distribution of one crowd's answers, scaled to its tallest bar. The axis is logarithmic, "
    "unless it is marked linear. Answers of zero or below, and stray ones far from the rest, are counted in slots at "
    f"its ends. The replies are chosen by rule among each crowd's first {AMONG_FIRST}: the nearest to the median, the "
    "greedy one, the first with no answer and the farthest from the median."
)


@dataclass(frozen=True)
class _Crowd:
    estimate: Row
    answers: Answers
    id: str | None  # None for people


def section(sources: Sources, *, most: int | None = None) -> Section:
    """With `most`, only so many questions are shown, spread evenly over them all."""
    questions = _by_question(sources)
    parts: list[Part] = [_INTRODUCTION]
    if most and len(questions) > most:
        parts.append(f"{most} of the {len(questions):,} questions are shown. estimates.csv has them all.")
        questions = [questions[place * len(questions) // most] for place in range(most)]
    shown = _first(questions, _MOST_CROWDS)
    replies = _replies(sources, shown)
    scales = {
        (source.name, question.id): question.scale
        for source in sources.runs
        if source.run
        for question in source.run.manifest.study.questions
    }

    def cards() -> Iterator[Card]:
        for crowds, quoted in zip(shown, replies, strict=True):
            rows = [crowd.estimate for crowd in crowds]
            scale = scales.get((rows[0]["source"], rows[0]["question_id"]))
            labels = [sources.label_of(row) if sources.n_groups > 1 else "" for row in rows]
            yield card_of(rows, [crowd.answers for crowd in crowds], labels, quoted, scale)

    later = cards()
    drawn = list(islice(later, len(_first(shown, _MOST_LABELS_DRAWN, _LABELS_A_QUESTION))))
    parts += [Cards(chain(drawn, later), len(questions)), *sheets(drawn), _estimates_table(sources)]
    parts.append(_replies_table([reply for quoted in replies for reply in quoted]))
    if len(drawn) < len(questions):
        parts.append(f"The PDF and SVG files of these distributions hold the first {counted(len(drawn), 'question')}.")
    return Section("Each question", parts)


def _by_question(sources: Sources) -> list[list[_Crowd]]:
    ids = [
        crowd_id
        for source in sources.all
        for crowd_id in (source.run.manifest.crowds if source.run else [None] * len(source.distributions))
    ]
    questions: dict[tuple[object, ...], list[_Crowd]] = {}
    for crowd in map(_Crowd, sources.estimates, sources.distributions, ids):
        key = tuple(crowd.estimate.get(key) for key in ("question_id", "question", "answer", "type"))
        questions.setdefault(key, []).append(crowd)
    return list(questions.values())


def _first(questions: list[list[_Crowd]], most: int, extra: int = 0) -> list[list[_Crowd]]:
    totals = accumulate(len(crowds) + extra for crowds in questions)
    return questions[: max(1, sum(total <= most for total in totals))]


def _replies(sources: Sources, questions: list[list[_Crowd]]) -> list[list[Row]]:
    """Each question's share, taken from its crowds in turn."""
    share, runs = max(1, _MOST_REPLIES // len(questions)), {source.name: source.run for source in sources.runs}
    wanted: dict[str, dict[str, Row]] = {name: {} for name in runs}
    turns = [_in_turn(crowds, place * share)[:share] for place, crowds in enumerate(questions)]
    for crowd in (crowd for crowds in turns for crowd in crowds):
        wanted[crowd.estimate["source"]][str(crowd.id)] = crowd.estimate
    found = {name: telling_replies(run, wanted[name]) for name, run in runs.items() if run}
    chosen = []
    for crowds in turns:
        each = [[(crowd, row) for row in found[crowd.estimate["source"]][str(crowd.id)]] for crowd in crowds]
        taken = [pair for turn in zip_longest(*each) for pair in turn if pair][:share]
        chosen.append(sorted(taken, key=lambda pair: sources.label_of(pair[0].estimate)))
    pairs = [pair for taken in chosen for pair in taken]
    texts = {
        name: read_texts(run, [_key(row) for crowd, row in pairs if crowd.estimate["source"] == name])
        for name, run in runs.items()
        if run
    }
    size = max(_SHORTEST_REPLY, min(_LONGEST_REPLY, _REPLY_BYTES // (len(pairs) or 1)))
    return [
        [
            _quoted(sources, crowd.estimate, row | texts[crowd.estimate["source"]][_key(row)], size)
            for crowd, row in taken
        ]
        for taken in chosen
    ]


def _in_turn(crowds: list[_Crowd], start: int) -> list[_Crowd]:
    stored = [crowd for crowd in crowds if crowd.id]
    start %= len(stored) or 1
    return stored[start:] + stored[:start]


def _key(row: Row) -> tuple[str, int]:
    return row["crowd_id"], row["sample_index"]


def _quoted(sources: Sources, estimate: Row, row: Row, size: int) -> Row:
    answer = row["label"] if row["value"] is None else row["value"]
    faults = dict.fromkeys(
        each.replace("_", " ") for each in (row["status"], row["ending"]) if each not in ("ok", "stop")
    )
    facts = [
        *[sources.label_of(estimate)] * (sources.n_groups > 1),
        "greedy" if row["sample_index"] == GREEDY_INDEX else f"sample {row['sample_index']}, {row['why']}",
        *(fault for fault in faults if fault != "other"),
        *[f"read as {answer_text(answer)}"] * (answer is not None),
    ]
    return {key: estimate[key] for key in (*KEY, "question_id")} | {
        "sample_index": row["sample_index"],
        "status": row["status"],
        "answer_read": answer,
        "about": " · ".join(facts),
        "text": _fitted(row["text"], size),
        "extraction_text": row["extraction_text"] and _fitted(row["extraction_text"], size // 4),
    }


def _fitted(text: str, size: int) -> str:
    """About so many bytes of the page. The end, where the answer stands, is kept."""
    text = plain(text)
    return shortened(text, max(20, size * len(text) // (len(escape(text).encode()) or 1)), " […] ")


def _estimates_table(sources: Sources) -> Table:
    rows = [
        sources.columns_of(row)
        | {"Question": row["question_id"], "Read": row["n_read"]}
        | {key.title(): row[key] for key in ("answer", "median", "mode", "mean", "greedy")}
        | {"95% interval": span_cell(row["low"], row["high"])}
        for row in sources.estimates
    ]
    hidden = ("is_people", "greedy_reason")  # the reason quotes a server
    data = [{key: value for key, value in row.items() if key not in hidden} for row in sources.estimates]
    caption = "Estimates. The interval is for the crowd's own median: it does not say where the truth lies."
    return Table("estimates", caption, rows, data, on_page=False)


def _replies_table(replies: list[Row]) -> Table:
    rows = [{"Question": row["question_id"], "Reply": row["about"], "Text": line(row["text"], 400)} for row in replies]
    data = [{key: value for key, value in row.items() if key != "about"} for row in replies]
    return Table("replies", "A few replies, the long ones shortened.", rows, data, on_page=False)
