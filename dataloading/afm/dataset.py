"""Labelled AFM stacks as a dataset."""

import zlib
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unraster.configs.afm.schema import AfmData
from unraster.dataloading.afm.augment import RANDOM_NUMBERS
from unraster.dataloading.afm.heights import Wanted
from unraster.dataloading.afm.labels import AtomLabels, Atoms
from unraster.dataloading.afm.readers.base import BadPixels, ReadOptions
from unraster.dataloading.afm.readers.sources import has_part, open_part
from unraster.dataloading.afm.scans import Scans, assumed_windows
from unraster.dataloading.old_splits import split_by_group
from unraster.dataloading.sampling import BatchDataset, Draw
from unraster.errors import InputError
from unraster.runtime.device import to_device
from unraster.runtime.seeding import uniform_from_seeds

DEMO_DATA = Path(__file__).parents[1] / "demo"
_CHECKSUM_BYTES = 128 << 20


class StoredBatch(NamedTuple):
    """Samples as they are read: not yet normalised or augmented."""

    stacks: Tensor  # (B, heights, x, y)
    atoms: Atoms
    indices: Tensor  # (B,) samples of the file
    random: Tensor  # (B, RANDOM_NUMBERS) in [0, 1)


class LabelledFile:
    """A checked file. With `pixel_size`, `slices` and `steps`, its stacks are brought to a model's."""

    def __init__(
        self,
        path: Path,
        config: AfmData,
        pixel_size: float | None = None,
        slices: int | None = None,
        steps: tuple[float, float] | None = None,
        parts: tuple[str, ...] = ("train",),
        inherited: Sequence[str] = (),
    ) -> None:
        """`inherited` names the keys that were set for other data, and yield to what this file says."""
        options = ReadOptions(config.tip, config.axes, config.scan_pass)
        file, self.description, said = open_part(path, options, parts, config.val_path if "train" in parts else None)
        self.notes = list[str]()
        if (windows := file.windows()) is None:
            size = None if file.usual_window and "pixel_size" in inherited else config.pixel_size
            windows = assumed_windows(file, size, config.origin, inherited="origin" in inherited)
            self.notes.append(
                f"{path} records no scan window: pixels are taken to be {windows.spacing[0, 0]:g} angstrom "
                f"(data.pixel_size), with the first at {tuple(windows.origin[0].tolist())} (data.origin)."
            )
        elif config.pixel_size and not windows.has_pixel_size(config.pixel_size):
            self.notes.append(f"{path} records its scan windows, so data.pixel_size does not apply to it.")
        wanted = Wanted(slices or config.model_slices, steps, config.z_step, config.order)
        if file.heights() is not None and (
            yielding := [key for key in ("z_step", "order") if key in inherited and getattr(config, key)]
        ):
            wanted = wanted._replace(**dict.fromkeys(yielding))
            self.notes.append(
                f"{path} records its heights, so the run's data.{' and data.'.join(yielding)} do not apply."
            )
        self.scans = Scans(file, windows, pixel_size or config.model_pixel_size, wanted)
        self.notes += [
            note.replace("--z-step", "data.z_step").replace("--order", "data.order").replace("--axes", "data.axes")
            for note in (*said, *self.scans.heights.notes)
        ]
        try:
            self.labels = AtomLabels(self.scans, config)
        except InputError as error:  # what was assumed may be the cause
            lines = [str(error), *(note for note in self.notes if "scan window" in note)]
            try:
                self.scans.check_pixels()
            except BadPixels as also:
                lines.append(str(also))
            raise InputError("\n".join(lines)) from None
        self.scans.check_pixels()


class AfmDataset(BatchDataset):
    """Some samples of a file: read batch by batch, or after `hold` from memory."""

    def __init__(self, file: LabelledFile, samples: NDArray[np.int64] | None = None) -> None:
        self.file = file
        self.samples = np.arange(len(file.scans)) if samples is None else samples
        self._held: tuple[Tensor, Atoms] | None = None

    def __len__(self) -> int:
        return len(self.samples)

    @property
    def bytes(self) -> int:
        return len(self) * (self.file.scans.sample_bytes + 28 * self.file.labels.most_atoms)

    def describe_sample(self, index: int) -> str:
        return f"sample {self.samples[index]} of {self.file.scans.file.path.name}"

    def checksums(self) -> dict[str, int]:
        """Of a large file's pixels, those of evenly spread samples: reading them all would keep each start waiting."""
        scans, pixels = self.file.scans, 0
        for block in scans.blocks(self.samples[:: -(-len(self) * scans.stored_bytes // _CHECKSUM_BYTES)]):
            pixels = zlib.crc32(np.ascontiguousarray(scans.file.pixels(block)).data, pixels)
        return {"labels": self.file.labels.checksum, "pixels": pixels}

    def identities(self) -> list[tuple[str, object]]:
        """By their atoms, which other stacks of the same scene have too."""
        blocks = self.file.scans.blocks(self.samples)
        rows = (each[each[:, 4] > 0] for block in blocks for each in self.file.scans.file.atoms(block))
        return [(self.describe_sample(index), hash(each.tobytes())) for index, each in enumerate(rows) if len(each)]

    def hold(self, device: torch.device) -> None:
        scans, done = self.file.scans, 0
        for block in scans.blocks(self.samples):
            stacks = scans.read(block)
            if done == 0:  # filled in place: joining the blocks would need the memory twice
                held = torch.empty((len(self), *stacks.shape[1:]), dtype=stacks.dtype, device=device)
            held[done : done + len(block)] = stacks
            done += len(block)
        self._held = held, Atoms(*(part.to(device) for part in self.file.labels.read(self.samples)))

    def read(self, draw: Draw) -> StoredBatch:
        indices = self.samples[draw.indices]
        if self._held is None:
            stacks, atoms = self.file.scans.read(indices), self.file.labels.read(indices)
        else:
            rows = to_device(torch.from_numpy(draw.indices), self._held[0].device)
            stacks = self._held[0].index_select(0, rows)
            atoms = Atoms(*(part.index_select(0, rows) for part in self._held[1]))
        random = torch.from_numpy(uniform_from_seeds(draw.seeds, RANDOM_NUMBERS))
        return StoredBatch(stacks, atoms, torch.from_numpy(indices), random)

    def without_padding(self, batch: StoredBatch) -> list[StoredBatch]:
        """The batch in runs of scans of one size, each cut back to that size, as `predict` sees them."""
        scans = self.file.scans
        if not scans.differ_in_size:
            return [batch]
        parts, start = [], 0
        for (rows, columns), run in groupby(scans.shapes[batch.indices.cpu().numpy()].tolist()):
            own = slice(start, start := start + len(list(run)))
            atoms = Atoms(*(part[own] for part in batch.atoms))
            parts.append(
                StoredBatch(batch.stacks[own, :, :rows, :columns], atoms, batch.indices[own], batch.random[own])
            )
        return parts


def open_splits(config: AfmData) -> tuple[AfmDataset, AfmDataset, list[str]]:
    """The training and the validation samples, and what the log should say about them."""
    val_path = config.val_path or (config.data_path if has_part(config.data_path, "val") else None)
    try:
        file = _with_atoms(LabelledFile(config.data_path, config))
    except InputError as error:
        try:  # so that one message has the faults of both
            if val_path:
                LabelledFile(val_path, config, parts=("val", "test"))
        except InputError as also:
            raise InputError("\n".join(dict.fromkeys(f"{error}\n{also}".splitlines()))) from None
        raise
    if val_path:
        heights = file.scans.heights
        val_file = _with_atoms(
            LabelledFile(val_path, config, file.scans.pixel_size, heights.slices, heights.steps, ("val", "test"))
        )
        return AfmDataset(file), AfmDataset(val_file), file.notes + val_file.notes
    groups, notes = file.labels.molecules, file.notes
    if (groups == groups[0]).all():
        first_copy: dict[object, int] = {}
        scenes = (
            each.tobytes()
            for block in file.scans.blocks(np.arange(len(groups)))
            for each in file.scans.file.atoms(block)
        )
        groups = np.array(
            [first_copy.setdefault(hash(scene), number) for number, scene in enumerate(scenes)], np.uint64
        )
        if len(first_copy) == 1:
            raise InputError(
                f"{config.data_path} has one pose of one molecule, and validation needs another. Set data.val_path."
            )
        notes = [*notes, f"{config.data_path} shows one molecule only, so validation is on other poses of it."]
    held_out = split_by_group(groups, config.val_share, config.max_val_samples, config.seed)
    return AfmDataset(file, np.flatnonzero(~held_out)), AfmDataset(file, np.flatnonzero(held_out)), notes


def checksum(*datasets: AfmDataset) -> int:
    """Tells whether these are the same samples of files with the same labels, wherever the files now lie."""
    return zlib.crc32(repr([(each.file.labels.checksum, zlib.crc32(each.samples.data)) for each in datasets]).encode())


def _with_atoms(file: LabelledFile) -> LabelledFile:
    if file.labels.most_learned == 0:
        raise InputError(
            f"{file.scans.file.path}: xyz has no atom to learn in any sample. Check that its last column holds "
            "atomic numbers, and that data.ignore_elements leaves some."
        )
    return file
