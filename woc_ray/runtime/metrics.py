"""A run's Ray metrics, each tagged with its model. Prometheus shows them with `ray_` in front."""

from collections import Counter
from functools import cache

import pyarrow as pa
from ray.util import metrics

from woc_ray.sampling.driver import WorkerHandle
from woc_ray.sampling.planner import Block
from woc_ray.sampling.reducer import Reducer
from woc_ray.sampling.worker import WorkerInfo
from woc_ray.types import Failure

_COUNTERS = {
    "samples": ("Replies stored", "status"),
    "tokens": ("Tokens used", "direction"),
    "retries": ("Requests that failed, and blocks that were lost with their worker", "kind"),
}
_GAUGES = {"queue_depth": "Samples in blocks that are queued or being drawn", "replicas": "Replicas that are drawing"}


class MeteredReducer(Reducer):
    """A reducer that also counts its rows in the metrics."""

    def count(self, samples: pa.RecordBatch, requests: pa.RecordBatch) -> None:
        super().count(samples, requests)
        stored = Counter(zip(samples["model"].to_pylist(), samples["status"].to_pylist(), strict=True))
        for (model, status), count in stored.items():
            if status != "pending":
                _add("samples", model, status, count)
        sums = [("input_tokens", "sum"), ("output_tokens", "sum"), ([], "count_all")]
        grouped = pa.Table.from_batches([requests]).group_by(["model", "event", "error_kind"], use_threads=False)
        for row in grouped.aggregate(sums).to_pylist():
            for direction in ("input", "output"):
                _add("tokens", row["model"], direction, row[f"{direction}_tokens_sum"])
            if row["event"] == "failed":
                _add("retries", row["model"], row["error_kind"] or "other", row["count_all"])


def set_replicas(model: str, count: int) -> None:
    _gauge("replicas").set(count, {"model": model})


class MeteredWorker:
    """A worker whose queue is measured."""

    def __init__(self, worker: WorkerHandle, model: str) -> None:
        self._worker, self._model, self._depth = worker, model, 0

    @property
    def replicas(self) -> int:
        return self._worker.replicas

    async def ready(self) -> WorkerInfo:
        return await self._worker.ready()

    async def draw(self, block: Block) -> Failure | None:
        _add("retries", self._model, "lost", bool(block.losses))
        self._move(block.size)
        try:
            return await self._worker.draw(block)
        finally:
            self._move(-block.size)

    def _move(self, samples: int) -> None:
        self._depth += samples
        _gauge("queue_depth").set(self._depth, {"model": self._model})


def _add(name: str, model: str, tag: str, amount: int | None) -> None:
    if amount:
        _counter(name).inc(int(amount), {"model": model, _COUNTERS[name][1]: tag})


@cache
def _counter(name: str) -> metrics.Counter:
    description, tag = _COUNTERS[name]
    return metrics.Counter(f"woc_{name}", description, tag_keys=("model", tag))


@cache
def _gauge(name: str) -> metrics.Gauge:
    return metrics.Gauge(f"woc_{name}", _GAUGES[name], tag_keys=("model",))
