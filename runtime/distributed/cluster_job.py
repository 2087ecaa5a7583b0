"""The SLURM job and the torchrun agent that this process belongs to, as read from the environment."""

import os
import socket
from collections.abc import Iterable
from typing import NamedTuple

from unraster.runtime.distributed import slurm

_DEAD_LAUNCHER = -1  # a process id that no parent has


class ClusterJob(NamedTuple):
    """Identifies what started this process, so that a restart can recognise its own run folder."""

    slurm_id: str | None  # the id that scontrol takes
    launcher_pid: int | None  # the parent that started the ranks; they stop if it dies
    names: list[str]  # a name for the SLURM job and one for the torchrun agent; a restart keeps its name
    restarted_names: list[str]  # those of them that have run this command before

    def is_restart_of(self, earlier_names: Iterable[str]) -> bool:
        """Whether this is a later attempt of the job whose `names` were `earlier_names`."""
        return not set(self.restarted_names).isdisjoint(earlier_names)


def current() -> ClusterJob:
    """Return the job of this process. Outside SLURM and torchrun, all its fields are empty."""
    slurm_id = slurm.job_id()
    launcher_pid = None
    restart_counts = {}
    if slurm_id:
        restart_counts[f"SLURM job {slurm_id}"] = os.environ.get("SLURM_RESTART_COUNT", "0")
    if "TORCHELASTIC_RUN_ID" in os.environ:
        launcher_pid = os.getppid() if _is_agent_alive() else _DEAD_LAUNCHER
        agent_name = f"torchrun {launcher_pid} on {socket.gethostname()}"
        restart_counts[agent_name] = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    restarted_names = [name for name, count in restart_counts.items() if count != "0"]
    return ClusterJob(slurm_id, launcher_pid, list(restart_counts), restarted_names)


def _is_agent_alive() -> bool:
    """If torchrun died while Python was starting, we already have another parent, and only its closed port shows it."""
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True":
        return True
    try:
        socket.create_connection((os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])), timeout=2).close()
    except OSError as error:
        return not isinstance(error, ConnectionRefusedError)
    return True
