"""How this process was started, and what `idist.Parallel` must be told because of it."""

import gc
import logging
import os
import socket
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from ..configs.schema import Config
from ..errors import InputError, RunError


def under_torchrun() -> bool:
    return all(name in os.environ for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE"))


def checked_world_size(config: Config, nproc_per_node: int | None) -> int:
    """The number of ranks, if they can share the batch."""
    if under_torchrun():
        ranks = int(os.environ["WORLD_SIZE"])
    elif "SLURM_STEP_ID" in os.environ and int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        raise InputError("srun started several copies of one run. Start one task a node, and torchrun in it.")
    else:
        ranks = 1 if nproc_per_node is None else nproc_per_node
    if ranks < 1:
        raise InputError(f"--nproc_per_node is {ranks}. It counts processes, so give 1 or more.")
    size, accumulate = config.data.batch_size, config.train.accumulate
    if size % (parts := ranks * accumulate):
        raise InputError(
            f"data.batch_size is {size}, which {ranks} rank(s) with train.accumulate {accumulate} cannot share "
            f"equally. It counts the samples of one step over all ranks: use a multiple of {parts}, "
            f"such as {-(-size // parts) * parts}."
        )
    return ranks


def select_devices(device: str, visible: Sequence[int] | None = None) -> None:
    """Ignite takes CUDA wherever it sees it, so the choice is made through the environment, before CUDA starts."""
    if device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    elif visible:
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, visible))


@contextmanager
def parallel_options(ranks: int, device: str) -> Iterator[dict[str, Any]]:
    """Arguments for `idist.Parallel`: none for one rank, which then is this process.

    A spawned rank's InputError or RunError leaves the block as itself, not in torch's wrapper.
    """
    import torch

    from .hardware import require_device

    require_device(device)
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    local_ranks = int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if under_torchrun() else ranks
    if 0 < gpus < local_ranks:
        raise InputError(f"{local_ranks} ranks need a GPU each, but {gpus} are visible. Lower --nproc_per_node.")
    quiet_ignite()
    # With this variable set, Ignite expects srun to have started every rank.
    os.environ.pop("SLURM_JOB_ID", None)
    options: dict[str, Any] = {"backend": "nccl" if gpus else "gloo"} if ranks > 1 else {}
    if ranks > 1 and not under_torchrun():
        options |= {"nproc_per_node": ranks, "master_addr": "127.0.0.1", "master_port": _free_port()}
        # Left alone, every spawned rank takes every core.
        os.environ.setdefault("OMP_NUM_THREADS", str(max(1, torch.get_num_threads() // ranks)))
    try:
        yield options
    except torch.multiprocessing.ProcessRaisedException as wrapper:
        for kind in (InputError, RunError):
            _, found, message = str(wrapper).rpartition(f"\n{kind.__module__}.{kind.__name__}: ")
            if found:
                raise kind(message.strip()) from None
        raise


def as_rank(local_rank: int, worker: Callable[..., None], *arguments: Any) -> None:
    """Run `worker` in a process that is set up for it, and leave together with the other ranks."""
    import ignite.distributed as idist

    from .hardware import tune_process

    quiet_ignite()
    tune_process()
    worker(*arguments)
    if idist.get_world_size() > 1:
        # The engines' reference cycles keep the process group alive, and its threads can abort an exiting Python.
        gc.collect()
        idist.barrier()


def say(message: str) -> None:
    """Print once, however many ranks there are."""
    if os.environ.get("RANK", "0") == "0":
        print(message, file=sys.stderr)


def quiet_ignite() -> None:
    """Ignite narrates on its own handlers unless its loggers already have one."""
    warnings.filterwarnings("ignore", "Found batch_sampler in provided kwargs")  # ours knows its rank
    for name in ("launcher.Parallel", "auto.auto_dataloader", "auto.auto_model"):
        logger = logging.getLogger(f"ignite.distributed.{name}")
        logger.addHandler(logging.NullHandler())
        logger.propagate = False
    logging.getLogger("ignite.engine").setLevel(logging.CRITICAL)  # an engine repeats every exception
    logging.getLogger("torch.multiprocessing.spawn").disabled = True  # as does the end of the other ranks


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
