"""The built-in jobs. This is the only file outside their own folders that names them.

A job is a family of tasks that share code. Under its name it has a folder or a module in `configs/` and `tasks/`, and
as needed in `commands/`, `dataloading/`, `inference/`, `losses/`, `metrics/` and `models/`.
"""

from pathlib import Path
from typing import NamedTuple


class Job(NamedTuple):
    """What the core must know of a job before it imports any of it."""

    tasks: tuple[str, ...]  # the values of `task`; `demo` and `init` take the ones that have demo data or a detector
    commands: tuple[tuple[str, str], ...] = ()  # the name and the summary of each module in `commands/<job>/`
    public_names: tuple[tuple[str, str], ...] = ()  # what it adds to the package `unraster`, each with `module:name`
    predict_options: str | None = None  # a `Section` whose keys are further options of `predict`, as `module:Class`


# The most general job comes first. `init` asks them in reverse, so it is the one that takes what no other recognises.
JOBS = {
    "afm": Job(
        ("afm",),
        commands=(
            ("simulate", "make AFM training data from molecules"),
            ("identify", "rank candidate molecules for an AFM scan"),
        ),
        public_names=(
            ("identify", "inference.afm.identify:identify"),
            ("Identification", "inference.afm.identify:Identification"),
        ),
        predict_options="unraster.configs.afm.options:AfmOptions",
    ),
    "centerlines": Job(("roads", "vessels")),
    "scenes": Job(("scenes",)),
    "audio": Job(("audio",)),
    "grasps": Job(("grasps",)),
    "matching": Job(("matching", "goodness", "outliers")),
    "multitask": Job(("multitask",)),
}
JOB_OF_TASK = {task: name for name, job in JOBS.items() for task in job.tasks}
DEFAULT_TASK = next(iter(JOB_OF_TASK))

WEIGHTS_FOLDER = Path(__file__).with_name("weights")


def shipped_weights() -> list[str]:
    """Return the names of the weights that come with unraster, which commands take in place of a checkpoint."""
    return sorted(path.stem for path in WEIGHTS_FOLDER.glob("*.pt"))
