"""What --until came to, in words."""

from collections import Counter
from collections.abc import Iterator

from woc_ray.analysis.estimates import total
from woc_ray.types import NUMERIC_TYPES, Row

_STOPS = {"settled": "settled", "ceiling": "hit the ceiling", "open": "still open"}


def stop_of(row: Row) -> str:
    return row["stopping"] or ("open" if row["until"] else "-")


def stopping_notes(rows: list[Row]) -> Iterator[str]:
    """For one member's estimates."""
    for margin in dict.fromkeys(row["until"] for row in rows if row["until"]):
        crowds = [row for row in rows if row["until"] == margin]
        stops, saved = Counter(map(stop_of, crowds)), total(crowds, "n_saved")
        ceiling = saved + sum(map(_not_saved, crowds))
        outcome = ", ".join(f"{stops[stop]:,} {what}" for stop, what in _STOPS.items() if stops[stop])
        saving = f"That saved {saved:,} of {ceiling:,} samples ({saved / ceiling:.0%})" if saved else "Nothing saved"
        yield f"Until within {margin}: {outcome}. {saving}."
        yield from dict.fromkeys(_advice(row) for row in crowds if row["stopping"] == "ceiling")


def _not_saved(row: Row) -> int:
    """The samples that are stored or still to draw. The greedy reply is not one."""
    return int(row["n"] + row["n_ahead"] + row["n_missing"] - (row["greedy_status"] is None))


def _advice(row: Row) -> str:
    if row["type"] not in NUMERIC_TYPES:
        return "Answers that are not numbers have no median, and are drawn to the ceiling."
    if not row["n_read"]:
        return "A crowd that gives no answer cannot settle."
    if row["until"].endswith("%") and not row["median"]:
        return "A percentage of a median of zero is no margin. Give an absolute one, without the % sign."
    return "A larger -n carries on from the ceiling. A crowd split evenly between two far answers never settles."
