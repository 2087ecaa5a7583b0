"""Checking the size that a NumPy file declares, before any memory is allocated for it."""

import math
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from unraster.errors import InputError

MAX_ARRAY_BYTES = 2 << 30  # for all arrays of a file that is read whole


def read_array_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """Read the shape and dtype of an open .npy file, and leave it at the start of its values."""
    is_version_1 = np.lib.format.read_magic(file) == (1, 0)
    read_header = np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
    shape, _, dtype = read_header(file)
    return shape, dtype


def require_loadable(path: Path) -> None:
    """Raise an InputError if a .npy or .npz file is too large to load. A damaged one raises what `np.load` would."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            headers = [read_array_header(archive.open(name)) for name in archive.namelist() if name.endswith(".npy")]
    else:
        with path.open("rb") as file:
            headers = [read_array_header(file)]
    size = sum(math.prod(shape) * dtype.itemsize for shape, dtype in headers)
    if size > MAX_ARRAY_BYTES:
        raise InputError(
            f"{path} declares {size / 2**30:,.1f} GB of arrays; the limit is {MAX_ARRAY_BYTES >> 30} GB. Check that "
            "it is whole, and split it into several files."
        )
