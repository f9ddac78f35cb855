"""Reading a folder's stored replies again, with today's reader and no model.

Files are replaced one by one, each by a rename. From before the first until after the last, run.json says so, and
nothing but another reread opens the folder.
"""

from collections import Counter
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.parquet as pq

from woc_ray.answers import reader_version
from woc_ray.errors import InputError
from woc_ray.sampling.journal import LOCK_WAIT
from woc_ray.sampling.rows import read_again
from woc_ray.store.folder import Folder
from woc_ray.store.log import SAMPLE_LOG, read_sealed
from woc_ray.store.manifest import HALF_REREAD, READER, Manifest, read_manifest
from woc_ray.store.state import read_state
from woc_ray.types import Form, Row

_ANSWER = ("status", "value", "label", "source")
_READ = ["crowd_id", "text", "ending", "extraction_text", "extraction_ending", *_ANSWER]
_COUNTS = ("replies", "changed", "different", "now_read", "now_unread")

Changes = dict[int, tuple[object, ...]]  # the new answer columns, by the row's number in its batch


def reread(folder: Folder) -> Row:
    """Gives the counts that `woc reread --json` prints."""
    _manifest_of(folder)  # first, since a lock would create the folder
    with folder.locked("run"), folder.locked("journal", LOCK_WAIT):
        folder.delete_drafts()
        manifest = _manifest_of(folder)
        counts = _Rereading(folder, manifest).carry_out()
    newest = max(reader_version(question.form) for question in manifest.study.questions)
    return {"folder": folder.location, "reader_version": newest} | {name: counts[name] for name in _COUNTS}


def _manifest_of(folder: Folder) -> Manifest:
    if manifest := read_manifest(folder, to_reread=True):
        return manifest
    raise InputError(f"There is no run in {folder.location}. Name a folder that `woc run` or `woc ask` wrote.")


class _Rereading:
    def __init__(self, folder: Folder, manifest: Manifest) -> None:
        self._folder, self._manifest = folder, manifest
        forms = {question.id: question.form for question in manifest.study.questions}
        self._ways = {
            crowd_id: (forms[entry.question_id], entry.fingerprint["extraction mode"] == "always")
            for crowd_id, entry in manifest.crowds.items()
        }
        self._counts: Counter[str] = Counter()

    def carry_out(self) -> Counter[str]:
        for name in SAMPLE_LOG.sealed_files(self._folder):
            self._reread_sealed(name)
        absorbed = SAMPLE_LOG.last_absorbed(self._folder)
        numbers = [number for number in SAMPLE_LOG.journal_numbers(self._folder) if number > absorbed]
        for number, rows in zip(numbers, SAMPLE_LOG.read_journal(self._folder, numbers), strict=True):
            if changes := self._changes(rows):
                self._set_versions(dict.fromkeys(self._ways, HALF_REREAD))
                SAMPLE_LOG.append(self._folder, number, _with(changes, rows))
        if any(entry.until for entry in self._manifest.crowds.values()):  # other answers can settle elsewhere
            tallies = read_state(self._folder, self._manifest).tallies
            for crowd_id, entry in self._manifest.crowds.items():
                entry.stopping_index = tallies[crowd_id].stopping_index
        self._set_versions({crowd_id: reader_version(form) for crowd_id, (form, _) in self._ways.items()})
        return self._counts

    def _reread_sealed(self, name: str) -> None:
        """Only the new answers are held, so the texts are scanned again if the file has to be replaced."""
        changes = [self._changes(rows) for rows in read_sealed(self._folder, name)]
        if any(changes):
            self._set_versions(dict.fromkeys(self._ways, HALF_REREAD))
            with self._folder.open(name) as old:
                schema = pq.read_schema(old)
            with self._folder.writing(name) as file, pq.ParquetWriter(file, schema, compression="zstd") as out:
                for rows, changed in zip(read_sealed(self._folder, name), changes, strict=True):
                    out.write_batch(_with(changed, rows))

    def _changes(self, rows: pa.RecordBatch) -> Changes:
        changes = {}
        for number, old in enumerate(rows.select(_READ).to_pylist()):
            if old["status"] == "pending" or old["crowd_id"] not in self._ways:
                continue  # a pending reply is read when its extraction step has run
            new = _as_read_today(old, *self._ways[old["crowd_id"]])
            self._count(old, new)
            if new != old:
                changes[number] = tuple(new[column] for column in _ANSWER)
        return changes

    def _count(self, old: Row, new: Row) -> None:
        self._counts["replies"] += 1
        if (old["value"], old["label"]) != (new["value"], new["label"]):
            kind = "now_read" if old["status"] != "ok" else "now_unread" if new["status"] != "ok" else "different"
            self._counts.update(["changed", kind])

    def _set_versions(self, versions: Mapping[str, int | str]) -> None:
        crowds = self._manifest.crowds
        if any(crowds[crowd_id].fingerprint.get(READER) != version for crowd_id, version in versions.items()):
            for crowd_id, version in versions.items():
                crowds[crowd_id].fingerprint[READER] = version
            self._manifest.record_versions()
            self._manifest.save(self._folder)


def _as_read_today(row: Row, form: Form, always_extracts: bool) -> Row:
    """A run would not have asked for the extraction step of a reply that it could read, so the reply comes first."""
    if row["extraction_ending"] and not always_extracts:
        alone = read_again(row | {"extraction_ending": None}, form)
        if alone["status"] == "ok":
            return alone | {"extraction_ending": row["extraction_ending"]}
    return read_again(row, form)


def _with(changes: Mapping[int, tuple[object, ...]], rows: pa.RecordBatch) -> pa.RecordBatch:
    for place, column in enumerate(_ANSWER if changes else ()):
        values, field = rows[column].to_pylist(), rows.schema.field(column)
        for number, answer in changes.items():
            values[number] = answer[place]
        rows = rows.set_column(rows.schema.get_field_index(column), field, pa.array(values, field.type))
    return rows
