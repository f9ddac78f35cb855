"""A folder that was damaged or edited is refused by name, or gives the same results. It never gives others."""

import errno
import json
import os
import random
import shutil
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import woc_ray
from tests.helpers import draw, summary
from tests.sampling.test_reread import doubled, upgrade
from woc_ray import InputError
from woc_ray.sampling.reread import reread
from woc_ray.store import open_folder
from woc_ray.store.log import REQUEST_LOG

FIXTURES = Path(__file__).parents[1] / "fixtures"


def copy(fixture="format-1-checksums"):
    shutil.copytree(FIXTURES / fixture, "run")


def first(pattern):
    return min(Path("run").glob(pattern))


def flipped(content, position, bit=0):
    return content[:position] + bytes([content[position] ^ 1 << bit]) + content[position + 1 :]


def everything():
    run = woc_ray.load("run")
    return run.to_dict(), run.samples.to_json(), run.requests.to_json()


def assert_flips_are_noticed(file, positions):
    content, before, luck, errors = file.read_bytes(), everything(), random.Random(1), []
    for position in luck.sample(positions, 40):
        file.write_bytes(flipped(content, position, luck.randrange(8)))
        try:
            assert everything() == before, position
        except InputError as error:
            errors.append(str(error))
    file.write_bytes(content)
    assert len(errors) > 10
    assert all(file.name in error for error in errors)


def bytes_of_values(file):
    parquet = pq.ParquetFile(file)
    column = parquet.metadata.row_group(0).column(parquet.schema_arrow.get_field_index("value"))
    return range(column.dictionary_page_offset, column.dictionary_page_offset + column.total_compressed_size)


@pytest.mark.parametrize(
    "pattern", ["run.json", "batches/*", "journal/sam*", "journal/req*", "samples/*", "requests/*"]
)
def test_a_flipped_bit_changes_no_stored_result(pattern):
    copy()
    assert_flips_are_noticed(first(pattern), range(first(pattern).stat().st_size))


def test_nor_a_new_runs_values(api):
    draw(n=60)
    assert_flips_are_noticed(first("samples/*"), bytes_of_values(first("samples/*")))


def test_nor_values_that_were_read_again(monkeypatch):
    copy("format-1")
    upgrade(monkeypatch, doubled)
    reread(open_folder("run"))
    assert_flips_are_noticed(first("samples/*"), bytes_of_values(first("samples/*")))
    assert_flips_are_noticed(first("journal/samples*"), range(first("journal/samples*").stat().st_size))


def test_the_line_ends_of_windows_are_no_damage():
    copy()
    before = summary()
    for file in Path("run").rglob("*.json"):
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    assert summary() == before


def test_an_edit_of_run_json_is_refused_until_its_checksum_is_deleted(api):
    draw(questions=[{"question": "a", "answer": 930}])
    lines = Path("run/run.json").read_text().replace('"answer": 930', '"answer": 830').splitlines()
    Path("run/run.json").write_text("\n".join(lines))
    with pytest.raises(InputError, match='delete its key "checksum"'):
        summary()
    Path("run/run.json").write_text("\n".join(line for line in lines if '"checksum"' not in line))
    assert summary()["estimates"][0]["answer"] == 830


def crowd(stored):
    return next(iter(stored["crowds"].values()))


EDITS = {
    "a question renamed": lambda stored: stored["study"]["questions"][0].update(id="other"),
    "a model renamed": lambda stored: stored["study"]["models"][0].update(name="openai:other"),
    "a variant renamed": lambda stored: stored["study"]["variants"][0].update(name="other"),
    "a true answer in words": lambda stored: stored["study"]["questions"][0].update(answer="many"),
    "no crowds": lambda stored: stored.pop("crowds"),
    "a crowd removed": lambda stored: stored["crowds"].popitem(),
    "no margin": lambda stored: crowd(stored).update(until="x"),
    "n below one": lambda stored: crowd(stored).update(n=-1),
    "no token cap": lambda stored: crowd(stored)["fingerprint"].pop("token cap"),
    "no format": lambda stored: stored.pop("format"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_a_run_json_that_makes_no_sense_is_refused_without_a_checksum_too(api, edit):
    draw(questions=["a", "b"], n=2)
    stored, sent = json.loads(Path("run/run.json").read_text()), api.count
    del stored["checksum"]
    EDITS[edit](stored)
    Path("run/run.json").write_text(json.dumps(stored))
    for attempt in (summary, lambda: draw(questions=["a", "b"])):
        with pytest.raises(InputError, match=r"run\.json.* is damaged.* Restore it"):
            attempt()
    assert api.count == sent


def test_a_missing_run_json_is_named(api):
    copy()
    Path("run/run.json").unlink()
    for attempt in (summary, draw, lambda: reread(open_folder("run"))):
        with pytest.raises(InputError, match=r"run\.json.* is missing\. Restore it"):
            attempt()


def rewrite(file, change):
    if file.suffix == ".parquet":
        pq.write_table(change(pq.read_table(file)), file)
    else:
        table = change(pa.ipc.open_file(file.read_bytes()).read_all())
        with pa.ipc.new_file(file, table.schema) as out:
            out.write_table(table)


@pytest.mark.parametrize(
    ("pattern", "column"),
    [("samples/*", "value"), ("samples/*", "text"), ("requests/*", "cost"), ("journal/samples*", "status")],
)
def test_a_file_without_a_column_is_named(pattern, column):
    copy()
    rewrite(first(pattern), lambda table: table.drop_columns(column))
    with pytest.raises(InputError, match=f"{first(pattern).name} in run is damaged: it has no column '{column}'"):
        summary()


@pytest.mark.parametrize(("column", "cell"), [("value", "many"), ("sample_index", None)])
def test_a_column_that_holds_something_else_is_refused(column, cell):
    copy()
    rewrite(first("samples/*"), lambda table: table.drop_columns(column).append_column(column, [[cell] * len(table)]))
    with pytest.raises(InputError, match="is damaged"):
        summary()


def test_a_column_of_a_later_release_is_null_in_older_files_and_survives_compaction():
    copy("format-1")
    folder, ledger = open_folder("run"), woc_ray.load("run").requests
    later = replace(REQUEST_LOG, schema=REQUEST_LOG.schema.insert(2, pa.field("later", pa.float64())))
    row = {"request_id": "new", "model": "openai:x", "event": "ok", "created_at": 0, "later": 7.0}
    later.append(folder, 9, pa.RecordBatch.from_pylist([row], later.schema))
    for _ in range(2):
        for columns in (["later"], ["cost", "later", "model"], None):
            found = pa.Table.from_batches(later.scan(folder, columns))
            assert found["later"].to_pylist() == [None] * len(ledger) + [7.0]
        assert woc_ray.load("run").requests.event.tolist() == [*ledger.event, "ok"]  # an older reader skips it
        later.compact(folder, later.journal_numbers(folder))


@pytest.mark.parametrize("directory", ["run", "journal"])
def test_a_read_only_folder_is_refused_before_anything_is_paid_for(api, monkeypatch, directory):
    draw()
    sent = api.count
    monkeypatch.setattr(os, "access", lambda path, mode: Path(path).name != directory)  # no mode would stop root
    with pytest.raises(InputError, match=f"{directory}/ is read-only. Make it writable"):
        draw(n=20)
    assert (api.count, summary()["complete"]) == (sent, True)


@pytest.mark.parametrize(("code", "advice"), [(errno.EROFS, "Make it writable"), (errno.ENOSPC, "Make room")])
def test_the_advice_on_a_failed_write_suits_its_cause(api, monkeypatch, code, advice):
    def fail(descriptor):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(InputError, match=advice):
        draw()
