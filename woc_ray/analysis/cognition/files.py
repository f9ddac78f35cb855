"""Reading the authors' tables. A file that is not as they published it is named in the error."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from woc_ray.errors import InputError, one_line
from woc_ray.experiments.cognition.data import USE_A_COPY, data_file


@contextmanager
def table(folder: Path, name: str, separator: str = ",") -> Iterator[pd.DataFrame]:
    """What goes wrong inside the block is blamed on this file. A CSV file's cells are text, or missing."""
    path = data_file(folder, name)
    try:
        yield _r_data(path) if path.suffix == ".RData" else _csv(path, separator)
    except (KeyError, ValueError, OSError) as error:
        cause = f"it lacks {one_line(error, 80)}" if isinstance(error, KeyError) else one_line(error, 160)
        raise InputError(f"Cannot use {path}: {cause}. Leave out --data to download it, or {USE_A_COPY}.") from None


def where(rows: pd.DataFrame, **values: str) -> pd.DataFrame:
    for column, value in values.items():
        rows = rows[rows[column] == value]
        if rows.empty:
            raise ValueError(f"no row has {column} = {value}")
    return rows


def numbers(column: pd.Series) -> pd.Series:
    values = column.astype(float)
    if np.isinf(values).any():
        raise ValueError(f"{column.name} holds an infinite value")
    return values


def ids(column: pd.Series) -> pd.Series:
    """Whole numbers as text, whether they were saved as 7 or as 7.0."""
    if column.isna().any():
        raise ValueError(f"a row has no {column.name}")
    return numbers(column).astype(int).astype(str)


def by_item(rows: pd.DataFrame, items: pd.Series) -> pd.DataFrame:
    if items.duplicated().any():
        raise ValueError(f"image {items[items.duplicated()].iloc[0]} has two rows for one question")
    return rows.set_index(items.rename("item"))


def _csv(path: Path, separator: str) -> pd.DataFrame:
    missing = ["", "NA", "nan"]
    return pd.read_csv(path, sep=separator, dtype=str, keep_default_na=False, na_values=missing, encoding="utf-8-sig")


def _r_data(path: Path) -> pd.DataFrame:
    import rdata

    try:
        with warnings.catch_warnings(action="ignore"):
            (rows,) = rdata.read_rda(path).values()
        return pd.DataFrame(rows)
    except Exception as error:  # the parser lets the errors of zlib and struct through, among others
        raise ValueError(f"it is not one table of R data ({one_line(error, 80)})") from None
