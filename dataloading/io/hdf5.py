"""Opening an HDF5 file for reading."""

from pathlib import Path

import h5py

from unraster.errors import InputError


def open_hdf5(path: Path) -> h5py.File:
    """Open an HDF5 file for reading, or raise an InputError that says what is wrong with it."""
    try:
        # With the default locking first: the caller may have the file open, and HDF5 refuses two settings at once.
        return h5py.File(path, "r")
    except OSError as error:
        if " lock" in str(error):  # locks fail on many cluster file systems, and a reader needs none
            return h5py.File(path, "r", locking=False)
        cure = "If it was cut short, copy it again."
        if "signature" in str(error):  # it is not HDF5 at all
            cure = "See docs/reference/afm-data.md for the layouts."
        raise InputError(f"{path} cannot be read as HDF5: {error}. {cure}") from None
