"""Launching ranks: in this process, by spawning, or under torchrun or srun. Importing this module loads no torch."""

import gc
import logging
import math
import os
import socket
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from multiprocessing import resource_tracker
from typing import TYPE_CHECKING, Any

from unraster.errors import InputError, RunError, Stopped, format_list
from unraster.runtime import cpu_threads
from unraster.runtime.distributed import slurm
from unraster.runtime.distributed.signals import block_stop_signals
from unraster.runtime.distributed.watchdog import STOP_REASONS, TIME_LIMIT, Watchdog

if TYPE_CHECKING:
    from unraster.configs.schema import Config


def launched_as_rank() -> bool:
    """Whether a launcher such as torchrun has started this process as one of its ranks."""
    return all(name in os.environ for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE"))


def resolve_world_size(nproc_per_node: int | None) -> int:
    """Return the number of ranks. Under srun, also set the environment variables that torchrun would have set."""
    if not launched_as_rank() and (variables := slurm.rank_variables()):
        if nproc_per_node not in (None, int(variables["LOCAL_WORLD_SIZE"])):
            raise InputError(
                f"srun starts the ranks, {variables['LOCAL_WORLD_SIZE']} on this node, but --nproc_per_node is "
                f"{nproc_per_node}. Leave it out, and give srun --ntasks-per-node {nproc_per_node}."
            )
        os.environ.update(variables)
    ranks = 1 if nproc_per_node is None else nproc_per_node
    if launched_as_rank():
        ranks = int(os.environ["WORLD_SIZE"])
    if ranks < 1:
        raise InputError(f"--nproc_per_node is {ranks}. It counts processes, so give 1 or more.")
    if ranks > 1:  # or each rank advises against find_unused_parameters, and dumps C++ frames when another ends
        os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
    return ranks


def require_even_shares(config: Config, ranks: int) -> None:
    """Raise InputError unless the batch divides evenly among the ranks and their accumulation passes."""
    size, accumulate = config.data.batch_size, config.train.accumulate
    parts = ranks * accumulate
    if size % parts:
        raise InputError(
            f"data.batch_size is {size}, which {ranks} rank(s) with train.accumulate {accumulate} cannot share "
            f"equally. It counts the samples of one step over all ranks: use a multiple of {parts}, "
            f"such as {math.ceil(size / parts) * parts}."
        )


def select_devices(device: str, visible: Sequence[int] | None = None) -> None:
    """Hide the GPUs that are not to be used, as Ignite takes any that it sees. Call it before CUDA starts."""
    if device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    elif visible:
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(_select_granted_gpus(visible))


def _select_granted_gpus(numbers: Sequence[int]) -> list[str]:
    """Index into CUDA_VISIBLE_DEVICES, by which SLURM assigns GPUs, so that another job's is never taken."""
    if (variable := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return [str(number) for number in numbers]
    granted = [name for name in variable.split(",") if name]
    if not granted:  # as on a machine without any
        return []
    if not all(0 <= number < len(granted) for number in numbers):
        raise InputError(
            f"--cuda_visible_device counts from 0 among the {len(granted)} GPU(s) that this job was given "
            f"(CUDA_VISIBLE_DEVICES={variable}), so it cannot be {format_list(numbers)}. Give lower numbers, or none."
        )
    return [granted[number] for number in numbers]


@contextmanager
def parallel_options(ranks: int, device: str, watchdog: Watchdog) -> Iterator[dict[str, Any]]:
    """Choose the threads and yield the arguments for `idist.Parallel`, which is to run inside the block.

    There are none for a single rank, which runs in this process. A failure to start the ranks becomes a message.
    """
    from unraster.runtime.device import count_gpus, require_device
    from unraster.runtime.distributed import rendezvous

    require_device(device)
    gpus = count_gpus()
    local_ranks = int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if launched_as_rank() else ranks
    if 0 < gpus < local_ranks:
        raise InputError(
            f"{local_ranks} ranks on this node need a GPU each, but {gpus} are visible. Start fewer ranks; "
            "under SLURM, ask for GPUs with --gpus-per-node, not --gpus-per-task."
        )
    silence_ignite()
    # With this variable set, Ignite expects srun to have started every rank.
    os.environ.pop("SLURM_JOB_ID", None)
    cpu_threads.choose_threads(local_ranks, launched=ranks > 1 and launched_as_rank())
    if ranks == 1:
        yield {}
        return
    backend = "nccl" if gpus else "gloo"
    if launched_as_rank():
        try:
            yield {"backend": backend, "init_method": rendezvous.init_method()}
        except RuntimeError as error:  # only from the rendezvous: after it, the watchdog deals with all errors
            raise RunError(
                f"Rank {os.environ['RANK']} could not meet the others at {os.environ['MASTER_ADDR']}: "
                f"{str(error).splitlines()[0]}. Check that all have started, and set MASTER_ADDR, GLOO_SOCKET_IFNAME "
                "or NCCL_SOCKET_IFNAME if the nodes cannot reach each other."
            ) from None
    else:
        with _supervise_spawned_ranks(watchdog):
            yield {
                "backend": backend,
                "nproc_per_node": ranks,
                "master_addr": "127.0.0.1",
                "master_port": _find_free_port(),
            }


@contextmanager
def _supervise_spawned_ranks(watchdog: Watchdog) -> Iterator[None]:
    """Pass signals on to the ranks that are spawned inside the block, and end with their exit status."""
    from torch.multiprocessing import ProcessExitedException, ProcessRaisedException

    with block_stop_signals():
        resource_tracker.ensure_running()  # now, since starting it unblocks signals
    watchdog.relay_to_spawned_ranks()
    try:
        with block_stop_signals():
            yield
    except ProcessExitedException as error:
        if error.exit_code > 0:  # the ranks have said why
            raise Stopped("", error.exit_code) from None
        hint = ", which often means that memory ran out" if error.signal_name == "SIGKILL" else ""
        raise RunError(
            f"Rank {error.error_index} was killed by {error.signal_name}{hint}. Go on with --resume auto."
        ) from None
    except ProcessRaisedException:
        if reason := STOP_REASONS[watchdog.stop_priority]:  # one rank had stopped while another still tried to reach it
            raise Stopped("", reason.exit_status) from None
        raise


def run_as_rank(
    local_rank: int, watchdog: Watchdog, runs_user_code: bool, worker: Callable[..., None], *arguments: Any
) -> None:
    """Set up a rank's process, call `worker(watchdog, *arguments)`, and return together with the other ranks."""
    from unraster.runtime.device import tune_process
    from unraster.runtime.distributed import collectives
    from unraster.runtime.distributed.heartbeat import Heartbeat

    silence_ignite()
    tune_process(own_task=runs_user_code)
    if collectives.world_size() == 1:
        worker(watchdog, *arguments)
        return
    with watchdog.watch_ranks(Heartbeat()), collectives.host_group():
        worker(watchdog, *arguments)
    # The engines' reference cycles keep the process group alive, and its threads can abort an exiting Python.
    gc.collect()


def seconds_until_killed() -> float:
    """Return how long a rank may take to save after a signal. The default is both torchrun's and SLURM's."""
    return float(os.environ.get("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", 30))


def requeue_near_time_limit(watchdog: Watchdog) -> None:
    """Under SLURM, arrange for the run to save and requeue shortly before the job's time limit."""
    if watchdog.job.slurm_id and os.environ.get("RANK", "0") == "0":
        slurm.call_near_time_limit(watchdog.job.slurm_id, lambda: watchdog.request_stop(TIME_LIMIT))


def silence_ignite() -> None:
    """Turn off the messages of Ignite and of torch's spawner, which repeat ours."""
    warnings.filterwarnings("ignore", "Found batch_sampler in provided kwargs")  # ours knows its rank
    for name in ("launcher.Parallel", "auto.auto_dataloader", "auto.auto_model"):
        logger = logging.getLogger(f"ignite.distributed.{name}")
        logger.addHandler(logging.NullHandler())  # or Ignite adds one that prints
        logger.propagate = False
    logging.getLogger("ignite.engine").setLevel(logging.CRITICAL)  # an engine repeats every exception
    logging.getLogger("torch.multiprocessing.spawn").disabled = True  # it reports each rank that it ends


def _find_free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
