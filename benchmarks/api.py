"""`woc run` on real Ray and the real SDKs, against the loopback server of the tests.

python -m benchmarks.api [limits] [faults] [kills] [seeds]
"""

import os
import random
import signal
import sys
import tempfile
import time
from contextlib import contextmanager

import woc_ray
from tests.fake_api import TRANSIENT, FakeApi
from tests.helpers import assert_every_index_once, ctrl_c, sampled, started, wait_for, woc

RPM, SECONDS = 3000, 45


@contextmanager
def server():
    with FakeApi() as api, tempfile.TemporaryDirectory() as out:
        os.environ.update(api.environment, RAY_ADDRESS="local")
        luck = random.Random(1)
        api.honours_n, api.delay = False, lambda call: luck.uniform(0.2, 1.0)
        yield api, out


def limits():
    """Use is what the server accepted in the 45 seconds from the very first request, over what it would have."""
    for name, model, flags, stated in [
        ("given with --rpm", "openai:x", ["--rpm", RPM], False),
        ("learnt from OpenAI's headers", "openai:x", [], True),
        ("learnt from Anthropic's headers", "anthropic:x", [], True),
        ("found by backing off", "openai:x", [], False),
    ]:
        with server() as (api, out):
            api.rpm, api.states_limits = RPM, stated
            with started("run", "marbles", "-m", model, "-n", 1000, "--out", out, *flags) as process:
                wait_for(lambda: api.count)
                time.sleep(SECONDS + 1)
                ctrl_c(process)
                process.communicate()
            calls = [call for call in api.calls if call.at < api.calls[0].at + SECONDS]
            refused = sum(call.status == 429 for call in calls)
            used = (len(calls) - refused) / (RPM / 60 * SECONDS)
            print(f"limit {name}: {used:.1%} used, {refused} of {len(calls)} refused ({refused / len(calls):.2%})")


def faults():
    with server() as (api, out):
        luck = random.Random(2)
        api.delay = lambda call: 0.02
        api.fault = lambda call: luck.choice(list(TRANSIENT.values()))() if luck.random() < 0.2 else None
        done = woc("run", "marbles", "-m", "openai:x", "-m", "anthropic:x", "-n", 100, "--out", out)
        assert done.returncode == 0, done.stderr
        assert_every_index_once(out, 100, crowds=30)
        failed = api.count - len(api.answered)
        print(f"faults: {failed} of {api.count} requests failed ({failed / api.count:.0%}); every index is there once")


def kills():
    with server() as (api, out):
        command = ["run", "marbles", "-m", "openai:x", "-n", 80, "--rpm", RPM, "--out", out]
        for kill in (1, 2, 3):
            first = api.count
            with started(*command) as process:
                wait_for(lambda: api.count > first + 250)  # noqa: B023
                killed_at = time.monotonic()
                os.killpg(process.pid, signal.SIGKILL)
            time.sleep(1.5)
            kept = set(woc_ray.load(out).samples.text)
            lost = [call for call in api.calls[first:] if not kept.intersection(call.texts)]
            ages = [killed_at - call.answered_at for call in lost if call.answered_at and call.answered_at < killed_at]
            print(
                f"kill {kill}: lost {len(lost) - len(ages)} requests in flight and {len(ages)} replies, "
                f"the oldest {max(ages, default=0):.2f} s old"
            )
        assert woc(*command).returncode == 0
        assert_every_index_once(out, 80, crowds=15)
        print("after the kills every index is there once")


def seeds():
    with server() as (api, out):
        api.honours_n = True
        for n in (300, 1000):
            assert woc("run", "marbles", "-m", "openai:x", "-n", n, "--out", out).returncode == 0
        texts = sampled(out).text
        print(f"seeds: {texts.duplicated().sum()} repeats among {len(texts)} samples, after raising -n")


if __name__ == "__main__":
    for benchmark in (limits, faults, kills, seeds):
        if benchmark.__name__ in sys.argv or len(sys.argv) == 1:
            benchmark()
