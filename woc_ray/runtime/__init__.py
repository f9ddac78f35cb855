"""Running reducers and workers on Ray. This is the only code that imports Ray, and it does so on first use."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from woc_ray.runtime.process import SharedContext, in_a_job, on_a_cluster, ray_is_asked_for, tune_gc

if TYPE_CHECKING:
    from woc_ray.runtime.sharing import SharedModels
    from woc_ray.sampling.driver import Runtime

__all__ = [
    "SharedContext",
    "cluster_offers_gpus",
    "in_a_job",
    "on_a_cluster",
    "ray_is_asked_for",
    "ray_runtime",
    "tune_gc",
]


@contextmanager
def ray_runtime(
    *, verbose: bool, note: Callable[[str], None], shared: "SharedModels | None" = None
) -> Iterator["Runtime"]:
    """Join the cluster if there is one, or else start a private Ray, and yield a runtime on it."""
    from woc_ray.runtime.startup import shared_ray

    with shared_ray(verbose=verbose) as joined:
        from woc_ray.runtime.actors import RayRuntime
        from woc_ray.runtime.remote import RayOptions

        with closing(RayRuntime(RayOptions(joined, verbose, note, shared))) as runtime:
            yield runtime


def cluster_offers_gpus() -> bool:
    """Return whether the cluster has a GPU, or its autoscaler adds one when asked."""
    from woc_ray.runtime.startup import ray_started

    with ray_started(join=True, verbose=False):
        from woc_ray.runtime.placement import has_or_can_add_a_gpu

        return has_or_can_add_a_gpu()
