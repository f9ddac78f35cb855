"""Modules that are slow to import and are not needed before the first request."""

import importlib
from typing import Any


class _OnFirstUse:
    """Unlike importlib's LazyLoader before Python 3.12, this may be used from two threads at once."""

    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module(self._module), name)


pc: Any = _OnFirstUse("pyarrow.compute")
pq: Any = _OnFirstUse("pyarrow.parquet")
