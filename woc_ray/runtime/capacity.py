"""What the cluster has, and whether its autoscaler is getting more."""

import json
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import ray
from ray.exceptions import RayError

from woc_ray.wording import counted

Resources = Mapping[str, float]

ACCELERATOR = "accelerator_type:"
_QUIET_ROUNDS = 3  # of the autoscaler, with a demand before it and no node on its way
_QUIET_SECONDS = 25.0  # the same, where no autoscaler reports; a round is five seconds


@dataclass(frozen=True)
class _Report:
    round: float
    growing: bool


def has_node_for(needs: Resources) -> bool:
    """Whether some node is large enough, busy or not."""
    return any(all(node.get(name, 0) >= amount for name, amount in needs.items()) for node in _nodes())


def described() -> str:
    kinds = Counter(
        (node["GPU"], next((name.removeprefix(ACCELERATOR) for name in node if name.startswith(ACCELERATOR)), ""))
        for node in _nodes()
        if node.get("GPU")
    )
    parts = [f"{counted(count, 'node')} with {gpus(amount, kind)}" for (amount, kind), count in sorted(kinds.items())]
    return " and ".join(parts) or "no GPU"


def gpus(amount: float, kind: str | None) -> str:
    return " ".join(filter(None, [f"{amount:g}", kind, "GPUs" if amount > 1 else "GPU"]))


class Prospects:
    """Follows the autoscaler from the moment that a demand is made. Ray offers no list of the nodes it could add."""

    def __init__(self) -> None:
        self._asked_at, self._quiet_since = time.time(), time.monotonic()
        self._quiet_rounds: set[float] = set()

    def look(self) -> bool | None:
        """True while nodes are on their way, False once it is clear that none will be, and None in between."""
        report = _report(self._asked_at)
        if report and report.growing:
            self._quiet_since, self._quiet_rounds = time.monotonic(), set()
            return True
        self._quiet_rounds |= {report.round} if report else set()
        quiet_for = time.monotonic() - self._quiet_since
        has_looked = len(self._quiet_rounds) > _QUIET_ROUNDS and quiet_for > _QUIET_SECONDS / 3
        return False if has_looked or quiet_for > _QUIET_SECONDS else None


def has_or_can_add_a_gpu() -> bool:
    """Asks for one, so a node may start: the caller is about to use it."""
    if has_node_for({"GPU": 1}):
        return True
    demand, prospects = ray.util.placement_group([{"GPU": 1}]), Prospects()
    try:
        while (verdict := has_node_for({"GPU": 1}) or prospects.look()) is None:
            time.sleep(0.5)
        return verdict
    finally:
        ray.util.remove_placement_group(demand)


def _nodes() -> list[Resources]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _report(since: float) -> _Report | None:
    from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
    from ray.autoscaler.v2.utils import is_autoscaler_v2
    from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply  # type: ignore[attr-defined]
    from ray.experimental.internal_kv import _internal_kv_get, internal_kv_get_gcs_client

    with suppress(RayError):
        if is_autoscaler_v2(fetch_from_server=True):
            reply = GetClusterStatusReply.FromString(internal_kv_get_gcs_client().get_cluster_status(timeout_s=10))
            state = reply.autoscaling_state
            # A launch that failed, as for want of spot capacity, is tried again.
            trying = any(failed.failed_ts >= since for failed in state.failed_instance_requests)
            launching = bool(state.pending_instance_requests or state.pending_instances)
            return _Report(state.last_seen_cluster_resource_state_version, launching or trying)
        if status := json.loads(_internal_kv_get(DEBUG_AUTOSCALING_STATUS) or "{}"):
            nodes = status.get("autoscaler_report", {})
            return _Report(status["time"], bool(nodes.get("pending_launches") or nodes.get("pending_nodes")))
    return None
