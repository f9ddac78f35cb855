"""A trial's image, as the study showed it."""

import hashlib
import io
import os
from pathlib import Path

from woc_ray.errors import InputError
from woc_ray.experiments.cognition.data import USE_A_COPY, cache_folder, data_file
from woc_ray.experiments.cognition.trial import Trial
from woc_ray.inputs.text import read_bytes


def stimulus(trial: Trial, data: Path) -> Path:
    source = data_file(data, trial.file)
    return _without_alpha(source) if trial.drops_alpha else source


def _without_alpha(source: Path) -> Path:
    """A copy in the cache. It is a PPM, which has no encoder's choices in it, since a fingerprint hashes the file."""
    from PIL import Image

    try:
        picture = Image.open(io.BytesIO(read_bytes(source))).convert("RGB")
    except (OSError, SyntaxError, Image.DecompressionBombError):
        raise InputError(f"{source} is not an image that can be read. Leave out --data, or {USE_A_COPY}.") from None
    content = b"P6\n%d %d\n255\n" % picture.size + picture.tobytes()
    copy = cache_folder() / "stimuli" / f"{hashlib.sha256(content).hexdigest()[:16]}.ppm"
    try:
        if not copy.is_file() or copy.read_bytes() != content:
            copy.parent.mkdir(parents=True, exist_ok=True)
            draft = copy.with_suffix(f".{os.getpid()}")
            draft.write_bytes(content)
            draft.replace(copy)
    except OSError as error:
        raise InputError(
            f"Cannot keep the astronaut images in {copy.parent}: {error.strerror}. Make room, or set XDG_CACHE_HOME."
        ) from None
    return copy
