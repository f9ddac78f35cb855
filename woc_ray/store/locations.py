"""Where runs go."""

import os
from pathlib import Path

_RAY_CACHE = ("runtime_resources", "working_dir_files")


def is_remote(location: str) -> bool:
    return "://" in location


def default_location(name: str) -> str:
    return f"{(os.environ.get('WOC_RUNS') or 'runs').rstrip('/')}/{name}"


def lasting(location: str) -> str:
    """Ray deletes a job's working directory, so a path into it stands for the same path under the home folder."""
    if is_remote(location):
        return location
    parts = Path(os.path.abspath(os.path.expanduser(location))).parts
    for position in range(len(parts) - 1):
        if parts[position : position + 2] == _RAY_CACHE:
            inside = [part for part in parts[position + 2 :] if not part.startswith("_ray_pkg_")]
            return str(Path.home().joinpath(*inside))
    return location
