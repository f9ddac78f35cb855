"""A time in which a model has no replica: is it waiting for its turn, for a new node, or in vain?"""

import time
from collections.abc import Callable

from woc_ray.runtime import capacity
from woc_ray.runtime.placement import Placement

_LONG_WAIT = 20.0  # seconds, after which the user hears why
_RETURN_WAIT = 120.0  # for someone to replace the last node that the model fitted


class Vacancy:
    def __init__(self, placement: Placement, note: Callable[[str], None], *, had_a_node: bool) -> None:
        self._placement, self._note = placement, note
        self._least_wait = _RETURN_WAIT if had_a_node else 0
        self._began = self._nodeless_since = time.monotonic()
        self._prospects = capacity.Prospects()
        self._said: set[str] = set()

    def has_room(self) -> bool:
        """Whether some node could hold a replica, busy or not. Raises InputError if none ever will."""
        placement, now = self._placement, time.monotonic()
        if capacity.has_node_for(placement.needs):
            if placement.gpus and now - self._began > _LONG_WAIT:
                self._say("is waiting for its turn on the GPUs")
            self._nodeless_since, self._prospects = now, capacity.Prospects()
            return True
        waited, coming = now - self._nodeless_since, self._prospects.look()
        if coming:
            self._say("is waiting for the cluster to add a node")
            self._began = now
        if coming is False and waited >= self._least_wait:
            raise placement.impossible(", and adds no node like that")
        if waited > placement.model.start_timeout:
            raise placement.impossible(f" after {placement.model.start_timeout:g} s (start_timeout)")
        return False

    def _say(self, what: str) -> None:
        if what not in self._said:
            self._said.add(what)
            self._note(f"{self._placement.model.name} {what}.")
