"""NIfTI volumes, through nibabel."""

from pathlib import Path
from typing import Any

import numpy as np

from unraster.array_types import Ints
from unraster.dataloading.io.rasters.base import (
    IMAGE_FORMATS,
    LENGTH_UNITS,
    MAX_RANDOM_ACCESS_VALUES,
    Pixels,
    Raster,
    window,
)
from unraster.errors import InputError, require_extra
from unraster.graphs.coordinates.affine import Affine


@IMAGE_FORMATS.register(".nii")
@IMAGE_FORMATS.register(".nii.gz")
class NiftiRaster(Raster):
    """A NIfTI file, whose i, j and k axes are x, y and z. A fourth axis holds channels."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._is_compressed = path.suffix.lower() == ".gz"
        if not self._is_compressed:
            self.max_values = MAX_RANDOM_ACCESS_VALUES
        image = self._load_header()
        if image.get_data_dtype().kind not in "uif":
            raise InputError(
                f"{path} holds colours or complex numbers. Save plain numbers, with channels on a fourth axis."
            )
        axes = 3 if image.ndim > 2 and image.shape[2] > 1 else 2
        self.size = np.array(image.shape[:axes])
        self.channels = int(np.prod(image.shape[axes:]))
        self.dtype = image.get_data_dtype() if image.dataobj.slope == 1 else np.dtype(np.float32)
        matrix = image.affine[:axes, [*range(axes), -1]]  # the last column is the translation
        if not abs(np.linalg.det(matrix[:, :-1])) > 0:
            raise InputError(f"{path}: its affine gives voxels no volume. Set its sform or pixdim.")
        self.affine = Affine.from_matrix(matrix, LENGTH_UNITS.get(image.header.get_xyzt_units()[0], "mm"))

    def open_file(self) -> Any:
        proxy = self._load_header().dataobj
        return np.asarray(proxy) if self._is_compressed else proxy  # gzip cannot seek, so it is unpacked once

    def read_window(self, low: Ints, high: Ints) -> Pixels:
        values = self.file[window(low, high)[::-1]]
        return Pixels(values.T.reshape(self.channels, *(high - low)[::-1]), None)

    def _load_header(self) -> Any:
        require_extra("volumes", "nibabel")
        import nibabel

        return nibabel.load(self.path, mmap=False)  # mapped pages would count as this process's memory
