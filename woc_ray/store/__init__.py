"""The run folder. Internal; docs/run-folder.md describes the format."""

import os

from woc_ray.store.folder import Disk, Folder


def open_folder(location: str | os.PathLike[str]) -> Folder:
    """Return the folder at a path, or at an s3:// or gs:// address. It need not exist yet."""
    if "://" not in str(location):
        return Disk(str(location))
    from woc_ray.store.bucket import Bucket

    return Bucket(str(location).rstrip("/"))
