import subprocess
import sys

PROGRAM = """
import signal, sys
from woc_ray.runtime.stand_in import leave_a_stand_in
leave_a_stand_in()
signal.signal(signal.SIGINT, lambda *_: print("asked to stop", flush=True))
print("running", flush=True)
print(input(), flush=True)
sys.exit(130)
"""


def job():
    return subprocess.Popen([sys.executable, "-c", PROGRAM], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def test_the_exit_status_is_the_commands():
    with job() as stand_in:
        stand_in.communicate("done")
    assert stand_in.returncode == 130


def test_the_command_is_asked_once_to_stop_and_outlives_the_kill_that_follows():
    with job() as stand_in:
        assert stand_in.stdout.readline() == "running\n"
        stand_in.terminate()
        assert stand_in.stdout.readline() == "asked to stop\n"
        stand_in.kill()
        stand_in.wait()
        print("stored", file=stand_in.stdin, flush=True)
        assert stand_in.stdout.read() == "stored\n"
