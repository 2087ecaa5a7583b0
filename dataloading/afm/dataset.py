"""Labelled AFM stacks as a dataset, and its split into training and validation samples."""

import math
import zlib
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unraster.configs.afm.schema import AfmData
from unraster.dataloading.afm.augment import RANDOM_NUMBERS
from unraster.dataloading.afm.heights import HeightSpec
from unraster.dataloading.afm.labels import AtomLabels, Atoms
from unraster.dataloading.afm.readers.base import ATOMIC_NUMBER, BadPixels, ReadOptions
from unraster.dataloading.afm.readers.parts import has_part, open_part
from unraster.dataloading.afm.scans import SampleLocation, Scans, assume_windows
from unraster.dataloading.sampling import BatchDataset, BatchDraw
from unraster.dataloading.split_policy import Groups, split_data
from unraster.errors import InputError, data_key_name
from unraster.runtime.device import to_device
from unraster.runtime.seeding import uniform_from_seeds

DEMO_DATA = Path(__file__).parents[1] / "demo"
VALIDATION_PARTS = ("val", "test")  # of data with its own split, the first that it has is validated on
_CHECKSUM_BYTES = 128 << 20
_BYTES_PER_ATOM = 28  # in `Atoms`


class StoredBatch(NamedTuple):
    """Samples as they are read: not yet normalised or augmented."""

    stacks: Tensor  # (B, heights, x, y)
    atoms: Atoms
    indices: Tensor  # (B,) samples of the file
    random: Tensor  # (B, RANDOM_NUMBERS) in [0, 1), for `AugmentDraws`


def read_options(config: AfmData) -> ReadOptions:
    """Return the options for the readers that a config gives. Messages then name its keys."""
    return ReadOptions(config.tip, config.axes, config.scan_pass, data_key_name)


class LabelledFile:
    """The checked stacks and atoms of a file or a folder, with `notes` on what had to be assumed.

    With `pixel_size`, `slices` and `step_range`, its stacks are resampled to a model's. `parts` picks from data that
    has its own split. `inherited` names the keys of `config` that were set for other data, and so give way to what
    this file records.
    """

    def __init__(
        self,
        path: Path,
        config: AfmData,
        pixel_size: float | None = None,
        slices: int | None = None,
        step_range: tuple[float, float] | None = None,
        parts: tuple[str, ...] = ("train",),
        inherited: Sequence[str] = (),
        takes_few_slices: bool = False,
    ) -> None:
        excluded = config.val_path if "train" in parts else None
        file, self.description, reader_notes = open_part(path, read_options(config), parts, excluded)

        window_notes = []
        if (windows := file.windows()) is None:
            stored_size = None if file.default_window and "pixel_size" in inherited else config.pixel_size
            windows = assume_windows(file, stored_size, config.origin, origin_is_inherited="origin" in inherited)
            window_notes.append(
                f"{path} records no scan window: pixels are taken to be {windows.spacing[0, 0]:g} angstrom "
                f"(data.pixel_size), with the first at {tuple(windows.origin[0].tolist())} (data.origin)."
            )
        elif config.pixel_size and not windows.has_pixel_size(config.pixel_size):
            window_notes.append(f"{path} records its scan windows, so data.pixel_size does not apply to it.")
        self.notes = list(window_notes)

        height_spec = HeightSpec(
            slices or config.model_slices, step_range, config.z_step, config.order, data_key_name, takes_few_slices
        )
        overruled = [key for key in ("z_step", "order") if key in inherited and getattr(config, key)]
        if overruled and file.heights() is not None:
            height_spec = height_spec._replace(**dict.fromkeys(overruled))  # type: ignore[arg-type]
            keys = " and ".join(map(data_key_name, overruled))
            self.notes.append(f"{path} records its heights, so the run's {keys} do not apply.")
        self.scans = Scans(file, windows, pixel_size or config.model_pixel_size, height_spec)
        self.notes += [*reader_notes, *self.scans.heights.notes]

        try:
            self.labels = AtomLabels(self.scans, config)
        except InputError as label_error:
            lines = [str(label_error), *window_notes]  # what was assumed may be the cause
            try:
                self.scans.check_pixels()
            except BadPixels as pixel_error:
                lines.append(str(pixel_error))
            raise InputError("\n".join(lines)) from None
        self.scans.check_pixels()

    def stored_atoms(self, samples: NDArray[np.int64]) -> Iterator[NDArray[np.float32]]:
        """Yield the (rows, 5) atoms of each of `samples` as the file stores them, with their padding."""
        for block in self.scans.split_into_blocks(samples):
            yield from self.scans.file.atoms(block)


class StackLayout(NamedTuple):
    """What the stacks of a dataset are like, as a model gets them. Lengths are in angstrom."""

    slices: int
    pixel_size: float
    shape: tuple[int, int]  # the greatest
    stored_shape: tuple[int, int]  # before resampling
    step_range: tuple[float, float]  # the least and the greatest between slices
    max_target_atoms: int  # in a sample


class LabelledStacks(BatchDataset):
    """Stacks with their atoms, whether they are read or simulated. `read` returns a `StoredBatch`."""

    layout: StackLayout
    description: str  # names the data in reports

    @property
    @abstractmethod
    def split_checksums(self) -> tuple[int, int]:
        """Checksums of all the labels of the data, and of which samples these are."""

    @abstractmethod
    def locate(self, index: int) -> SampleLocation:
        """Return where a sample is from."""

    def split_by_size(self, batch: StoredBatch) -> list[StoredBatch]:
        """Split a batch into runs of scans of one size, each without its padding, as `predict` sees them."""
        return [batch]


class AfmDataset(LabelledStacks):
    """Some samples of a labelled file, or all of them. They are read batch by batch, or after `cache` from memory."""

    def __init__(self, file: LabelledFile, samples: Sequence[int] | NDArray[np.int64] | None = None) -> None:
        self.file = file
        self.samples = np.arange(len(file.scans)) if samples is None else np.asarray(samples, np.int64)
        self._cached: tuple[Tensor, Atoms] | None = None
        scans, heights = file.scans, file.scans.heights
        self.layout = StackLayout(
            heights.slices,
            scans.pixel_size,
            scans.shape,
            scans.file.shape,
            heights.step_range,
            file.labels.max_target_atoms,
        )
        self.description = file.description

    def __len__(self) -> int:
        return len(self.samples)

    @property
    def cache_bytes(self) -> int:
        """The memory that `cache` would take."""
        return len(self) * (self.file.scans.sample_bytes + _BYTES_PER_ATOM * self.file.labels.max_atoms)

    @property
    def split_checksums(self) -> tuple[int, int]:
        return self.file.labels.checksum, zlib.crc32(self.samples.data)

    def locate(self, index: int) -> SampleLocation:
        return self.file.scans.locate(int(self.samples[index]))

    def describe_sample(self, index: int) -> str:
        """Name a sample for a message."""
        return f"sample {self.samples[index]} of {self.file.scans.file.path.name}"

    def checksums(self) -> dict[str, int]:
        """Return checksums of the labels and the pixels. Of a large file, only evenly spread samples are read."""
        scans = self.file.scans
        stride = math.ceil(len(self) * scans.stored_bytes / _CHECKSUM_BYTES)
        pixels = 0
        for block in scans.split_into_blocks(self.samples[::stride]):
            pixels = zlib.crc32(np.ascontiguousarray(scans.file.pixels(block)).data, pixels)
        return {"labels": self.file.labels.checksum, "pixels": pixels}

    def identities(self) -> list[tuple[str, object]]:
        """Return each sample's name and a hash of its atoms, which other stacks of the same scene share."""
        scenes = (rows[rows[:, ATOMIC_NUMBER] > 0] for rows in self.file.stored_atoms(self.samples))
        return [
            (self.describe_sample(index), hash(atoms.tobytes())) for index, atoms in enumerate(scenes) if len(atoms)
        ]

    def close(self) -> None:
        """Close the files. They are opened again if more is read."""
        self.file.scans.file.close()

    def cache(self, device: torch.device) -> None:
        """Read all samples into the memory of `device`."""
        scans = self.file.scans
        start = 0
        for block in scans.split_into_blocks(self.samples):
            stacks = scans.read(block)
            if start == 0:  # filled in place: joining the blocks would need the memory twice
                all_stacks = torch.empty((len(self), *stacks.shape[1:]), dtype=stacks.dtype, device=device)
            all_stacks[start : start + len(block)] = stacks
            start += len(block)
        self._cached = all_stacks, Atoms(*(part.to(device) for part in self.file.labels.read(self.samples)))

    def read(self, draw: BatchDraw) -> StoredBatch:
        """Return the drawn samples, with the random numbers for their augmentation."""
        indices = self.samples[draw.indices]
        if self._cached is None:
            stacks, atoms = self.file.scans.read(indices), self.file.labels.read(indices)
        else:
            all_stacks, all_atoms = self._cached
            rows = to_device(torch.from_numpy(draw.indices), all_stacks.device)
            stacks = all_stacks.index_select(0, rows)
            atoms = Atoms(*(part.index_select(0, rows) for part in all_atoms))
        random = torch.from_numpy(uniform_from_seeds(draw.seeds, RANDOM_NUMBERS))
        return StoredBatch(stacks, atoms, torch.from_numpy(indices), random)

    def split_by_size(self, batch: StoredBatch) -> list[StoredBatch]:
        scans = self.file.scans
        if not scans.differ_in_size:
            return [batch]
        batches = []
        start = 0
        for (rows, columns), same_size in groupby(scans.shapes[batch.indices.cpu().numpy()].tolist()):
            run = slice(start, start + len(list(same_size)))
            stacks = batch.stacks[run, :, :rows, :columns]
            atoms = Atoms(*(part[run] for part in batch.atoms))
            batches.append(StoredBatch(stacks, atoms, batch.indices[run], batch.random[run]))
            start = run.stop
        return batches


def open_splits(config: AfmData) -> tuple[AfmDataset, AfmDataset, list[str]]:
    """Return the training and the validation samples, and what the log should say about them."""
    has_own_split = not config.val_path and has_part(config.data_path, "val")
    train_file = val_file = _open_training_file(config, config.data_path if has_own_split else config.val_path)
    samples = range(len(train_file.scans))
    notes = list(train_file.notes)

    def read_validation(path: Path) -> range:
        nonlocal val_file
        val_file = open_validation_file(path, config, AfmDataset(train_file).layout)
        notes.extend(val_file.notes)
        return range(len(val_file.scans))

    def find_groups() -> Groups:
        molecules = train_file.labels.molecule_hashes
        if (molecules != molecules[0]).any():
            return Groups(molecules)
        notes.append(f"{config.data_path} shows one molecule only, so validation is on other poses of it.")
        poses = [hash(rows.tobytes()) for rows in train_file.stored_atoms(np.asarray(samples))]
        return Groups(np.asarray(samples), contents=poses)

    split = split_data(
        config,
        samples,
        read_validation=read_validation,
        own_split=lambda: (samples, read_validation(config.data_path)) if has_own_split else None,
        find_groups=find_groups,
    )
    return AfmDataset(train_file, split.train), AfmDataset(val_file, split.val), notes


def open_validation_file(
    path: Path, config: AfmData, layout: StackLayout, takes_few_slices: bool = False
) -> LabelledFile:
    """Open the validation part of the data in `path`, with its stacks resampled to the training data's `layout`."""
    file = LabelledFile(
        path, config, layout.pixel_size, layout.slices, layout.step_range, VALIDATION_PARTS, (), takes_few_slices
    )
    _require_targets(file)
    return file


def _open_training_file(config: AfmData, val_path: Path | None) -> LabelledFile:
    """If the training data is bad, the error also has the faults of the validation data in `val_path`."""
    try:
        file = LabelledFile(config.data_path, config)
        _require_targets(file)
    except InputError as train_error:
        try:
            if val_path:
                LabelledFile(val_path, config, parts=VALIDATION_PARTS)
        except InputError as val_error:
            raise InputError("\n".join(dict.fromkeys(f"{train_error}\n{val_error}".splitlines()))) from None
        raise
    return file


def _require_targets(file: LabelledFile) -> None:
    if file.labels.max_target_atoms == 0:
        raise InputError(
            f"{file.scans.file.path}: xyz has no atom to learn in any sample. Check that its last column holds "
            "atomic numbers, and that data.ignore_elements leaves some."
        )
