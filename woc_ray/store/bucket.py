"""A run folder in object storage, through pyarrow's S3 and Google Cloud Storage clients."""

import io
import os
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from typing import IO, Any, TypeVar
from urllib.parse import urlsplit

import pyarrow as pa
from pyarrow import fs
from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_exponential

from woc_ray.errors import InputError, StorageError, busy, one_line
from woc_ray.store.folder import Folder
from woc_ray.store.lease import Lease

T = TypeVar("T")

MAX_OUTAGE = 120.0  # seconds for which a run retries, holding its replies in memory
_LEASES = ".leases"
_PARALLEL_DELETES = 32
_SETTINGS = ("AWS_", "GOOGLE_", "STORAGE_EMULATOR_")
_PERMANENT = re.compile(r"ACCESS_DENIED|INVALID_ACCESS_KEY|SIGNATURE_DOES|NO_SUCH_BUCKET|PERMISSION_DENIED|UNAUTHENTIC")


class Bucket(Folder):
    def __init__(self, location: str) -> None:
        url = urlsplit(location)
        if url.scheme not in ("s3", "gs"):
            raise InputError(f"{url.scheme}:// is no place for a run. Name a folder on disk, or s3:// or gs://.")
        if "@" in url.netloc or re.search(r"[?#]", location):  # not echoed: it may hold a key
            raise InputError(
                f"Name object storage as {url.scheme}://BUCKET/FOLDER and no more. Credentials and the endpoint "
                "come from the environment, as AWS_ACCESS_KEY_ID and AWS_ENDPOINT_URL do."
            )
        self.location, self._root = location, location.partition("://")[2]
        if not url.netloc or any(part in ("", ".", "..") for part in self._root.split("/")):
            raise InputError(f"{location} names no folder in a bucket. Write it as {url.scheme}://BUCKET/FOLDER.")
        self._leases: list[Lease] = []
        with self._reading():
            self._store = _s3(url.netloc) if url.scheme == "s3" else _gcs()

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopened, (self.location, {key: os.environ[key] for key in os.environ if key.startswith(_SETTINGS)})

    def _list(self, directory: str) -> list[str]:
        with self._reading():
            return list(self._with_retry(self.modified_times, directory))

    def read(self, name: str) -> bytes:
        with self._reading():
            return self._with_retry(self._get, name)

    def open(self, name: str) -> pa.NativeFile:
        with self._reading():
            return self._store.open_input_file(self._path(name))

    @contextmanager
    def writing(self, name: str) -> Iterator[IO[bytes]]:
        # Buffer the file first, because closing an upload publishes it, even when an error has cut it short.
        yield (draft := io.BytesIO())
        with self._changing():
            self._with_retry(self._under_lease, self.put, name, draft.getbuffer())

    def delete(self, *names: str) -> None:
        with self._changing(), ThreadPoolExecutor(_PARALLEL_DELETES) as pool:
            list(pool.map(partial(self._with_retry, self._under_lease, self.remove), names))

    @contextmanager
    def locked(self, role: str, wait: float = 0) -> Iterator[None]:
        lease = Lease(self, f"{_LEASES}/{role}")
        try:
            taken = lease.take(wait)
        except OSError as error:
            raise InputError(self._error_message("write to", error)) from None
        if not taken:
            raise busy(self.location)
        self._leases.append(lease)
        try:
            yield
        finally:
            self._leases.remove(lease)
            lease.release()

    def raise_if_unreachable(self, error: Exception) -> None:
        if "AWS Error" in str(error) or "google::cloud" in str(error):
            raise InputError(self._error_message("read", error)) from None

    def modified_times(self, directory: str) -> dict[str, float]:
        """Return when each file was last written, by the server's clock."""
        found = self._store.get_file_info(fs.FileSelector(self._path(directory), allow_not_found=True))
        return {info.base_name: (info.mtime_ns or 0) / 1e9 for info in found}

    def put(self, name: str, content: bytes | memoryview) -> None:
        with self._store.open_output_stream(self._path(name), compression=None) as file:
            file.write(content)

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._store.delete_file(self._path(name))

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}".rstrip("/")

    def _get(self, name: str) -> bytes:
        with self._store.open_input_stream(self._path(name), compression=None) as file:
            return bytes(file.read())

    def _with_retry(self, call: Callable[..., T], *arguments: object) -> T:
        """Make a call. A writer has replies to lose, so it retries through an outage; a reader fails at once."""
        return Retrying(
            retry=retry_if_exception(_is_temporary),
            stop=stop_after_delay(MAX_OUTAGE if self._leases else 0),
            wait=wait_exponential(0.2, max=5),
            reraise=True,
        )(call, *arguments)

    def _under_lease(self, change: Callable[..., None], *arguments: object) -> None:
        if not all(lease.is_held() for lease in self._leases):
            raise StorageError(
                f"{self.location} could not be reached for a while, and another run has taken it over meanwhile."
            )
        change(*arguments)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise
        except (OSError, pa.ArrowInvalid) as error:
            raise InputError(self._error_message("read", error)) from None

    @contextmanager
    def _changing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StorageError(self._error_message("write to", error)) from None

    def _error_message(self, action: str, error: Exception) -> str:
        is_s3 = self.location.startswith("s3:")
        settings = "AWS_ACCESS_KEY_ID, AWS_REGION, AWS_ENDPOINT_URL" if is_s3 else "GOOGLE_APPLICATION_CREDENTIALS"
        return (
            f"Cannot {action} {self.location}: {one_line(error, 300).rstrip('.')}. "
            f"Check that the bucket exists, and the credentials and the network ({settings})."
        )


def _is_temporary(error: BaseException) -> bool:
    return isinstance(error, OSError) and not (isinstance(error, FileNotFoundError) or _PERMANENT.search(str(error)))


def _s3(bucket: str) -> fs.FileSystem:
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    return fs.S3FileSystem(
        endpoint_override=endpoint,
        region=region or ("us-east-1" if endpoint else fs.resolve_s3_region(bucket)),
        allow_delayed_open=True,  # a small file is then one request, not three
        connect_timeout=3,
        request_timeout=10,
    )


def _gcs() -> fs.FileSystem:
    emulator = urlsplit(os.environ.get("STORAGE_EMULATOR_HOST", ""))  # as Google's own clients have it
    where = {"endpoint_override": emulator.netloc, "scheme": emulator.scheme, "anonymous": True}
    retry_for = timedelta(seconds=10)  # the default is a quarter of an hour
    return fs.GcsFileSystem(retry_time_limit=retry_for, **(where if emulator.netloc else {}))


def _reopened(location: str, settings: dict[str, str]) -> Bucket:
    """Open the bucket again in a process that Ray started, which lacks the driver's environment."""
    os.environ.update(settings)
    return Bucket(location)
