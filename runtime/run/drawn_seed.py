"""The seed of a run whose config leaves it to chance."""

import os
import secrets
from pathlib import Path

from unraster.configs.schema import Config
from unraster.errors import InputError, format_list
from unraster.runtime.distributed import collectives
from unraster.runtime.distributed.cluster_job import ClusterJob
from unraster.runtime.run import provenance
from unraster.runtime.run.checkpoints import find_checkpoint, load_checkpoint

_SEEDS = 10**9


def resolve_seed(config: Config, job: ClusterJob, resume: str | None) -> Config:
    """A negative seed gives way to one that all ranks share: that of the run to go on with, or a new one."""
    if config.data.seed >= 0:
        return config
    seeded = _reseeded(config, collectives.run_on_rank0(lambda: _seed(config, job, resume)))
    seeded._notes += (f"The seed was drawn: it is {seeded.data.seed}.",)
    seeded._seed_drawn = True
    return seeded


def _reseeded(config: Config, seed: int) -> Config:
    return config.model_copy(update={"data": config.data.model_copy(update={"seed": seed})})


def _seed(config: Config, job: ClusterJob, resume: str | None) -> int:
    drawn = {}
    for path in config.run_folder.parent.glob("*/origin.json"):
        seed = provenance.read_origin(path).get("drawn_seed")
        if isinstance(seed, int) and _reseeded(config, seed).run_folder == path.parent:
            if not set(job.restarted).isdisjoint(provenance.read_origin(path).get("jobs", ())):
                return seed
            drawn[seed] = path.parent
    if resume not in (None, "auto"):
        return int(load_checkpoint(find_checkpoint(Path(str(resume)), "last.pt"))["config"]["data"]["seed"])
    # The tasks of a job array share one command, and each is a run of its own.
    if resume is None or "SLURM_ARRAY_TASK_ID" in os.environ or not drawn:
        return secrets.randbelow(_SEEDS)
    if len(drawn) > 1:
        raise InputError(
            f"{format_list(sorted(drawn.values()))} all have drawn seeds. Say which to go on with: --resume FOLDER."
        )
    return next(iter(drawn))
