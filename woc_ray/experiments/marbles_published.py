"""The table of errors that the MARBLES paper published, with one standard error each way."""

import csv
import re
from importlib.resources import files

from woc_ray.types import Row

CITATION = (
    "Chuang, Harlalka, Narendran, Cheung, Gao, Suresh, Hu and Rogers, “Probing LLM World Models: Enhancing "
    "Guesstimation with Wisdom of Crowds Decoding”, arXiv 2501.17310, first version"
)


def errors() -> list[Row]:
    """A row per condition, model and method. Two base models' greedy error is infinite, as published."""
    rows = csv.DictReader((files(__package__) / "marbles-published.csv").read_text(encoding="utf-8").splitlines())
    return [row | {key: float(row[key]) if row[key] else None for key in ("error", "low", "high")} for row in rows]


def is_same_model(ours: str, published: str) -> bool:
    """Whether 'vllm:meta-llama/Meta-Llama-3.1-8B' is the paper's 'llama-3.1-8b'."""
    return _bare(ours.partition(":")[2].rpartition("/")[2]) == _bare(published)


def _bare(name: str) -> str:
    return re.sub("^meta-|-hf$", "", name.lower())
