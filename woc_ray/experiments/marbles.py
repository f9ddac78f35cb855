"""MARBLES: how many marbles, M&Ms or quarters fill each of five containers.

The questions, true answers and prompts are those of Chuang, Harlalka, Narendran, Cheung, Gao, Suresh, Hu and Rogers,
"Probing LLM World Models: Enhancing Guesstimation with Wisdom of Crowds Decoding", arXiv 2501.17310.
Each true answer is the median of three counts. The prompts are the defaults of `Variant`.
"""

import csv
from importlib.resources import files

from woc_ray.study import Question


def questions() -> list[Question]:
    rows = csv.DictReader((files(__package__) / "marbles.csv").read_text(encoding="utf-8").splitlines())
    return [Question(id=row["id"], question=row["question"], answer=float(row["answer"])) for row in rows]
