"""Agreement between ranks. Every function here must be called by all ranks, and works in a lone process too."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch.distributed as dist
from torch import Tensor, nn

from ..errors import InputError

Result = TypeVar("Result")


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def sum_over_ranks(values: Tensor) -> Tensor:
    if world_size() > 1:
        values = values.clone()
        dist.all_reduce(values)
    return values


def gather(value: Result) -> list[Result]:
    """Every rank's value, in the order of the ranks."""
    if world_size() == 1:
        return [value]
    values: list[Any] = [None] * world_size()
    dist.all_gather_object(values, value)
    return values


@contextmanager
def shared_input_errors() -> Iterator[None]:
    """Bad input found by one rank is raised on all, so that none is left waiting for it."""
    message = None
    try:
        yield
    except InputError as error:
        message = str(error)
    for found in filter(None, gather(message)):
        raise InputError(found)


def from_first_rank(work: Callable[[], Result]) -> Result:
    """Run `work` on rank 0 alone, and give its result to all."""
    with shared_input_errors():
        result: Any = work() if rank() == 0 else None
    return gather(result)[0]


def share_buffers(model: nn.Module) -> None:
    """Give all ranks the batch statistics of rank 0, which are the ones that are saved."""
    if world_size() > 1:
        for buffer in model.buffers():
            dist.broadcast(buffer, 0)
