"""Recognising grasp data for `unraster init`."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from unraster.dataloading.io.hdf5 import open_hdf5
from unraster.errors import InputError
from unraster.tasks.detect import DETECTORS, Detector


@DETECTORS.register("grasps")
class GraspDetector(Detector):
    """Recognises DexGraspNet's folder, DGTR's HDF5 file, and an .npz file with `points`."""

    def task_of_folder(self, folder: Path, names: set[str]) -> str | None:
        return "grasps" if "meshdata" in names else None

    def task_of_file(self, path: Path) -> str | None:
        with suppress(OSError, ValueError, InputError):
            if path.suffix.lower() == ".npz":
                return "grasps" if "points" in np.load(path) else None
            with open_hdf5(path) as file:
                return "grasps" if "obj_0" in file else None
        return None
