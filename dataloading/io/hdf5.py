"""Opening an HDF5 file for reading."""

from pathlib import Path

import h5py

from unraster.errors import InputError


def open_hdf5(path: Path) -> h5py.File:
    try:
        # As a program that uses us would: HDF5 refuses to have a file open in two ways at once.
        return h5py.File(path, "r")
    except OSError as error:
        if " lock" in str(error):  # locks fail on many cluster file systems, and a reader needs none
            return h5py.File(path, "r", locking=False)
        cure = (
            "See docs/data.md for the layouts." if "signature" in str(error) else "If it was cut short, copy it again."
        )
        raise InputError(f"{path} cannot be read as HDF5: {error}. {cure}") from None
