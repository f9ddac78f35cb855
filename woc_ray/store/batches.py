"""batches/: a record of each batch that a provider may hold, kept from before it is sent until it is collected."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from woc_ray.errors import InputError
from woc_ray.store import checksum
from woc_ray.store.folder import Folder
from woc_ray.types import Purpose

_DIRECTORY = "batches"


class BatchItem(NamedTuple):
    """One request of a batch."""

    crowd_id: str
    purpose: Purpose
    first_index: int
    n: int
    temperature: float
    max_tokens: int
    attempt: int
    faults: int  # how many earlier attempts count against its retries
    max_cost: float = 0.0

    @property
    def indexes(self) -> range:
        return range(self.first_index, self.first_index + self.n)


class BatchRecord(BaseModel):
    """What is needed to find a batch again and to read its results."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    token: str  # random; each request's id starts with it, at the provider and in the ledger
    model: str
    batch_id: str | None = None
    sent_at: float | None = None  # saved before the provider is asked, so without it there is no batch
    recovery_id: str | None = Field(default=None, alias="trail")  # finds the batch if the provider's answer is lost
    key_check: str  # a few bits of a hash, to tell whether the same API key sent it
    capabilities: dict[str, Any] = Field(alias="ways")  # what the backend knew of the server when it was sent
    missed: bool = False  # the user has been told that the provider no longer has it
    collected: set[str] = set()  # the crowds that are collected, if a command named only some
    items: list[BatchItem]

    @property
    def name(self) -> str:
        return f"{_DIRECTORY}/{self.token}.json"

    def request_id(self, position: int) -> str:
        return f"{self.token}-{position}"

    def awaited(self) -> Iterator[BatchItem]:
        """Yield the requests that may have been paid for, and are not yet collected."""
        return (item for item in self.items if self.sent_at and item.crowd_id not in self.collected)

    def save(self, folder: Folder) -> None:
        folder.write(self.name, checksum.json_with_checksum(self.model_dump_json()))


def read_batch_records(folder: Folder) -> Iterator[BatchRecord]:
    for name in (f"{_DIRECTORY}/{name}" for name in folder.names(_DIRECTORY) if name.endswith(".json")):
        try:
            content = folder.read(name)
        except FileNotFoundError:
            continue  # a live run has just collected it
        if not checksum.json_is_intact(content):
            raise _damaged(folder, name)
        try:
            yield BatchRecord.model_validate_json(content)
        except ValidationError:
            raise _damaged(folder, name) from None


def _damaged(folder: Folder, name: str) -> InputError:
    return InputError(
        f"{name} in {folder.location} is damaged. Restore it from a copy, or delete it to give up its batch "
        "and pay for those replies again."
    )
