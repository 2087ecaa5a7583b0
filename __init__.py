"""unraster turns images into graphs. Importing this module is instant: a name loads torch only when it is used."""

import pkgutil
from typing import Any

from unraster.jobs import JOBS

_PUBLIC_NAMES = {
    "load": "inference.api:load",
    "Model": "inference.api:Model",
    "Graph": "graphs.interop:PublicGraph",
    "Application": "tasks.application:Application",
    "Example": "tasks.application:Example",
    "Request": "tasks.application:Request",
    "InputError": "errors:InputError",
    "OwnConfig": "configs.schema:OwnConfig",
    "OwnData": "configs.schema:OwnData",
    "OwnModel": "configs.schema:OwnModel",
    "Section": "configs.schema:Section",
    "Splits": "dataloading.splits:Splits",
    "Task": "tasks.base:Task",
    **{name: place for job in JOBS.values() for name, place in job.public_names},
}
__all__ = sorted(_PUBLIC_NAMES)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC_NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return pkgutil.resolve_name(f"{__name__}.{_PUBLIC_NAMES[name]}")
