"""The files of a run folder, on a disk or in object storage. Each appears whole or not at all."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import IO, Protocol

import pyarrow as pa
from filelock import FileLock, Timeout

from woc_ray.errors import InputError, StorageError, busy

_UNFINISHED = ".unfinished"
_RAY_CACHE = ("runtime_resources", "working_dir_files")


class _Files(Protocol):
    """What Folder needs of a disk or a bucket."""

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
    """A run folder. File names are relative to it."""

    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.location = durable_location(str(location))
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
        """List a directory in order, leaving out hidden files such as a file manager's."""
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
        """Hold disk space until the returned file is closed or its process dies."""
        return self._files.spare_space(size)

    def locked(self, role: str, wait: float = 0) -> AbstractContextManager[None]:
        """Keep other writers out, waiting up to `wait` seconds for one. The lock ends with its process."""
        return self._files.locked(role, wait)

    def raise_if_unreachable(self, error: Exception) -> None:
        """Raise InputError if this error in reading a file is the network's fault, not the file's."""
        self._files.raise_if_unreachable(error)


class Disk:
    """A run folder on a disk."""

    def __init__(self, location: str) -> None:
        self.location = location
        self._root = Path(os.path.expanduser(location)).absolute()

    def names(self, directory: str) -> list[str]:
        try:
            return os.listdir(self._root / directory)
        except FileNotFoundError:
            return []
        except NotADirectoryError:
            raise InputError(f"{self.location} is not a folder. Name a run folder.") from None
        except OSError as error:
            raise InputError(f"Cannot read {self.location}: {error.strerror}.") from None

    def read(self, name: str) -> bytes:
        with self._reading(name):
            return (self._root / name).read_bytes()

    def open(self, name: str) -> pa.NativeFile:
        with self._reading(name):
            return pa.OSFile(str(self._root / name))

    @contextmanager
    def writing(self, name: str) -> Iterator[IO[bytes]]:
        # The draft lies outside samples/, where other programs' readers would trip over one left by a kill.
        target, draft = self._root / name, self._root / f".{name.replace('/', '-')}{_UNFINISHED}"
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
            _sync_directory(target.parent)
        except OSError as error:
            with suppress(OSError):
                draft.unlink()
            raise self._write_error(error) from None

    def delete(self, names: Sequence[str]) -> None:
        for name in names:
            (self._root / name).unlink(missing_ok=True)

    def delete_drafts(self) -> None:
        for draft in self._root.glob(f".*{_UNFINISHED}"):
            draft.unlink(missing_ok=True)

    def spare_space(self, size: int) -> IO[bytes]:
        try:
            spare = tempfile.TemporaryFile(dir=self._root, prefix=".", buffering=0)  # noqa: SIM115
            try:
                while spare.tell() < size:
                    spare.write(os.urandom(1 << 18))  # random, since some file systems compress
            except OSError:
                spare.close()
                raise
        except OSError as error:
            raise self._write_error(error) from None
        return spare

    @contextmanager
    def locked(self, role: str, wait: float) -> Iterator[None]:
        lock = FileLock(self._root / f".{role}.lock", thread_local=False)
        try:
            self._root.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=wait)
        except Timeout:
            raise busy(self.location) from None
        except OSError as error:
            raise InputError(str(self._write_error(error))) from None
        try:
            yield
        finally:
            lock.release()

    def raise_if_unreachable(self, error: Exception) -> None:
        pass

    @contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise
        except OSError as error:
            why = os.strerror(error.errno) if error.errno else error
            raise InputError(f"Cannot read {name} in {self.location}: {why}. Check its permissions.") from None

    def _write_error(self, error: OSError) -> StorageError:
        return StorageError(
            f"Cannot write to {self.location}: {error.strerror or error}. Make room there, or choose another --out."
        )


def _sync_directory(directory: Path) -> None:
    """Make a rename survive a power cut, on the systems that can."""
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def is_remote(location: str) -> bool:
    return "://" in location


def default_location(name: str) -> str:
    """Return where a run of this name goes when no --out is given."""
    return f"{(os.environ.get('WOC_RUNS') or 'runs').rstrip('/')}/{name}"


def durable_location(location: str) -> str:
    """Move a path in a Ray job's working directory, which Ray deletes, to the same path under the home folder."""
    if is_remote(location):
        return location
    parts = Path(os.path.abspath(os.path.expanduser(location))).parts
    for position in range(len(parts) - 1):
        if parts[position : position + 2] == _RAY_CACHE:
            inside = [part for part in parts[position + 2 :] if not part.startswith("_ray_pkg_")]
            return str(Path.home().joinpath(*inside))
    return location
