"""The interfaces of a format of AFM stacks and of an opened file, and the limits on their sizes."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unraster.dataloading.afm.frame import Frame
from unraster.errors import InputError, OptionName, flag_name, format_list
from unraster.registry import Registry

FORMATS: Registry[type[StackFormat]] = Registry("format", package="unraster.dataloading.afm.readers")

PARTS = ("train", "val", "test")  # of data that has its own split
CHARGE, ATOMIC_NUMBER = 3, 4  # the columns of an atom's row that follow x, y and z
MIN_SIDE, MAX_SIDE = 16, 2048  # pixels; the greatest holds at a model's pixel size
MIN_PIXEL_SIZE, MAX_PIXEL_SIZE = 0.01, 1.0  # angstrom; beyond these, the unit is surely another
MAX_STACKS = 5_000_000  # in a file
MAX_VALUES = 2**27  # in a stack


class Source(NamedTuple):
    """A file of stacks, a group in one such as data.h5/test, or one stack that has a file for each height."""

    path: Path  # as messages and results name it
    slice_files: tuple[Path, ...] = ()  # for a format with `one_file_per_height`, not yet in the order of the heights

    @property
    def is_group(self) -> bool:
        """Whether it is a part inside a file."""
        return self.path.name in PARTS and self.path.parent.is_file()


class ReadOptions(NamedTuple):
    """What the user has said of how to read files: the keys of these names in `data`."""

    tip: int = 0
    axes: str | None = None
    scan_pass: int | None = None
    option_name: OptionName = flag_name  # how messages spell an option, such as `axes`


class StackFormat(ABC):
    """A file format. A subclass gives `suffixes` and `open`, and is registered in `FORMATS`."""

    suffixes: ClassVar[tuple[str, ...]]  # in lower case, with the dot
    one_file_per_height: ClassVar[bool] = False  # if so, its files in a folder together make one stack
    priority: ClassVar[int] = 0  # of a folder with several formats, the one with the highest is read

    @abstractmethod
    def open(self, source: Source, options: ReadOptions) -> StackFile:
        """Open `source`, or raise an InputError that names it. `InMemoryStacks` suits a file that is read whole."""

    def matches(self, path: Path) -> bool:
        """Whether a file that the user names is of this format."""
        return path.suffix.lower() in self.suffixes

    def select_files(self, files: Sequence[Path]) -> list[Path]:
        """Return those of a folder's files that are to be read in this format."""
        return [file for file in files if file.suffix.lower() in self.suffixes]

    def is_one_series(self, files: Sequence[Path]) -> bool:
        """Whether files of this format make one stack together, and not one each."""
        return self.one_file_per_height


class StackFile(ABC):
    """An opened file of stacks. It can be pickled, and so handed to loader workers."""

    path: Path
    samples: int
    shape: tuple[int, int]  # pixels along x and y
    slices: int
    dtype: np.dtype[Any] = np.dtype(np.float32)
    may_hold_nan = False  # True if only `pixels` finds NaN, and not opening the file
    default_window: Frame | None = None  # of one sample, for a format that records none but has a usual one
    order_is_certain = False  # True if an instrument has recorded the heights
    notes: Sequence[str] = ()  # what had to be assumed or changed in reading it

    def close(self) -> None:
        """Release the open file or the pixels in memory. They are taken up again when they are needed."""

    def windows(self) -> Frame | None:
        """Return the frames of all samples in angstrom, or None if the file records none."""
        return None

    def heights(self) -> NDArray[np.float64] | None:
        """Return (samples, slices) heights in angstrom from any origin, or None if the file records none."""
        return None

    @abstractmethod
    def pixels(self, indices: NDArray[np.int64]) -> NDArray[Any]:
        """Return the stacks of the samples `indices` as (B, x, y, heights), of `dtype`."""

    def atom_rows(self) -> int:
        """Return how many rows `atoms` gives for each sample, or raise InputError if the file has no labels."""
        raise InputError(f"{self.path} holds no atoms to learn from or to score against. It can only be predicted on.")

    def atoms(self, indices: NDArray[np.int64]) -> NDArray[np.float32]:
        """Return (B, atom_rows, 5): x, y and z in angstrom, charge, and atomic number, which is 0 in padding."""
        raise NotImplementedError


class BadPixels(InputError):
    """NaN or infinite pixels. It carries their samples, so that a check of a whole file can name all at once."""

    def __init__(self, path: Path, samples: list[int]) -> None:
        super().__init__(path, samples)
        self.path, self.samples = path, samples

    def __str__(self) -> str:
        return (
            f"{self.path}: x has NaN or infinite pixels in sample {format_list(self.samples)}. "
            "Fill those pixels in, or remove the samples."
        )


def require_within_limits(path: object, samples: int, shape: Sequence[int]) -> None:
    """Check the size that a file declares, before anything is read. `shape` is that of one stack."""
    if samples > MAX_STACKS:
        raise InputError(
            f"{path} declares {samples:,} stacks, and a file may hold {MAX_STACKS:,}. Check that it is whole, and "
            "split it into several files."
        )
    if math.prod(shape) > MAX_VALUES:
        raise InputError(
            f"{path} declares a stack of {' x '.join(map(str, shape))}, and one may have {MAX_VALUES:,} values. Check "
            "that it is whole, and cut the scan into parts."
        )
