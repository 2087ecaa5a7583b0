"""Drawing a random seed for a run whose `data.seed` is negative, and finding it again on a resume."""

import os
import secrets
from pathlib import Path

from unraster.configs.schema import Config
from unraster.errors import InputError, format_list
from unraster.runtime.distributed import collectives
from unraster.runtime.distributed.cluster_job import ClusterJob
from unraster.runtime.run import provenance
from unraster.runtime.run.checkpoints import find_checkpoint, load_checkpoint

_SEED_LIMIT = 10**9


def resolve_seed(config: Config, job: ClusterJob, resume: str | None) -> Config:
    """Replace a negative `data.seed` by one that all ranks share: that of the run to resume, or a new one."""
    if config.data.seed >= 0:
        return config
    return config.with_drawn_seed(collectives.run_on_rank0(lambda: _find_or_draw_seed(config, job, resume)))


def _find_or_draw_seed(config: Config, job: ClusterJob, resume: str | None) -> int:
    earlier_runs = {}  # the folders of this config's runs with a drawn seed, by that seed
    for path in config.run_folder.parent.glob("*/origin.json"):
        origin = provenance.read_origin(path)
        seed = origin.get("drawn_seed")
        if isinstance(seed, int) and config.with_drawn_seed(seed).run_folder == path.parent:
            if job.is_restart_of(origin.get("jobs", ())):
                return seed
            earlier_runs[seed] = path.parent
    if resume is not None and resume != "auto":
        return int(load_checkpoint(find_checkpoint(Path(resume), "last.pt"))["config"]["data"]["seed"])
    # The tasks of a job array share one command, and each is a run of its own.
    if resume is None or "SLURM_ARRAY_TASK_ID" in os.environ or not earlier_runs:
        return secrets.randbelow(_SEED_LIMIT)
    if len(earlier_runs) > 1:
        folders = format_list(sorted(earlier_runs.values()))
        raise InputError(f"{folders} all have drawn seeds. Say which to go on with: --resume FOLDER.")
    return next(iter(earlier_runs))
