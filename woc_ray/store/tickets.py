"""batches/: a ticket for each batch that a provider may hold, from before it is sent until it is collected."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ValidationError

from woc_ray.errors import InputError
from woc_ray.store.folder import Folder

_DIRECTORY = "batches"


class Item(NamedTuple):
    """One request of a batch."""

    crowd_id: str
    purpose: Literal["sample", "greedy", "extraction"]
    first_index: int
    n: int
    temperature: float
    max_tokens: int
    attempt: int
    faults: int  # the earlier attempts that failed through no fault of the request
    worst: float = 0.0  # the most that it can cost

    @property
    def indexes(self) -> range:
        return range(self.first_index, self.first_index + self.n)


class Ticket(BaseModel):
    token: str  # random; it opens the id of each request, at the provider and in the ledger
    model: str
    batch_id: str | None = None
    sent_at: float | None = None  # set before the provider is asked, so without it there is no batch
    trail: str | None = None  # helps to find the batch if the provider's answer is lost
    key_check: str  # a few bits, to tell another key from the one that sent it
    ways: dict[str, Any]  # how the backend wrote requests at the time
    missed: bool = False  # the user has been told that the provider no longer has it
    collected: set[str] = set()  # crowds that are done with, where a command named only some
    items: list[Item]

    @property
    def name(self) -> str:
        return f"{_DIRECTORY}/{self.token}.json"

    def request_id(self, position: int) -> str:
        return f"{self.token}-{position}"

    def awaited(self) -> Iterator[Item]:
        """The requests that may have been paid for, and are not yet collected."""
        return (item for item in self.items if self.sent_at and item.crowd_id not in self.collected)

    def save(self, folder: Folder) -> None:
        folder.write(self.name, self.model_dump_json().encode())


def read_tickets(folder: Folder) -> Iterator[Ticket]:
    for name in (f"{_DIRECTORY}/{name}" for name in folder.names(_DIRECTORY) if name.endswith(".json")):
        try:
            yield Ticket.model_validate_json(folder.read(name))
        except FileNotFoundError:
            continue  # a live run has just collected it
        except ValidationError:
            raise InputError(
                f"{name} in {folder.location} is damaged. Restore it from a copy, or delete it to give up its batch "
                "and pay for those replies again."
            ) from None
