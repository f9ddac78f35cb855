"""What the scripts in jobs/ share."""

import os
import sys
from collections.abc import Sequence
from importlib import util
from typing import NoReturn

from woc_ray.cli import STOPPED_SHORT
from woc_ray.cli.arguments import parser
from woc_ray.cli.results import tell
from woc_ray.errors import WocError
from woc_ray.runtime import cluster_offers_gpus, on_a_cluster


def become_woc(*arguments: str) -> NoReturn:
    os.execv(sys.executable, [sys.executable, "-m", "woc_ray", *arguments])


def become_woc_with_defaults(command: Sequence[str], *, on_gpus: str, otherwise: str) -> NoReturn:
    """If the job's own flags name no model, one of two sets of flags goes before them."""
    given, defaults = sys.argv[1:], ""
    if not parser().parse_args([*command, *given]).models:
        try:
            has_gpus = _has_gpus()
        except WocError as error:
            tell(f"Error: {error}")
            sys.exit(STOPPED_SHORT)
        defaults = on_gpus if has_gpus else otherwise
        why = "There are GPUs to be had" if has_gpus else "There is no GPU to be had"
        caveat = "" if has_gpus else " That is a small test model: it shows that everything works, and no more."
        tell(f"{why}, so the defaults are: {defaults}.{caveat} Name another model with -m.")
    become_woc(*command, *defaults.split(), *given)


def _has_gpus() -> bool:
    from woc_ray.backends import machine

    return cluster_offers_gpus() if on_a_cluster() else bool(machine.nvidia_memory() and util.find_spec("vllm"))
