"""Counts and money in words, the same in a message, a terminal and a report."""

import re


def counted(count: int, one: str, many: str | None = None) -> str:
    """As in "1 reply" and "1,200 replies". Without `many`, the plural takes an s."""
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def agreeing(count: int, phrase: str) -> str:
    """A phrase of ours in which [is|are] marks the words for one and for any other count."""
    return re.sub(r"\[([^][|]*)\|([^][|]*)]", r"\1" if count == 1 else r"\2", phrase)


def dollars(amount: float) -> str:
    places = 2 if amount >= 1 or not amount else 4 if amount >= 1e-3 else 6
    return f"${amount:,.{places}f}"
