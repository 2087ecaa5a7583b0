"""The atoms of a stack file as classes and positions on the image, and the checks on them."""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unraster.configs.afm.elements import SYMBOLS
from unraster.configs.afm.schema import AfmData
from unraster.dataloading.afm.bonds import find_bonds, hash_molecules
from unraster.dataloading.afm.image_ops import is_on_image
from unraster.dataloading.afm.readers.base import ATOMIC_NUMBER, CHARGE
from unraster.dataloading.afm.scans import Scans
from unraster.errors import InputError, format_list

MAX_ATOMS = 1024
_IGNORED, _UNLISTED = -1, -2  # in place of an element's class
_PAIRS_PER_BLOCK = 2**22  # of atoms, whose distances are computed at once


class Atoms(NamedTuple):
    """B samples padded to N atoms, without the ignored elements."""

    positions: Tensor  # (B, N, 3) angstrom: x and y from the first pixel's centre, z from the top atom
    labels: Tensor  # (B, N) indices into data.element_groups
    radii: Tensor  # (B, N) angstrom; 0 in padding
    charges: Tensor  # (B, N) in e; 0 where the file has none


class ElementClasses:
    """The class and the bond radius of each element, as a config has them."""

    def __init__(self, config: AfmData) -> None:
        self.by_number = np.full(len(SYMBOLS), _UNLISTED)
        self.by_number[[0, *map(SYMBOLS.index, config.ignore_elements)]] = _IGNORED
        self._radii = np.zeros(len(SYMBOLS), np.float32)
        for label, group in enumerate(config.element_groups):
            for element in group:
                self.by_number[SYMBOLS.index(element)] = label
                self._radii[SYMBOLS.index(element)] = config.radii[element]

    def label(
        self, rows: NDArray[np.float32], origins: NDArray[np.float64], width: int
    ) -> tuple[Atoms, NDArray[np.int64]]:
        """Return (B, rows, 5) as `width` atoms a sample with the padding last, and their atomic numbers.

        `origins` (B, 2) are the centres of the samples' first pixels.
        """
        rows = np.pad(rows, ((0, 0), (0, max(0, width - rows.shape[1])), (0, 0)))
        numbers = rows[..., ATOMIC_NUMBER].astype(np.int64)
        order = np.argsort(self.by_number[numbers] < 0, axis=1, kind="stable")[:, :width]
        numbers = np.take_along_axis(numbers, order, 1)
        real = self.by_number[numbers] >= 0
        numbers *= real
        positions = np.take_along_axis(rows[..., :3], order[..., None], 1).astype(np.float64)
        positions[..., :2] -= origins[:, None]
        positions[..., 2] -= positions[..., 2].max(1, where=real, initial=-np.inf, keepdims=True)
        positions = np.where(real[..., None], positions, 0).astype(np.float32)
        charges = np.take_along_axis(rows[..., CHARGE], order, 1)
        charges = np.where(real & np.isfinite(charges), charges, np.float32(0))
        parts = (positions, self.by_number[numbers].clip(0), self._radii[numbers], charges)
        return Atoms(*map(torch.from_numpy, parts)), numbers


class AtomLabels:
    """The labels of a file. Creating it reads through them once, and raises one error for all that is wrong."""

    def __init__(self, scans: Scans, config: AfmData) -> None:
        self._scans = scans
        self._classes = ElementClasses(config)
        self.max_atoms = 1  # in one sample
        self.max_target_atoms = 0  # in one sample, down to the depth that is trained on
        self.checksum = 0
        self.molecule_hashes = np.zeros(len(scans), np.uint64)  # equal for the poses of one molecule
        self._check_and_measure(config.depth_cut + config.depth_margin)

    def read(self, indices: NDArray[np.int64]) -> Atoms:
        """Return the atoms of the samples `indices`, padded to `max_atoms`."""
        atoms, _ = self._classes.label(
            self._scans.file.atoms(indices), self._scans.frame.origin[indices], self.max_atoms
        )
        return atoms

    def _check_and_measure(self, depth: float) -> None:
        scans, path = self._scans, self._scans.file.path
        block_size = max(1, _PAIRS_PER_BLOCK // max(scans.file.atom_rows(), 32) ** 2)
        problems: dict[str, list[int]] = defaultdict(list)
        total_targets = targets_on_image = 0
        for start in range(0, len(scans), block_size):
            indices = np.arange(start, min(start + block_size, len(scans)))
            rows = scans.file.atoms(indices)
            self.checksum = zlib.crc32(rows.tobytes(), self.checksum)
            for problem, affected in self._find_problems(rows):
                if affected.any():
                    problems[problem] += indices[affected].tolist()
            if problems:
                continue
            width = max(1, int((self._classes.by_number[rows[..., ATOMIC_NUMBER].astype(np.int64)] >= 0).sum(1).max()))
            atoms, numbers = self._classes.label(rows, scans.frame.origin[indices], width)
            if start == 0 and _mostly_overlap(atoms):
                raise InputError(f"{path}: most atoms in xyz overlap others. Check that it is in angstrom.")
            is_target = (atoms.radii > 0) & (atoms.positions[..., 2] >= -depth)
            self.max_atoms = max(self.max_atoms, width)
            self.max_target_atoms = max(self.max_target_atoms, int(is_target.sum(1).max()))
            self.molecule_hashes[indices] = hash_molecules(numbers, find_bonds(atoms.positions, atoms.radii).numpy())
            total_targets += int(is_target.sum())
            targets_on_image += int((is_target & is_on_image(atoms.positions, scans.shape, scans.pixel_size)).sum())
        if problems:
            lines = (f"{path}: xyz, sample {format_list(samples)}: {problem}" for problem, samples in problems.items())
            raise InputError("\n".join(lines))
        # A few atoms may hang over the border. If most do, atoms and pixels are in different frames.
        if 2 * targets_on_image < total_targets:
            raise InputError(
                f"{path}: only {targets_on_image} of {total_targets} visible atoms in xyz lie on their image. Correct "
                "the scan windows in sw or, for a file without them, set data.pixel_size and data.origin."
            )

    def _find_problems(self, rows: NDArray[np.float32]) -> Iterator[tuple[str, NDArray[np.bool_]]]:
        """Yield what may be wrong, with its cure, and a mask of the samples that it is wrong with."""
        column = rows[..., ATOMIC_NUMBER]
        is_element = np.isin(column, np.arange(len(SYMBOLS)))
        if not is_element.all():
            value = np.unique(column[~is_element])[0]
            yield (
                f"the last column holds {value:g}, which is no element. Store atomic numbers there, and 0 in padding.",
                np.isclose(column, value, rtol=0, atol=0, equal_nan=True).any(1),
            )
        numbers = np.where(is_element, column, 0).astype(np.int64)
        classes = self._classes.by_number[numbers]
        for number in np.unique(numbers[classes == _UNLISTED]):
            yield (
                f"element {SYMBOLS[number]} (atomic number {number}) is not listed. Add it to data.element_groups "
                "to learn it, or to data.ignore_elements if it is a substrate.",
                (numbers == number).any(1),
            )
        yield (
            "a position is NaN or infinite. Mend or remove the sample.",
            ((classes >= 0) & ~np.isfinite(rows[..., :3]).all(-1)).any(1),
        )
        yield (
            f"more than {MAX_ATOMS} atoms. List a substrate in data.ignore_elements, or cut the scan into parts.",
            (classes >= 0).sum(1) > MAX_ATOMS,
        )


def _mostly_overlap(atoms: Atoms) -> bool:
    """Whether most atoms are within a quarter of a bond's length of another, as they are in nanometres."""
    overlapping = find_bonds(atoms.positions, atoms.radii / 4).any(2)
    return bool(2 * overlapping.sum() > (atoms.radii > 0).sum())
