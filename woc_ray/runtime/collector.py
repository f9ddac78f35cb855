"""Python's garbage collector, in the processes that are ours alone."""

import gc

_OBJECTS_BETWEEN_COLLECTIONS = 20_000


def collect_less_often() -> None:
    """By default it runs every few requests and throughout the imports, and finds nearly everything still in use."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
