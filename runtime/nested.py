"""The tensors inside a batch or a prediction, however it is nested."""

import copy
import dataclasses
import operator
from collections.abc import Callable, Mapping, MutableMapping
from types import SimpleNamespace
from typing import Any

from torch import Tensor


def map_tensors(function: Callable[[Tensor], Tensor], value: Any) -> Any:
    """`value` with `function` applied to each tensor in it. A container in which nothing changes is not copied."""
    if isinstance(value, Tensor):
        return function(value)
    if not (parts := _parts(value)):
        return value
    mapped = {key: map_tensors(function, part) for key, part in parts.items()}
    return value if all(map(operator.is_, parts.values(), mapped.values(), strict=True)) else _with_parts(value, mapped)


def tensors_in(value: Any) -> list[Tensor]:
    """Return the tensors in `value`, in order."""
    return [leaf for leaf in leaves_in(value) if isinstance(leaf, Tensor)]


def leaves_in(value: Any) -> list[Any]:
    """Return everything in `value` that contains nothing itself, in order."""
    parts = _parts(value)
    return [leaf for part in parts.values() for leaf in leaves_in(part)] if parts else [value]


def _parts(value: Any) -> dict[Any, Any]:
    if isinstance(value, tuple | list):
        return dict(enumerate(value))
    if isinstance(value, Mapping):
        return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return vars(value) if isinstance(value, SimpleNamespace) else {}


def _with_parts(value: Any, parts: dict[Any, Any]) -> Any:
    if isinstance(value, tuple | list):
        kind: Any = type(value)
        return kind(*parts.values()) if hasattr(value, "_fields") else kind(parts.values())
    if isinstance(value, Mapping) and not isinstance(value, MutableMapping):
        return parts
    changed = copy.copy(value)
    for key, part in parts.items():
        if isinstance(changed, MutableMapping):
            changed[key] = part
        else:
            object.__setattr__(changed, key, part)  # also if it is frozen
    return changed
