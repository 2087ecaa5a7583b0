"""Opening the inputs of `predict` as a trained AFM model takes them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unraster.dataloading.afm.frame import Frame
from unraster.dataloading.afm.heights import HeightSpec
from unraster.dataloading.afm.measured import find_windows
from unraster.dataloading.afm.readers.base import ReadOptions, StackFile
from unraster.dataloading.afm.readers.hdf5 import Hdf5Stacks
from unraster.dataloading.afm.scans import Scans
from unraster.errors import InputError
from unraster.tasks.afm.task import AfmTask
from unraster.tasks.application import Request


class OpenedInput(NamedTuple):
    """An input's stacks at the model's pixel size and heights."""

    scans: Scans
    indices: NDArray[np.int64]  # of the samples that are asked for
    notes: list[str]  # on what had to be assumed


class InputOpener:
    """Applies a request's options to its inputs, and checks them against the task's model."""

    def __init__(self, task: AfmTask, request: Request) -> None:
        self._task, self._request = task, request
        self.read_options = ReadOptions(
            task.config.data.tip, self._option("axes"), self._option("scan_pass"), request.option_name
        )

    def open(self, file: StackFile) -> OpenedInput:
        """Prepare a file that was opened with `read_options`, or raise InputError if it cannot be predicted on."""
        task, request = self._task, self._request
        notes = list(file.notes)
        windows = self._find_windows(file, notes)
        indices = np.arange(file.samples) if request.indices is None else np.array(request.indices)
        if not 0 <= indices.min() <= indices.max() < file.samples:
            option = request.option_name("index")
            raise InputError(f"{file.path} has {file.samples} samples, so {option} takes 0 to {file.samples - 1}.")
        height_spec = HeightSpec(
            task.stats.slices,
            task.z_steps,
            self._option("z_step"),
            self._option("order"),
            request.option_name,
            takes_few_slices=task.config.augment.drop_slices > 0,
        )
        scans = Scans(file, windows, task.stats.pixel_size, height_spec)
        task.require_size(scans)
        return OpenedInput(scans, indices, notes + scans.heights.notes)

    def _option(self, key: str) -> Any:
        """Return an option's value, or an override's. The stored value of such a key is of the training data."""
        config, request = self._task.config, self._request
        value = request.pixel_size if key == "pixel_size" else getattr(request.options, key, None)
        if value is None and config.is_overridden(f"data.{key}"):
            return getattr(config.data, key)
        return value

    def _find_windows(self, file: StackFile, notes: list[str]) -> Frame:
        config, stats, option_name = self._task.config, self._task.stats, self._request.option_name
        size_x, size_y = self._option("pixel_size"), self._request.options.pixel_size_y
        is_unknown = not (size_x or size_y or file.default_window) and file.windows() is None
        is_like_training_data = isinstance(file, Hdf5Stacks) and file.shape == stats.stored_shape
        if is_unknown and is_like_training_data and not config.data.model_pixel_size:
            size_x = stats.pixel_size
            notes.append(
                f"{file.path} records no scan window, but is shaped like the training stacks: its pixels are taken "
                f"to be theirs, {size_x:g} angstrom. If they are not, give {option_name('pixel_size')}."
            )
        # The run's own origin gives way to a format's usual one.
        is_inherited = file.default_window and not config.is_overridden("data.origin")
        return find_windows(file, size_x, size_y, option_name, notes, None if is_inherited else config.data.origin)
