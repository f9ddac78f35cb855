"""A run folder on a disk."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import pyarrow as pa
from filelock import FileLock, Timeout

from woc_ray.errors import InputError, StorageError, busy

_UNFINISHED = ".unfinished"


class Disk:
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
        """Hold an OS lock, which the death of its process frees."""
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
    """Make a rename outlast a power cut, on the systems that can."""
    with suppress(OSError):
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
