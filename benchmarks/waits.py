"""What a user waits for: `woc --help`, the first request of `woc ask`, and the end of a run with a stuck request.

python -m benchmarks.waits
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from tests.fake_api import FakeApi
from tests.helpers import assert_every_index_once

WOC = Path(sys.executable).with_name("woc")
QUESTION = "How many golf balls fit in a school bus?"
SCRIPTS = {
    "openai:gpt-4o-mini": "import openai; openai.OpenAI().chat.completions.create(model='gpt-4o-mini', {})",
    "anthropic:claude-haiku-4-5": "import anthropic; anthropic.Anthropic().messages.create(model='x', {})",
}
ARGUMENTS = f"max_tokens=600, messages=[dict(role='user', content={QUESTION!r})]"


def seconds_of(command, until=time.monotonic):
    with tempfile.TemporaryDirectory() as scratch:
        began = time.monotonic()
        subprocess.run(command, cwd=scratch, check=True, capture_output=True)
        return until() - began


def compare(name, ours, plain, measure, turns):
    measure(ours), measure(plain)  # for the disk's cache
    own, other = zip(*((measure(ours), measure(plain)) for _ in range(turns)), strict=True)
    ratio = median(a / b for a, b in zip(own, other, strict=True))
    print(f"| {name} | {median(own):.3f} s | {median(other):.3f} s | {ratio:.2f} |", flush=True)


def stuck_request(api, name, **settings):
    """How long the run goes on after its last reply but one. Replies come at 300 tokens a second."""
    api.calls, api.count, api.honours_n = [], 0, False
    api.usage = {"completion_tokens": 300}
    api.delay, api.fault = lambda call: 1, lambda call: "hang" if call.number == 295 else None
    with tempfile.TemporaryDirectory() as scratch:
        study = {"questions": [QUESTION], "n": 300, "models": [{"name": "openai:x", **settings}]}
        Path(scratch, "study.yaml").write_text(repr(study))
        subprocess.run([WOC, "run", "study.yaml", "--out", "run"], cwd=scratch, check=True, capture_output=True)
        assert_every_index_once(f"{scratch}/run", 300)
    *_, last_but_one, last = sorted(call.answered_at for call in api.answered)
    print(f"Idle behind a stuck request, {name}: {last - last_but_one:.1f} s", flush=True)


def main():
    with FakeApi() as api:
        os.environ.update(api.environment)
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

        def until_first_request(command):
            api.calls = []
            return seconds_of(command, until=lambda: api.calls[0].at)

        print("| Wait | Ours | Plain | Ratio |")
        compare("`woc --help`", [WOC, "--help"], [sys.executable, "-c", "pass"], seconds_of, 30)
        for model, script in SCRIPTS.items():
            ours, plain = [WOC, "ask", QUESTION, "-m", model], [sys.executable, "-c", script.format(ARGUMENTS)]
            compare(f"First request, {model}", ours, plain, until_first_request, 9)
        stuck_request(api, "by default")
        stuck_request(api, "with the usual time-out alone", timeout=20 + 1024 / 20)


if __name__ == "__main__":
    main()
