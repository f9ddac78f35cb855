import random

import pyarrow as pa
import pytest

from woc_ray.stopping import Margin
from woc_ray.store import state
from woc_ray.store.tally import Outcome, Tally, rebatched
from woc_ray.types import SAMPLES

COLUMNS = pa.schema([SAMPLES.field(name) for name in ("crowd_id", "sample_index", *Outcome._fields)])
OUTCOMES = [
    *(Outcome(value, None, "ok", "stop", "reply") for value in (0.0, -0.0, 9.0, 10.0, 10.0, 10.0, 11.0, 1e300)),
    *(Outcome(None, label, "ok", "other", "extraction") for label in ("", "yes", "no")),
    Outcome(3.0, "three", "ok", "stop", "reply"),
    Outcome(None, None, "unreadable", "stop", None),
    Outcome(None, None, "cut_off", "cut_off", None),
]
PENDING = Outcome(None, None, "pending", "stop", None)


def batch_of(rows):
    named = [{"crowd_id": crowd, "sample_index": index, **outcome._asdict()} for crowd, index, outcome in rows]
    return pa.RecordBatch.from_pylist(named, COLUMNS)


def arrivals(luck):
    """More or less in order, with gaps, repeats that disagree, and pending rows."""
    disorder, oddness = luck.choice([0, 3, 100]), luck.choice([0, 0.02, 0.3])
    rows = [
        (crowd, index, PENDING if luck.random() < oddness else luck.choice(OUTCOMES))
        for crowd in "abc"
        for index in range(-1, 50)
        for _ in range(luck.choice([0, 2, 3]) if luck.random() < oddness else 1)
    ]
    return sorted(rows, key=lambda row: row[1] + disorder * luck.random())


def contents(run):
    """The counts' order and the sign of a zero are compared too."""
    tallies = [
        (
            crowd,
            vars(tally) | {"_stopper": tally.sample_limit},
            [repr(list(each)) for each in (tally.values, tally.labels)],
        )
        for crowd, tally in run.tallies.items()
    ]
    return tallies, run.pending


def test_a_batch_counts_exactly_as_its_rows_do_one_at_a_time(monkeypatch):
    monkeypatch.setattr(state, "_MIN_ROWS_TO_SORT", 0)
    monkeypatch.setattr(state, "_MIN_ROWS_PER_CROWD_TO_SORT", 1)
    stopped = 0
    for seed in range(300):
        luck, together, singly = random.Random(seed), state.RunState(), state.RunState()
        for run in (together, singly):
            run.tallies["b"] = Tally(Margin.parse("20%"), seed % 30)
        rows = arrivals(luck)
        while rows:
            for _ in range(luck.choice([0, 0, 4])):
                crowd, index = luck.choice("abc"), luck.randrange(50)
                for run in (together, singly):
                    run.tallies[crowd].give_up(index)
            size = luck.choice([0, 1, 10, 60, 200])
            some, rows = rows[:size], rows[size:]
            together.add_samples(batch_of(some))
            singly._add_one_by_one(batch_of(some))
            assert contents(together) == contents(singly), seed
        stopped += together.tallies["b"].stopping_index is not None
    assert 0 < stopped < 300


@pytest.mark.parametrize(("size", "lengths"), [(1, [3, 3, 3]), (4, [6, 3]), (100, [9])])
def test_rebatched_batches_hold_the_same_rows(size, lengths):
    batches = [batch_of([("a", start + step, PENDING) for step in range(3)]) for start in (0, 3, 6)]
    larger = list(rebatched([*batches, batch_of([])], size))
    assert [rows.num_rows for rows in larger] == lengths
    assert pa.Table.from_batches(larger) == pa.Table.from_batches(batches)
