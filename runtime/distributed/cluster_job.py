"""What the environment says of the job that this process is part of."""

import os
import socket
from typing import NamedTuple

from unraster.runtime.distributed import slurm


class ClusterJob(NamedTuple):
    slurm: str | None  # the id that scontrol takes
    launcher: int | None  # the process id of the parent that started the ranks, without which they stop
    names: list[str]  # a name for the SLURM job and one for the torchrun agent; a restart keeps its name
    restarted: list[str]  # those of them that have run this command before


def current() -> ClusterJob:
    job_id, launcher, restarts = slurm.job_id(), None, {}
    if job_id:
        restarts[f"SLURM job {job_id}"] = os.environ.get("SLURM_RESTART_COUNT", "0")
    if "TORCHELASTIC_RUN_ID" in os.environ:
        launcher = os.getppid() if _agent_answers() else -1
        restarts[f"torchrun {launcher} on {socket.gethostname()}"] = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    return ClusterJob(job_id, launcher, list(restarts), [name for name, count in restarts.items() if count != "0"])


def _agent_answers() -> bool:
    """If torchrun died while Python was starting, the parent is already another, and only its closed port tells."""
    if os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True":
        return True
    try:
        socket.create_connection((os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])), timeout=2).close()
    except OSError as error:
        return not isinstance(error, ConnectionRefusedError)
    return True
