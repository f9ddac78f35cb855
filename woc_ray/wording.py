"""Counts and money in words, the same in a message, a terminal and a report."""


def counted(count: int, one: str, many: str | None = None) -> str:
    """As in "1 reply is" and "1,200 replies are". Without `many`, the plural takes an s."""
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def dollars(amount: float) -> str:
    places = 2 if amount >= 1 or not amount else 4 if amount >= 1e-3 else 6
    return f"${amount:,.{places}f}"
