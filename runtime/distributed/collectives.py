"""Collective operations. All ranks must call each of them, and each also works in a single process."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from unraster.runtime.nested import map_tensors

_host_group: Any = None  # set inside `host_group`; None means the default process group


def rank() -> int:
    """Return this process's rank, which is 0 without a process group."""
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    """Return the number of ranks, which is 1 without a process group."""
    return dist.get_world_size() if dist.is_initialized() else 1


@contextmanager
def host_group() -> Iterator[None]:
    """Send Python values through a gloo group inside this block, so that they stall no GPU.

    Its timeout is long, as ranks wait here for one that reads data, validates or saves. The watchdog notices a death.
    """
    global _host_group
    _host_group = dist.new_group(backend="gloo", timeout=timedelta(days=1))
    yield
    _host_group = None


def start_all_reduce_sum(values: Tensor) -> Callable[[], Tensor]:
    """Start to sum `values` over the ranks, in place. Return a function that waits for the sums and returns them."""
    work = dist.all_reduce(values, async_op=True) if world_size() > 1 else None

    def wait_for_sums() -> Tensor:
        if work is not None:
            work.wait()
        return values

    return wait_for_sums


def all_reduce_max(*numbers: int) -> list[int]:
    """Return each number's greatest value on any rank."""
    if world_size() == 1:
        return list(numbers)
    values = torch.tensor(numbers, dtype=torch.int64)
    dist.all_reduce(values, dist.ReduceOp.MAX, _host_group)
    return values.tolist()


def all_gather[Result](value: Result) -> list[Result]:
    """Return every rank's value, in the order of the ranks. With several ranks, tensors arrive on the CPU."""
    if world_size() == 1:
        return [value]
    values: list[Any] = [None] * world_size()
    dist.all_gather_object(values, map_tensors(Tensor.cpu, value), _host_group)  # not on their sender's GPU
    return values


def barrier() -> None:
    """Wait for all ranks, for as long as it takes. torch's barrier on GPUs gives up after ten minutes."""
    all_reduce_max(0)


def run_on_rank0[Result](work: Callable[[], Result]) -> Result:
    """Run `work` on rank 0 alone, and return its result on all ranks."""
    result: list[Any] = [work() if rank() == 0 else None]
    if world_size() > 1:
        dist.broadcast_object_list(result, 0, _host_group)
    return result[0]


def broadcast_buffers(model: nn.Module) -> None:
    """Give all ranks the batch statistics of rank 0, which are the ones that are saved."""
    if world_size() > 1:
        for buffer in model.buffers():
            dist.broadcast(buffer, 0)
