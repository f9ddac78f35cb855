"""Find a model's weights, on the Hugging Face Hub or in a folder, and identify their revision."""

import hashlib
import json
import math
import os
import re
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tenacity import Retrying, retry_if_exception_type, stop_after_attempt, wait_random_exponential

from woc_ray.backends.base import ModelSpec, no_image_support
from woc_ray.errors import InputError, one_line
from woc_ray.study import Model

_PRECISIONS = {"float32": 4, "bfloat16": 2, "float16": 2}
_PRECISION_NAMES = {"float": "float32", "fp32": "float32", "half": "float16", "fp16": "float16", "bf16": "bfloat16"}
_SETTINGS_FILES = (".json", ".txt", ".jinja", ".model", ".tiktoken", ".py")
# Matches the keys of a vision model's config.json. It is loose on purpose, since the engine checks again as it starts.
_IMAGE_KEY = re.compile(r"(?:^|_)(?:vision|visual|image|img|vit|mm|patch_size)(?:_|$)")


class HubUnreachable(InputError):
    """The Hub timed out, was overloaded or could not be reached, all of which may pass."""


# By the time that a worker fetches the weights, its node is being paid for. The waits add up to one to four minutes.
WORKER_RETRIES = Retrying(
    retry=retry_if_exception_type(HubUnreachable),
    stop=stop_after_attempt(7),
    wait=wait_random_exponential(multiplier=8, min=10, max=60),
    reraise=True,
)


@dataclass(frozen=True)
class Weights:
    """One revision of a model's files."""

    revision: str
    counts: Mapping[str, int]  # of the parameters of each type, such as "BF16", if they are known
    folder: str | None  # None until they are downloaded
    files: tuple[str, ...] = ()  # those to download

    @property
    def parameters(self) -> int:
        return sum(self.counts.values())


def precision(model: Model) -> str | None:
    """Return the precision that the user asked for, or None where the engine chooses."""
    name = str(model.engine_args.get("dtype", "auto"))
    name = _PRECISION_NAMES.get(name, name)
    if name != "auto" and name not in _PRECISIONS:
        raise InputError(f"{model.name}: unknown dtype '{name}'. Choose from: auto, {', '.join(_PRECISIONS)}.")
    return None if name == "auto" else name


def size_in_memory(weights: Weights, precision: str) -> int:
    return weights.parameters * _PRECISIONS[precision]


def prepare(model: Model, weights: Weights, token: str | None, *, here: bool) -> ModelSpec:
    """Describe the model as it will be served, and download its weights if it will run `here`."""
    served = {"model revision": weights.revision}
    if asked := precision(model):
        served["precision"] = asked
    return ModelSpec(model, served, download(model, weights, token) if here else None, secret=token)


def hub_token(model: Model) -> str | None:
    from huggingface_hub import get_token

    given = model.engine_args.get("hf_token")
    return given if isinstance(given, str) else get_token()


def locate(model: Model, token: str | None, revision: str | None = None) -> Weights:
    """Find the model without downloading it. With no network, use the revision that was last downloaded."""
    folder = Path(os.path.expanduser(model.path))
    if folder.is_dir():
        return _in_folder(model, folder.absolute())
    from huggingface_hub import HfApi, errors, get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

    revision = revision or _named_revision(model)
    no_weights = InputError(f"{model.name} has no weights in the transformers format. Choose a model that has.")
    try:
        # Take the commit from config.json's headers, which also tests our access. `model_info` succeeds without access,
        # and on a mirror it can name a commit that is not served.
        config = get_hf_file_metadata(hf_hub_url(model.path, "config.json", revision=revision), token=token, timeout=15)
        info = HfApi(token=token).model_info(model.path, revision=config.commit_hash, timeout=15)
    except errors.HFValidationError:
        raise InputError(f"{model.name}: '{model.path}' is neither a folder nor a Hugging Face model id.") from None
    except Exception as error:  # the Hub's client lets its HTTP library's errors through
        cached = try_to_load_from_cache(model.path, "config.json", revision=revision)
        if isinstance(cached, str):
            with suppress(InputError):  # the cache may hold the settings without the weights
                return _in_folder(model, Path(cached).parent, Path(cached).parent.name)
        raise (no_weights if isinstance(error, errors.RemoteEntryNotFoundError) else _hub_error(model, error)) from None
    files = _needed([sibling.rfilename for sibling in info.siblings or []])
    if not any(name.endswith((".safetensors", ".bin")) for name in files):
        raise no_weights
    return Weights(str(info.sha), info.safetensors.parameters if info.safetensors else {}, None, files)


def check_images(model: Model) -> None:
    """Refuse a model whose config.json shows that it reads text only. No other file is downloaded."""
    config = None
    with suppress(Exception):  # `prepare` or the engine reports a model that cannot be found or read
        config = _config(model)
    if config is not None and not _mentions_images(config):
        raise no_image_support(model)


def _config(model: Model) -> Any:
    from huggingface_hub import hf_hub_download

    token = hub_token(model)
    found = locate(model, token)
    if found.folder:
        return json.loads(Path(found.folder, "config.json").read_bytes())
    return json.loads(
        Path(hf_hub_download(model.path, "config.json", revision=found.revision, token=token)).read_bytes()
    )


def _mentions_images(config: Any) -> bool:
    return isinstance(config, dict) and any(
        (value is not None and _IMAGE_KEY.search(key)) or (key.endswith("_config") and _mentions_images(value))
        for key, value in config.items()
    )


def download(model: Model, weights: Weights, token: str | None) -> str:
    """Return the folder that holds the files, after downloading any that are missing."""
    if weights.folder:
        return weights.folder
    from huggingface_hub import snapshot_download

    if cached := _in_cache(model, weights):
        return cached
    files = list(weights.files)
    try:
        folder = snapshot_download(model.path, revision=weights.revision, allow_patterns=files, token=token)
        # With no network, `locate` looks up the branch in the cache's `refs`. A download by commit leaves those alone.
        reference = Path(folder).parents[1] / "refs" / _named_revision(model)
        reference.parent.mkdir(parents=True, exist_ok=True)
        reference.write_text(weights.revision)
    except Exception as error:
        raise _hub_error(model, error) from None
    return str(folder)


def fetch(spec: ModelSpec, *, with_tensors: bool = True) -> str:
    """Return the model's folder on this machine, at the revision that the driver saw."""
    if spec.weights:
        return spec.weights
    found = WORKER_RETRIES.copy()(locate, spec.model, spec.secret, spec.served["model revision"])
    if not with_tensors:
        found = replace(found, files=tuple(name for name in found.files if name.endswith(_SETTINGS_FILES)))
    return WORKER_RETRIES.copy()(download, spec.model, found, spec.secret)


def _named_revision(model: Model) -> str:
    return str(model.engine_args.get("revision") or "main")


def _in_cache(model: Model, weights: Weights) -> str | None:
    from huggingface_hub import try_to_load_from_cache

    cached = [try_to_load_from_cache(model.path, name, revision=weights.revision) for name in weights.files]
    return os.path.dirname(str(cached[0])) if all(isinstance(path, str) for path in cached) else None


def _needed(names: list[str]) -> tuple[str, ...]:
    """Choose the files to download. A repository often holds the same weights in several formats."""
    names = [name for name in names if "/" not in name]
    tensors = (
        [name for name in names if name.endswith(".safetensors") and not name.startswith("consolidated")]
        or [name for name in names if name.endswith(".safetensors")]
        or [name for name in names if name.startswith("pytorch_model") and name.endswith(".bin")]
    )
    return (*(name for name in names if name.endswith(_SETTINGS_FILES)), *tensors)


def _in_folder(model: Model, folder: Path, revision: str | None = None) -> Weights:
    files = [folder / name for name in _needed(sorted(os.listdir(folder)))]
    if folder / "config.json" not in files or not any(file.suffix in (".safetensors", ".bin") for file in files):
        raise InputError(f"{model.name}: {folder} lacks config.json or the weights. Download or save the whole model.")
    try:
        return Weights(revision or _hash_of(files), count_parameters(folder), str(folder))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{model.name}: cannot read the weights ({one_line(error)}). Fetch them again.") from None


def count_parameters(folder: str | Path) -> Counter[str]:
    """Count a folder's parameters by their type, from the headers of its safetensors files."""
    counts = Counter[str]()
    for name in _needed(sorted(os.listdir(folder))):
        if name.endswith(".safetensors"):
            with Path(folder, name).open("rb") as content:
                header = json.loads(content.read(min(int.from_bytes(content.read(8), "little"), 100 << 20)))
            for tensor in (tensor for key, tensor in header.items() if key != "__metadata__"):
                counts[tensor["dtype"]] += math.prod(tensor["shape"])
    return counts


def _hash_of(files: list[Path]) -> str:
    """Hash small files whole and large ones in 1,024 evenly spread pieces, which detects retraining in a second."""
    piece, found = 16 << 10, hashlib.sha256()
    for file in files:
        size = file.stat().st_size
        with file.open("rb") as content:
            for offset in range(0, size, max(piece, size // 1024)):
                content.seek(offset)
                found.update(content.read(piece))
    return found.hexdigest()[:40]


def _status(error: Exception) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _hub_error(model: Model, error: Exception) -> InputError:
    from huggingface_hub import constants

    if (status := _status(error)) in (401, 403, 404):
        return InputError(
            f"{model.name}: the Hugging Face Hub has no such model or revision, or none that you may download "
            f"(HTTP {status}). Check the name. For a gated or private model, accept its terms and set HF_TOKEN."
        )
    if isinstance(error, OSError) and error.strerror and error.filename:
        return InputError(f"{model.name}: cannot store the download: {error.strerror}. Make room, or set HF_HOME.")
    may_pass = not constants.HF_HUB_OFFLINE and (status is None or status in (408, 429) or status >= 500)
    return (HubUnreachable if may_pass else InputError)(
        f"{model.name} is not on this machine and could not be downloaded. Check the name and the network. "
        f"({one_line(error, 160)})"
    )
