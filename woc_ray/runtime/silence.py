"""Telling an engine that hangs from one that is slow. Time is passed in."""

from collections.abc import Iterable

from woc_ray.sampling.sampler import WorkerLost
from woc_ray.types import Block

_SLOWEST_TOKEN = 5.0  # seconds


class Silence:
    """How long a replica has had work and finished no reply at all. No single reply is ever timed."""

    def __init__(self) -> None:
        self._since = self._longest_reply = 0.0
        self._load: int | None = None

    def expect(self, blocks: Iterable[Block], now: float) -> None:
        self._since = now
        for block in blocks:
            # A block that was lost gets twice as long, lest a machine that is slower still lose the long replies.
            self._longest_reply = max(self._longest_reply, _SLOWEST_TOKEN * block.crowd.max_tokens * 2**block.losses)

    def check(self, load: int, now: float, start_timeout: float) -> None:
        """`load` is how many samples are unfinished. An engine may warm up for as long as it may take to start."""
        if load != self._load or not load:
            self._load, self._since = load, now
        elif now - self._since > start_timeout + self._longest_reply:
            raise WorkerLost(f"its engine finished no reply in {(now - self._since) / 60:,.0f} minutes")
