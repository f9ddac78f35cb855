"""The soak's server. It fails some requests, names each reply, and remembers a few numbers about each request."""

import random
import time
from dataclasses import dataclass

from benchmarks.million import fast_replies
from tests.fake_api import INPUT_TOKENS, OUTPUT_TOKENS, TRANSIENT, FakeApi

FAULTS = TRANSIENT | {"hang": lambda: "hang"}
FAILING, WITHOUT_A_NUMBER = 0.1, 0.002  # shares of the requests, and of the replies
TIMEOUT = 20  # seconds, after which the run gives up on a request that hangs
PRICES = {"input": 1, "output": 4}


@dataclass(slots=True)
class Seen:
    """`ended_at` is when it was answered or failed, or would time out."""

    at: float
    ended_at: float
    is_extraction: bool
    fault: str | None
    replies: int = 0


class FaultyApi(FakeApi):
    def __init__(self, seed):
        super().__init__()
        self.seen = {}
        self._luck, self._text = random.Random(seed), fast_replies()
        self.keeps_calls, self.fault, self.reply = False, self._fault, self._reply
        self.delay = lambda call: self._luck.uniform(0.05, 0.5)

    @property
    def bill(self):
        answered = [seen.replies for seen in self.seen.values() if seen.replies]
        return (len(answered) * INPUT_TOKENS * PRICES["input"] + sum(answered) * OUTPUT_TOKENS * PRICES["output"]) / 1e6

    def _fault(self, call):
        fault = self._luck.choice(list(FAULTS)) if self._luck.random() < FAILING else None
        ended_at = call.at + (TIMEOUT if fault == "hang" else 0 if fault else 0.5)
        self.seen[call.number] = Seen(call.at, ended_at, call.is_extraction, fault)
        return FAULTS[fault]() if fault else None

    def _reply(self, call, seed):
        """It starts with the request's number and its own."""
        seen = self.seen[call.number]
        seen.replies, seen.ended_at = seen.replies + 1, time.monotonic()
        if seen.is_extraction:
            return "42"
        name = "".join(
            chr(ord("a") + int(digit)) if digit != "_" else digit for digit in f"{call.number}_{seen.replies}"
        )
        if self._luck.random() < WITHOUT_A_NUMBER:
            return f"{name} It is hard to say."
        return f"{name} {self._text(call, self._luck.getrandbits(32))}"


def request_of(name):
    """The number of the request that a reply came from. It is spelt in letters, lest it be read as the answer."""
    return int("".join(str(ord(letter) - ord("a")) for letter in name.partition("_")[0]))
