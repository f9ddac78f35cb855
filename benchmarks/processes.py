"""Finding and measuring the processes of a command."""

from collections import Counter
from contextlib import suppress

import psutil


def family(pid):
    """A process and its descendants; none once it has gone."""
    with suppress(psutil.Error):
        parent = psutil.Process(pid)
        return [parent, *parent.children(recursive=True)]
    return []


def is_alive(process):
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def footprint(processes):
    """Memory in MB. PSS splits shared pages, so other programs move it; the heap is the pages backed by no file."""
    total = Counter()
    for process in processes:
        with suppress(psutil.Error):
            memory = process.memory_full_info()
            total.update(
                pss=memory.pss / 1e6,
                heap=(memory.rss - memory.shared) / 1e6,
                descriptors=process.num_fds(),
                threads=process.num_threads(),
            )
    return total
