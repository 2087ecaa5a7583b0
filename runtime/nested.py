"""The tensors inside a batch or a prediction, however it is nested."""

import copy
import dataclasses
import operator
from collections.abc import Callable, Mapping, MutableMapping
from types import SimpleNamespace
from typing import Any

from torch import Tensor


def map_tensors(function: Callable[[Tensor], Tensor], value: Any) -> Any:
    """Return `value` with `function` applied to each tensor in it. A container in which nothing changes is reused."""
    if isinstance(value, Tensor):
        return function(value)
    if not (children := _children(value)):
        return value
    mapped = {key: map_tensors(function, child) for key, child in children.items()}
    unchanged = all(map(operator.is_, children.values(), mapped.values(), strict=True))
    return value if unchanged else _replace_children(value, mapped)


def tensors_in(value: Any) -> list[Tensor]:
    """Return the tensors in `value`, in order."""
    return [leaf for leaf in leaves_in(value) if isinstance(leaf, Tensor)]


def leaves_in(value: Any) -> list[Any]:
    """Return everything in `value` that contains nothing itself, in order."""
    children = _children(value)
    return [leaf for child in children.values() for leaf in leaves_in(child)] if children else [value]


def _children(value: Any) -> dict[Any, Any]:
    if isinstance(value, tuple | list):
        return dict(enumerate(value))
    if isinstance(value, Mapping):
        return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return vars(value) if isinstance(value, SimpleNamespace) else {}


def _replace_children(value: Any, children: dict[Any, Any]) -> Any:
    if isinstance(value, tuple | list):
        cls: Any = type(value)
        is_named_tuple = hasattr(value, "_fields")
        return cls(*children.values()) if is_named_tuple else cls(children.values())
    if isinstance(value, Mapping) and not isinstance(value, MutableMapping):
        return children
    changed = copy.copy(value)
    for key, child in children.items():
        if isinstance(changed, MutableMapping):
            changed[key] = child
        else:
            object.__setattr__(changed, key, child)  # also if it is frozen
    return changed
