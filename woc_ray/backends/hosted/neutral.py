"""The neutral sampling fields that a self-hosted server is sent, so that its defaults do not truncate the samples."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from woc_ray.backends.base import Adaptation
from woc_ray.backends.hosted.client import Body
from woc_ray.backends.hosted.errors import ErrorResponse
from woc_ray.types import Request


@dataclass
class NeutralFields:
    """Each field's neutral value, and the fields that the server has refused."""

    values: Body
    left_out: set[str] = field(default_factory=set)

    def to_send(self, **optional: object) -> Body:
        """Return the neutral fields and any `optional` ones, without those that the server has refused."""
        return {name: value for name, value in (self.values | optional).items() if name not in self.left_out}

    def adapt(self, error: ErrorResponse, request: Request, sent: Body, optional: Iterable[str]) -> Adaptation | None:
        """Change or leave out those of the `optional` fields that the error names."""
        refused = [name for name in optional if name in sent and error.names(name, request)]
        if "top_k" in refused and sent["top_k"] == 0 and "-1" in error.complaint(request):
            self.values["top_k"] = -1
            return "adapted", "the server's neutral top_k is -1"
        return self.leave_out(refused) if refused else None

    def leave_out(self, names: list[str]) -> Adaptation:
        self.left_out.update(names)
        return "dropped", f"the server refused {', '.join(names)}, so its own default applies"

    def saved(self) -> Body:
        return {"neutral": dict(self.values), "left_out": sorted(self.left_out)}

    @classmethod
    def restored(cls, saved: Body) -> "NeutralFields":
        return cls(dict(saved.get("neutral", {})), set(saved.get("left_out", ())))
