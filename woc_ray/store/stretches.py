"""A large batch of samples, cut into stretches of consecutive indexes that a tally can count at a stroke."""

from collections.abc import Collection, Iterable, Iterator
from itertools import pairwise, product
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from woc_ray.lazy import pc
from woc_ray.store.tally import Stretch


def joined(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.RecordBatch]:
    """The same rows in batches of about this size. Crowds advance together, so a small one holds little of each."""
    held, count = [], 0
    for rows in batches:
        held.append(rows)
        count += rows.num_rows
        if count >= size:
            yield from pa.Table.from_batches(held).combine_chunks().to_batches()
            held, count = [], 0
    if count:
        yield from pa.Table.from_batches(held).combine_chunks().to_batches()


def stretches(rows: pa.RecordBatch, unsorted: Collection[str]) -> Iterator[tuple[str, Stretch]]:
    """Each crowd's rows by index, repeats in order of arrival. The `unsorted` crowds keep that order throughout."""
    if not rows.num_rows:
        return
    crowds, names = _coded(rows["crowd_id"])
    indexes = rows["sample_index"].to_numpy()
    is_unsorted = np.array([name in unsorted for name in names])
    order = np.lexsort((np.where(is_unsorted[crowds], 0, indexes), crowds))
    crowds, indexes = crowds[order], indexes[order]
    is_start = (np.diff(crowds) != 0) | (np.diff(indexes) != 1) | (indexes[1:] == 0)  # the greedy reply stands alone
    bounds = [0, *(np.flatnonzero(is_start) + 1).tolist(), len(order)]
    numbers, labels = (rows[name].take(order) for name in ("value", "label"))
    values = np.where(numbers.is_valid().to_numpy(False), numbers.to_numpy(False), np.array(None)).tolist()
    words, kinds = labels.to_numpy(False).tolist(), _kinds(rows)[order].tolist()
    for start, end in pairwise(bounds):
        yield names[crowds[start]], Stretch(int(indexes[start]), values[start:end], words[start:end], kinds[start:end])


def _kinds(rows: pa.RecordBatch) -> NDArray[np.object_]:
    """Each row's status, ending and source, as one of a few shared tuples."""
    codes, names = zip(*(_coded(rows[name]) for name in ("status", "ending", "source")), strict=True)
    kinds: NDArray[np.object_] = np.fromiter(product(*names), object)
    return np.asarray(kinds.take(np.ravel_multi_index(codes, [len(each) for each in names])))


def _coded(column: pa.Array) -> tuple[NDArray[np.int32], list[Any]]:
    encoded = pc.dictionary_encode(column, null_encoding="encode")
    return encoded.indices.to_numpy(), encoded.dictionary.to_pylist()
