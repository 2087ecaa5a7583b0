"""The size that a NumPy file declares, checked before any memory is taken for it."""

import math
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from unraster.errors import InputError

MOST_BYTES = 2 << 30  # of arrays that are read whole


def array_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """The shape and type of a .npy file, which is left at the start of its values."""
    first_version = np.lib.format.read_magic(file) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if first_version else np.lib.format.read_array_header_2_0
    shape, _, dtype = read(file)
    return shape, dtype


def require_loadable(path: Path) -> None:
    """For a .npy or .npz file. One that is damaged raises what `np.load` would."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            headers = [array_header(archive.open(name)) for name in archive.namelist() if name.endswith(".npy")]
    else:
        with path.open("rb") as file:
            headers = [array_header(file)]
    if (size := sum(math.prod(shape) * dtype.itemsize for shape, dtype in headers)) > MOST_BYTES:
        raise InputError(
            f"{path} declares {size / 2**30:,.1f} GB of arrays, and the limit is {MOST_BYTES >> 30} GB. Check that "
            "it is whole, and split it into several files."
        )
