"""The atoms of a stack file as classes and positions on the image, and the checks on them."""

import zlib
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unraster.configs.afm.elements import SYMBOLS
from unraster.configs.afm.schema import AfmData
from unraster.dataloading.afm.augment import on_image
from unraster.dataloading.afm.bonds import bonded, fingerprints
from unraster.dataloading.afm.scans import Scans
from unraster.errors import InputError, format_list

MAX_ATOMS = 1024
_IGNORED, _UNLISTED = -1, -2


class Atoms(NamedTuple):
    """B samples padded to N atoms, without the ignored elements."""

    positions: Tensor  # (B, N, 3) angstrom: x and y from the first pixel's centre, z from the top atom
    labels: Tensor  # (B, N) indices into data.element_groups
    radii: Tensor  # (B, N) angstrom; 0 in padding
    charges: Tensor  # (B, N) in e; 0 where the file has none


class AtomLabels:
    """Reads through all labels once, a block at a time, and refuses the file with all that is wrong with them."""

    def __init__(self, scans: Scans, config: AfmData) -> None:
        self._scans = scans
        self._classes = np.full(len(SYMBOLS), _UNLISTED)
        self._classes[[0, *map(SYMBOLS.index, config.ignore_elements)]] = _IGNORED
        self._radii = np.zeros(len(SYMBOLS), np.float32)
        for label, group in enumerate(config.element_groups):
            for element in group:
                self._classes[SYMBOLS.index(element)] = label
                self._radii[SYMBOLS.index(element)] = config.radii[element]

        self.most_atoms = 1
        self.most_learned = 0  # in one sample, down to the depth that is trained on
        self.checksum = 0
        self.molecules = np.zeros(len(scans), np.uint64)  # equal for the poses of one molecule
        self._survey(config.depth_cut + config.depth_margin)

    def read(self, indices: NDArray[np.int64]) -> Atoms:
        return self._convert(self._scans.file.atoms(indices), indices, self.most_atoms)[0]

    def _convert(
        self, rows: NDArray[np.float32], indices: NDArray[np.int64], width: int
    ) -> tuple[Atoms, NDArray[np.int64]]:
        rows = np.pad(rows, ((0, 0), (0, max(0, width - rows.shape[1])), (0, 0)))
        numbers = rows[..., 4].astype(np.int64)
        order = np.argsort(self._classes[numbers] < 0, axis=1, kind="stable")[:, :width]
        numbers = np.take_along_axis(numbers, order, 1)
        real = self._classes[numbers] >= 0
        numbers *= real
        positions = np.take_along_axis(rows[..., :3], order[..., None], 1).astype(np.float64)
        positions[..., :2] -= self._scans.frame.origin[indices, None]
        positions[..., 2] -= positions[..., 2].max(1, where=real, initial=-np.inf, keepdims=True)
        positions = np.where(real[..., None], positions, 0).astype(np.float32)
        charges = np.take_along_axis(rows[..., 3], order, 1)
        charges = np.where(real & np.isfinite(charges), charges, np.float32(0))
        parts = (positions, self._classes[numbers].clip(0), self._radii[numbers], charges)
        return Atoms(*map(torch.from_numpy, parts)), numbers

    def _survey(self, depth: float) -> None:
        scans, path = self._scans, self._scans.file.path
        size = max(1, 2**22 // max(scans.file.atom_rows(), 32) ** 2)
        problems: dict[str, list[int]] = defaultdict(list)
        learned_atoms = atoms_on_image = 0
        for start in range(0, len(scans), size):
            indices = np.arange(start, min(start + size, len(scans)))
            rows = scans.file.atoms(indices)
            self.checksum = zlib.crc32(rows.tobytes(), self.checksum)
            for problem, samples in self._problems(rows).items():
                problems[problem] += indices[samples].tolist()
            if problems:
                continue
            width = max(1, int((self._classes[rows[..., 4].astype(np.int64)] >= 0).sum(1).max()))
            atoms, numbers = self._convert(rows, indices, width)
            learned = (atoms.radii > 0) & (atoms.positions[..., 2] >= -depth)
            self.most_atoms = max(self.most_atoms, width)
            self.most_learned = max(self.most_learned, int(learned.sum(1).max()))
            bonds = bonded(atoms.positions, atoms.radii)
            if start == 0 and 2 * bonded(atoms.positions, atoms.radii / 4).any(2).sum() > (atoms.radii > 0).sum():
                raise InputError(f"{path}: most atoms in xyz overlap others. Check that it is in angstrom.")
            self.molecules[indices] = fingerprints(numbers, bonds.numpy())
            learned_atoms += int(learned.sum())
            atoms_on_image += int((learned & on_image(atoms.positions, scans.shape, scans.pixel_size)).sum())
        if problems:
            lines = (f"{path}: xyz, sample {format_list(samples)}: {problem}" for problem, samples in problems.items())
            raise InputError("\n".join(lines))
        # A few atoms may hang over the border. If most do, atoms and pixels are in different frames.
        if 2 * atoms_on_image < learned_atoms:
            raise InputError(
                f"{path}: only {atoms_on_image} of {learned_atoms} visible atoms in xyz lie on their image. Correct "
                "the scan windows in sw or, for a file without them, set data.pixel_size and data.origin."
            )

    def _problems(self, rows: NDArray[np.float32]) -> dict[str, NDArray[np.bool_]]:
        """Each thing wrong, with its cure, and the samples that it is wrong with."""
        known = np.isin(rows[..., 4], np.arange(len(SYMBOLS)))
        numbers = np.where(known, rows[..., 4], 0).astype(np.int64)
        classes = self._classes[numbers]
        found = {
            f"the last column holds {value:g}, which is no element. Store atomic numbers there, and 0 in padding.": (
                np.isclose(rows[..., 4], value, rtol=0, atol=0, equal_nan=True).any(1)
            )
            for value in np.unique(rows[..., 4][~known])[:1]
        }
        for number in np.unique(numbers[classes == _UNLISTED]):
            found[
                f"element {SYMBOLS[number]} (atomic number {number}) is not listed. Add it to data.element_groups "
                "to learn it, or to data.ignore_elements if it is a substrate."
            ] = (numbers == number).any(1)
        found["a position is NaN or infinite. Mend or remove the sample."] = (
            (classes >= 0) & ~np.isfinite(rows[..., :3]).all(-1)
        ).any(1)
        found[f"more than {MAX_ATOMS} atoms. List a substrate in data.ignore_elements, or cut the scan into parts."] = (
            classes >= 0
        ).sum(1) > MAX_ATOMS
        return {problem: samples for problem, samples in found.items() if samples.any()}
