"""Python's garbage collector, in the processes that are ours alone."""

import gc
import threading

_OBJECTS_BETWEEN_COLLECTIONS = 20_000
_SECONDS_OF_IMPORTS = 5


def collect_less_often() -> None:
    """By default it runs throughout the imports and every few requests, and finds nearly everything still in use."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    gc.disable()
    timer = threading.Timer(_SECONDS_OF_IMPORTS, gc.enable)
    timer.daemon = True
    timer.start()
