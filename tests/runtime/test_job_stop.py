import subprocess
import sys

PROGRAM = """
import signal, sys
from woc_ray.runtime.job_stop import survive_job_stop
survive_job_stop()
signal.signal(signal.SIGINT, lambda *_: print("asked to stop", flush=True))
print("running", flush=True)
print(input(), flush=True)
sys.exit(130)
"""


def job():
    return subprocess.Popen([sys.executable, "-c", PROGRAM], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def test_the_exit_status_is_the_commands():
    with job() as proxy:
        proxy.communicate("done")
    assert proxy.returncode == 130


def test_the_command_is_asked_once_to_stop_and_outlives_the_kill_that_follows():
    with job() as proxy:
        assert proxy.stdout.readline() == "running\n"
        proxy.terminate()
        assert proxy.stdout.readline() == "asked to stop\n"
        proxy.kill()
        proxy.wait()
        print("stored", file=proxy.stdin, flush=True)
        assert proxy.stdout.read() == "stored\n"
