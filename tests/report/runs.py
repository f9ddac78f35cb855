"""Run folders written straight through the store, with whatever answers a test or a benchmark wants."""

from collections import defaultdict

import numpy as np
import pyarrow as pa

from woc_ray.sampling.compiler import compile_crowds
from woc_ray.store import open_folder
from woc_ray.store.log import REQUEST_LOG, SAMPLE_LOG, LogWriter
from woc_ray.store.manifest import Manifest
from woc_ray.study import BaseStudy, label_of
from woc_ray.types import GREEDY_INDEX, REQUESTS, SAMPLES, Image

_BATCH = 10_000


def counting_questions(count, **more):
    return [
        {"id": f"q{i}", "question": f"How many beans fill jar {i}?", "answer": 20 + 7 * i, **more} for i in range(count)
    ]


def lognormal_answers(spread=1.0, digits=2):
    """Each crowd has a bias of its own."""

    def answers(crowd, question):
        random = np.random.default_rng(crowd.first_seed)
        values = (question.answer or 50) * random.lognormal(random.normal(0, spread / 3), spread, crowd.n + 1)
        unit = 10 ** (np.floor(np.log10(values)) + 1 - digits)
        return (np.round(values / unit) * unit).tolist()

    return answers


def store_run(out, questions, answers=None, text=None, compacted=True, cost=1.25, **settings):
    """`answers(crowd, question)` gives the greedy answer and then each sample's: None if unreadable, ... if missing."""
    study = BaseStudy(**{"questions": questions, "models": ["openai:x"], "n": 20, "seed": 1} | settings)
    crowds = list(compile_crowds(study, study.seed, defaultdict(lambda: Image("image/png", b"", 1, 1, "0"))))
    manifest, folder = Manifest(seed=study.seed, study=study), open_folder(out)
    manifest.add_study(study, {crowd.id: entry for crowd, entry in crowds}, ())
    manifest.record_versions()
    manifest.save(folder)
    asked, answers = {question.id: question for question in study.questions}, answers or lognormal_answers()
    given = [(crowd, answers(crowd, asked[crowd.question_id])) for crowd, _ in crowds]
    writer, rows = LogWriter(SAMPLE_LOG, folder), []
    for index in range(GREEDY_INDEX, study.n):  # all crowds advance together, as in a real run
        for crowd, values in given:
            if index + 1 < len(values) and values[index + 1] is not ...:
                rows.append(_row(crowd, index, values[index + 1], text))
            if len(rows) == _BATCH:
                _append(writer, folder, rows, compact=writer.is_due)
                rows = []
    _append(writer, folder, rows, compact=compacted)
    request = {
        "request_id": "r",
        "event": "ok",
        "input_tokens": 1200,
        "output_tokens": 3400,
        "cost": cost,
        "created_at": 0,
    }
    ledger = [request | {"model": label_of(model), "served_model": model.path} for model in study.models]
    REQUEST_LOG.append(folder, 1, pa.RecordBatch.from_pylist(ledger, REQUESTS))
    return out


def _append(writer, folder, rows, compact):
    writer.append(pa.RecordBatch.from_pylist(rows, SAMPLES))
    if compact and (numbers := writer.start_compacting()):
        SAMPLE_LOG.compact(folder, numbers)
        writer.mark_compacted(numbers)


def _row(crowd, index, answer, text):
    return {key: getattr(crowd, key) for key in ("model", "question_id", "variant", "condition")} | {
        "crowd_id": crowd.id,
        "sample_index": index,
        "decoding": "greedy" if index == GREEDY_INDEX else "sample",
        "text": text(answer) if text else f"Reply {index} to {crowd.question_id}. Final answer: {answer}",
        "ending": "stop",
        "status": "unreadable" if answer is None else "ok",
        "label" if isinstance(answer, str) else "value": answer,
        "source": None if answer is None else "reply",
        "attempt": 1,
        "request_id": "r",
        "created_at": 0,
    }
