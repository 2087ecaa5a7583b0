"""Agreement between ranks. Every function here must be called by all ranks, and works in a lone process too."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from unraster.runtime.nested import map_tensors

_host: Any = None


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


@contextmanager
def host_group() -> Iterator[None]:
    """Send plain values through gloo, so that they stall no GPU.

    Here ranks wait for one that reads data, validates or saves, which may take long. The sentry notices a dead one.
    """
    global _host
    _host = dist.new_group(backend="gloo", timeout=timedelta(days=1))
    yield
    _host = None


def start_all_reduce_sum(values: Tensor) -> Callable[[], Tensor]:
    """Add `values` over the ranks in place, while the caller works on. Call the result to wait for the sums."""
    work = dist.all_reduce(values, async_op=True) if world_size() > 1 else None

    def sums() -> Tensor:
        if work is not None:
            work.wait()
        return values

    return sums


def all_reduce_max(*numbers: int) -> list[int]:
    """Each number's greatest value on any rank."""
    if world_size() == 1:
        return list(numbers)
    values = torch.tensor(numbers, dtype=torch.int64)
    dist.all_reduce(values, dist.ReduceOp.MAX, _host)
    return values.tolist()


def all_gather[Result](value: Result) -> list[Result]:
    """Every rank's value, in the order of the ranks. Among several, tensors arrive on the CPU."""
    if world_size() == 1:
        return [value]
    values: list[Any] = [None] * world_size()
    dist.all_gather_object(values, map_tensors(Tensor.cpu, value), _host)  # or they stay on their sender's GPU
    return values


def barrier() -> None:
    """Wait as long as it takes. A collective on GPUs gives up after ten minutes."""
    all_reduce_max(0)


def run_on_rank0[Result](work: Callable[[], Result]) -> Result:
    """Run `work` on rank 0 alone, and give its result to all."""
    result: list[Any] = [work() if rank() == 0 else None]
    if world_size() > 1:
        dist.broadcast_object_list(result, 0, _host)
    return result[0]


def broadcast_buffers(model: nn.Module) -> None:
    """Give all ranks the batch statistics of rank 0, which are the ones that are saved."""
    if world_size() > 1:
        for buffer in model.buffers():
            dist.broadcast(buffer, 0)
