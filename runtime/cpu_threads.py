"""How many CPU threads to compute on.

PyTorch's threads wait for each other after every operation. When another program holds one of their cores, they all
wait for that core, and two threads take three times as long as one. So we count only the cores that are free.
"""

import math
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_SHORTEST_WINDOW = 0.2  # seconds; the kernel counts in ticks of 10 ms
_SET_BY_US = "UNRASTER_SET_THREADS"  # tells spawned ranks that OMP_NUM_THREADS is not the user's


class _Reading(NamedTuple):
    time: float
    others: float  # CPU seconds that other processes have spent on our cores


def _our_cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def _read() -> _Reading:
    """Only Linux tells. Elsewhere the machine counts as quiet."""
    names, ticks = {f"cpu{core}" for core in _our_cores()}, 0
    try:
        for line in Path("/proc/stat").read_text().splitlines():
            name, *counts = line.split()
            if name in names:
                ticks += sum(map(int, counts[:3]))  # user, nice and system
    except OSError:
        return _Reading(time.monotonic(), 0.0)
    return _Reading(time.monotonic(), ticks / os.sysconf("SC_CLK_TCK") - time.process_time())


_last = _read()  # at the start of a command, so that the first measurement spans its imports and takes no time


def usable_cores() -> int:
    """The cores that this process may run on, or fewer under a container's quota."""
    cores = len(_our_cores())
    with suppress(OSError, ValueError):  # the quota is "max" if there is none
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return cores


def free_cores() -> int:
    """The usable cores that other programs have left idle since the last call, and at least one."""
    global _last
    time.sleep(max(0.0, _last.time + _SHORTEST_WINDOW - time.monotonic()))
    before, _last = _last, _read()
    taken = round(max(0.0, _last.others - before.others) / (_last.time - before.time))
    return max(1, min(usable_cores(), len(_our_cores()) - taken))


def threads_set_by_user() -> bool:
    return "MKL_NUM_THREADS" in os.environ or ("OMP_NUM_THREADS" in os.environ and _SET_BY_US not in os.environ)


def choose_threads(local_ranks: int = 1, *, launched: bool = False) -> None:
    """Share the free cores among the ranks of this node. A `launched` rank is one of torchrun's or srun's."""
    import torch

    if threads_set_by_user():
        return
    most = torch.get_num_threads()
    if launched:  # the load that it would measure is that of the other ranks; srun may have given it cores of its own
        threads = min(most, int(os.environ.get("SLURM_CPUS_PER_TASK", 0))) or most // local_ranks
    else:
        threads = min(most, free_cores()) // local_ranks
    torch.set_num_threads(max(1, threads))
    os.environ.setdefault(_SET_BY_US, str(most))
    if local_ranks > 1:
        os.environ["OMP_NUM_THREADS"] = str(max(1, threads))


def most_threads() -> int:
    """What PyTorch would take by itself, within the usable cores; 0 if the number is not ours to change."""
    return min(int(os.environ.get(_SET_BY_US, 0)), usable_cores())
