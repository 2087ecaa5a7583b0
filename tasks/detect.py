"""Telling which task a data set is for. A job takes part through a `Detector` in its module `tasks/<job>/detect.py`."""

import functools
import importlib.util
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from unraster.configs.loader import read_overrides
from unraster.configs.schema import as_list
from unraster.dataloading.io.folders import TRAINING_FOLDERS, LabelSearch, Sample, find_layout, find_subfolder
from unraster.errors import InputError
from unraster.jobs import JOBS
from unraster.registry import Registry

_CONTAINER_SUFFIXES = (".h5", ".hdf5", ".tar", ".npz")  # files that hold many samples


class Setting(NamedTuple):
    """A config key that `init` writes, with the reason for its value as a comment."""

    key: str
    value: object
    reason: str = ""


class Detector:
    """How `init` recognises one job's data. Each `task_of_*` method returns the name of a task, or None."""

    def task_of_folder(self, folder: Path, names: set[str]) -> str | None:
        """Recognise a folder by its layout. `names` are those of its entries, in lower case."""
        return None

    def task_of_file(self, path: Path) -> str | None:
        """Recognise a file that holds a whole data set."""
        return None

    def task_of_images(self, samples: Sequence[Sample]) -> str | None:
        """Recognise images with their label files, in a folder whose layout has told nothing."""
        return None

    def suggest_settings(self, path: Path, overrides: Sequence[str], notes: list[str]) -> Iterator[Setting]:
        """Yield the keys that suit the data in `path`, and add what was measured to `notes`."""
        return iter(())


DETECTORS: Registry[type[Detector]] = Registry("job", modules={job: f"unraster.tasks.{job}.detect" for job in JOBS})


@functools.cache
def detector_of(job: str) -> Detector:
    """Return the job's detector, or one that recognises nothing."""
    return DETECTORS.get(job)() if importlib.util.find_spec(f"unraster.tasks.{job}.detect") else Detector()


def detect_task(path: Path, overrides: Sequence[str] = ()) -> str:
    """Return the task whose data `path` looks like. `overrides` are the user's `KEY VALUE` words."""
    if not path.exists() and not path.parent.is_file():  # it may name a group in an HDF5 file
        raise InputError(f"{path}: no such file or folder.")
    if task := next(filter(None, _answers(path, overrides)), None):
        return task
    raise InputError(f"{path} looks like the data of no task. Name the task with --task.")


def _answers(path: Path, overrides: Sequence[str]) -> Iterator[str | None]:
    """Yield the detectors' answers, those that rest on the surest evidence first."""
    detectors = [detector_of(job) for job in reversed(JOBS)]
    if not path.is_dir():
        yield from (detector.task_of_file(path) for detector in detectors)
        return
    folder = find_subfolder(path, TRAINING_FOLDERS) or path
    names = {entry.name.lower() for entry in folder.iterdir()}
    yield from (detector.task_of_folder(folder, names) for detector in detectors)
    for file in sorted(folder.glob("[!.]*")):
        if file.is_file() and file.suffix.lower() in _CONTAINER_SUFFIXES:
            yield from (detector.task_of_file(file) for detector in detectors)
    samples = find_layout(path, _label_search(overrides)).samples
    yield from (detector.task_of_images(samples) for detector in detectors)


def _label_search(overrides: Sequence[str]) -> LabelSearch:
    keys = {key.lower(): value for key, value in read_overrides(overrides).values.items()}
    label_path = keys.get("data.label_path")
    return LabelSearch(
        label_path and Path(label_path).expanduser().absolute(),
        keys.get("data.label_suffix") or "",
        as_list(keys.get("data.labels_in") or ()),  # type: ignore[arg-type]
    )
