"""A few replies to read, found without reading the text of the others."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from woc_ray.analysis.contents import Contents
from woc_ray.store.folder import Folder
from woc_ray.store.log import SAMPLE_LOG
from woc_ray.store.state import Key, read_consistently
from woc_ray.types import GREEDY_INDEX, Row

AMONG_FIRST = 50  # these lie together in the first files, whatever the size of the run
_KEY = ["crowd_id", "sample_index"]
_OUTCOME = [*_KEY, "value", "label", "status", "ending", "source"]
_TEXT = [*_KEY, "text", "extraction_text"]


def telling_replies(run: Contents, estimates: Mapping[str, Row]) -> dict[str, list[Row]]:
    """For each of these crowds, a typical reply, the greedy one, one without an answer and an extreme one. No text."""
    early: dict[str, list[Row]] = read_consistently(run.folder, lambda: _early_rows(run.folder, estimates))
    return {
        crowd_id: _chosen([row for row in early[crowd_id] if row["sample_index"] < tally.frontier], estimate)
        for crowd_id, estimate in estimates.items()
        for tally in [run.state.tallies[crowd_id]]
    }


def read_texts(run: Contents, wanted: Collection[Key]) -> dict[Key, Row]:
    """Of replies that `telling_replies` chose."""
    keys = pa.array([f"{crowd_id} {index}" for crowd_id, index in wanted], pa.string())
    rows = read_consistently(run.folder, lambda: list(_rows_with(run.folder, keys)))
    return {(row["crowd_id"], row["sample_index"]): row for row in rows}


def _early_rows(folder: Folder, crowd_ids: Collection[str]) -> dict[str, list[Row]]:
    early = defaultdict(list)
    wanted = (pc.field("sample_index") < AMONG_FIRST) & (pc.field("status") != "pending")
    wanted &= pc.field("crowd_id").isin(pa.array(list(crowd_ids), pa.string()))
    for rows in SAMPLE_LOG.scan(folder, _OUTCOME):
        for row in pa.Table.from_batches([rows]).filter(wanted).to_pylist():
            early[row["crowd_id"]].append(row)
    return early


def _chosen(rows: list[Row], estimate: Row) -> list[Row]:
    rows = sorted(rows, key=lambda row: row["sample_index"])
    samples = [row for row in rows if row["sample_index"] != GREEDY_INDEX]
    numbers, median = [row for row in samples if row["value"] is not None], estimate["median"] or 0
    by_distance = sorted(numbers, key=lambda row: abs(row["value"] - median))
    labelled = sorted((row for row in samples if row["label"]), key=lambda row: row["label"] != estimate["mode"])
    candidates = {
        "near the median": by_distance[:1],
        "a common answer": labelled[:1],
        "greedy": [row for row in rows[:1] if row["sample_index"] == GREEDY_INDEX],
        "no answer": [row for row in samples if row["status"] != "ok"][:1],
        "far from the median": [row for row in by_distance[-1:] if row["value"] != by_distance[0]["value"]],
    }
    return [row | {"why": why} for why, found in candidates.items() for row in found]


def _rows_with(folder: Folder, keys: pa.Array) -> Iterator[Row]:
    def are_wanted(rows: pa.Table | pa.RecordBatch) -> pa.Array:
        if not rows.num_rows or pc.min(rows["sample_index"]).as_py() >= AMONG_FIRST:
            return pa.array([], pa.bool_())
        return pc.is_in(
            pc.binary_join_element_wise(rows["crowd_id"], rows["sample_index"].cast(pa.string()), " "), keys
        )

    journal, sealed = SAMPLE_LOG.journal_numbers(folder), SAMPLE_LOG.sealed_files(folder)
    for name in sealed:
        with folder.open(name) as file:
            parquet = pq.ParquetFile(file)
            for group in range(parquet.num_row_groups):
                if pc.any(wanted := are_wanted(parquet.read_row_group(group, _KEY, use_threads=False))).as_py():
                    yield from parquet.read_row_group(group, _TEXT, use_threads=False).filter(wanted).to_pylist()
    journal = [number for number in journal if number > max(sealed.values(), default=0)]
    keyed = zip(journal, SAMPLE_LOG.read_journal(folder, journal, _KEY), strict=True)
    for rows in SAMPLE_LOG.read_journal(folder, [n for n, rows in keyed if pc.any(are_wanted(rows)).as_py()], _TEXT):
        yield from rows.filter(are_wanted(rows)).to_pylist()  # a pending row comes before the row that replaces it
