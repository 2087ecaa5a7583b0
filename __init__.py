"""unraster turns images into graphs. Importing this module is instant: a name loads torch only when it is used."""

from importlib import import_module
from typing import Any

_HOMES = {
    "load": "inference.api",
    "Model": "inference.api",
    "Graph": "graphs.graph",
    "Application": "tasks.application",
    "Example": "tasks.application",
    "Request": "tasks.application",
    "InputError": "errors",
    "OwnConfig": "configs.schema",
    "OwnData": "configs.schema",
    "OwnModel": "configs.schema",
    "Section": "configs.schema",
    "Splits": "dataloading.splits",
    "Task": "tasks.base",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)
