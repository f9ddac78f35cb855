"""Files in a run folder, on a disk or in object storage. Each appears whole or not at all."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import IO, Protocol

import pyarrow as pa

from woc_ray.errors import InputError
from woc_ray.store.disk import Disk
from woc_ray.store.locations import is_remote, lasting


class _Files(Protocol):
    def names(self, directory: str) -> list[str]: ...
    def read(self, name: str) -> bytes: ...
    def open(self, name: str) -> pa.NativeFile: ...
    def writing(self, name: str) -> AbstractContextManager[IO[bytes]]: ...
    def delete(self, names: Sequence[str]) -> None: ...
    def delete_drafts(self) -> None: ...
    def spare_space(self, size: int) -> IO[bytes]: ...
    def locked(self, role: str, wait: float) -> AbstractContextManager[None]: ...
    def raise_if_unreachable(self, error: Exception) -> None: ...


class Folder:
    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.location = lasting(str(location))
        self._files: _Files
        if is_remote(self.location):
            from woc_ray.store.bucket import Bucket

            self.location = self.location.rstrip("/")
            self._files = Bucket(self.location)
        elif self.location.startswith(("s3:/", "gs:/")):  # what pathlib makes of a URL
            raise InputError(f"{location} has lost a slash. Give it as text, as in 's3://bucket/folder'.")
        else:
            self._files = Disk(self.location)

    def names(self, directory: str = "") -> list[str]:
        """What a directory holds, sorted. Hidden files, such as a file manager's, do not count."""
        return sorted(name for name in self._files.names(directory) if not name.startswith("."))

    def read(self, name: str) -> bytes:
        return self._files.read(name)

    def open(self, name: str) -> pa.NativeFile:
        return self._files.open(name)

    def write(self, name: str, content: bytes) -> None:
        with self.writing(name) as file:
            file.write(content)

    def writing(self, name: str) -> AbstractContextManager[IO[bytes]]:
        return self._files.writing(name)

    def delete(self, *names: str) -> None:
        self._files.delete(names)

    def delete_drafts(self) -> None:
        self._files.delete_drafts()

    def spare_space(self, size: int) -> IO[bytes]:
        """Disk space held until the returned file is closed, or its process dies."""
        return self._files.spare_space(size)

    def locked(self, role: str, wait: float = 0) -> AbstractContextManager[None]:
        """Keep other writers out, by a lock that does not outlast its process."""
        return self._files.locked(role, wait)

    def raise_if_unreachable(self, error: Exception) -> None:
        """For an error met while reading an open file, which may be the network's fault and not the file's."""
        self._files.raise_if_unreachable(error)
