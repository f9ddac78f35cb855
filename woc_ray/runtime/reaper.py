"""A script that ends embedded Ray's processes once the driver is gone, however it went.

Ray's agents would outlive a killed driver by a minute. The first line of input names Ray's processes; the end of
input means that the driver has exited. Its argument, if any, is Ray's temporary folder, which it then deletes.
"""

import os
import shutil
import sys
import threading
import time
from contextlib import suppress

import psutil


def main() -> None:
    processes: set[psutil.Process] = set()  # a Process knows its start time, so a reused id is never hit
    for pid in sys.stdin.readline().split():
        with suppress(psutil.Error):
            processes.add(psutil.Process(int(pid)))
    roots = list(processes)
    driver = threading.Thread(target=sys.stdin.read)
    driver.start()
    while True:
        was_alive = driver.is_alive()
        processes = {process for process in processes if process.is_running()}
        for root in roots:
            with suppress(psutil.Error):
                processes.update(root.children(recursive=True))
        if not was_alive:
            break
        driver.join(3)
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    for folder in sys.argv[1:]:
        _delete(folder)


def _delete(folder: str) -> None:
    for _ in range(10):  # a dying process may add a last file
        shutil.rmtree(folder, ignore_errors=True)
        if not os.path.exists(folder):
            return
        time.sleep(0.1)


if __name__ == "__main__":
    main()
