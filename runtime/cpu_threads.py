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

_MIN_INTERVAL_SECONDS = 0.2  # between two readings of the load, which the kernel counts in ticks of 10 ms
# This variable holds PyTorch's default number of threads. It also tells spawned ranks that we set OMP_NUM_THREADS.
_DEFAULT_THREADS_VARIABLE = "UNRASTER_SET_THREADS"


class _LoadReading(NamedTuple):
    time: float
    others_seconds: float  # CPU time that other processes have spent on our cores


def _our_cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def _read_load() -> _LoadReading:
    """Only Linux reports the load. Elsewhere the machine counts as idle."""
    names = {f"cpu{core}" for core in _our_cores()}
    ticks = 0
    try:
        for line in Path("/proc/stat").read_text().splitlines():
            name, *counts = line.split()
            if name in names:
                ticks += sum(map(int, counts[:3]))  # user, nice and system
    except OSError:
        return _LoadReading(time.monotonic(), 0.0)
    return _LoadReading(time.monotonic(), ticks / os.sysconf("SC_CLK_TCK") - time.process_time())


# Read as a command starts, so that the first measurement spans its imports and takes no extra time.
_last_reading = _read_load()


def usable_cores() -> int:
    """Count the cores that this process may run on, or fewer under a container's quota."""
    cores = len(_our_cores())
    with suppress(OSError, ValueError):  # the quota is "max" if there is none
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, math.ceil(quota / period))
    return cores


def free_cores() -> int:
    """Count the usable cores that other programs have left idle since the last call. The result is at least 1."""
    global _last_reading
    before = _last_reading
    time.sleep(max(0.0, before.time + _MIN_INTERVAL_SECONDS - time.monotonic()))
    now = _last_reading = _read_load()
    busy_cores = round(max(0.0, now.others_seconds - before.others_seconds) / (now.time - before.time))
    return max(1, min(usable_cores(), len(_our_cores()) - busy_cores))


def choose_threads(local_ranks: int = 1, *, launched: bool = False) -> None:
    """Set PyTorch's threads to this rank's share of the free cores, unless the user has set their number.

    `launched` says that torchrun or srun has started this rank.
    """
    import torch

    if _threads_set_by_user():
        return
    default = torch.get_num_threads()
    if launched:  # the load that it would measure is that of the other ranks; srun may have given it cores of its own
        threads = min(default, int(os.environ.get("SLURM_CPUS_PER_TASK", 0))) or default // local_ranks
    else:
        threads = min(default, free_cores()) // local_ranks
    threads = max(1, threads)
    torch.set_num_threads(threads)
    os.environ.setdefault(_DEFAULT_THREADS_VARIABLE, str(default))
    if local_ranks > 1:
        os.environ["OMP_NUM_THREADS"] = str(threads)


def max_threads() -> int:
    """Return PyTorch's default number of threads, within the usable cores. It is 0 if the user has set the number."""
    return min(int(os.environ.get(_DEFAULT_THREADS_VARIABLE, 0)), usable_cores())


def _threads_set_by_user() -> bool:
    env = os.environ
    return "MKL_NUM_THREADS" in env or ("OMP_NUM_THREADS" in env and _DEFAULT_THREADS_VARIABLE not in env)
