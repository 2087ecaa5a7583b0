"""Training on molecules alone: a dataset whose stacks are simulated as they are drawn, and its split."""

import math
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from unraster.configs.afm.elements import SYMBOLS
from unraster.configs.afm.schema import AfmConfig, AfmData
from unraster.dataloading.afm.augment import RANDOM_NUMBERS
from unraster.dataloading.afm.dataset import StoredBatch
from unraster.dataloading.afm.labels import ElementClasses
from unraster.dataloading.afm.readers.base import MAX_SIDE, MIN_SIDE
from unraster.dataloading.afm.simulate.conformer_cache import load_geometries
from unraster.dataloading.afm.simulate.geometry import Geometry
from unraster.dataloading.afm.simulate.molecules import Molecule, is_molecule_file, read_all
from unraster.dataloading.afm.simulate.random_scans import Scan, Scanner
from unraster.dataloading.sampling import BatchDataset, BatchDraw
from unraster.errors import InputError, format_list, raise_faults
from unraster.runtime.distributed.collectives import run_on_rank0
from unraster.runtime.seeding import uniform_from_seeds

_PIXEL_SIZE, _SLICES = 0.25, 10  # unless the config gives the model's
_MIN_WIDTH, _MAX_WIDTH = 16.0, 32.0  # angstrom, of a stack that shows whole molecules
_MARGIN = 2.0  # angstrom around them


def holds_molecules(path: Path) -> bool:
    """Whether `path` is a file of molecules, or a folder with nothing else, and so is to be simulated."""
    files = _list_files(path)
    return bool(files) and all(map(is_molecule_file, files))


def read_molecule_data(path: Path, config: AfmConfig) -> list[Molecule]:
    """Read the molecules of a file or a folder, and check that the config lists all their elements."""
    molecules, faults = read_all(_list_files(path))
    raise_faults(faults, 100)
    _require_listed_elements(molecules, config)
    return molecules


def molecule_keys(molecules: Sequence[Molecule]) -> list[str]:
    """Return a text for each molecule, which is the same for its stereoisomers, conformers and copies."""
    from rdkit import Chem, rdBase

    from unraster.dataloading.afm.bonds import hash_molecules

    def key(molecule: Molecule) -> str:
        if (given := molecule.given) is not None:
            adjacency = np.zeros((1, len(given.numbers), len(given.numbers)), bool)
            adjacency[0, *given.bonds.T] = adjacency[0, *given.bonds.T[::-1]] = True
            return str(hash_molecules(given.numbers[None], adjacency)[0])
        if any(mark in molecule.smiles for mark in "@/\\"):
            return Chem.MolToSmiles(Chem.MolFromSmiles(molecule.smiles), isomericSmiles=False)
        return molecule.smiles

    with rdBase.BlockLogs():
        return list(map(key, molecules))


class SimulatedDataset(BatchDataset):
    """A fresh stack for each draw of a molecule, which is a function of the draw's seed.

    Validation draws have the same seeds every time, and so the same stacks. For `training`, a stack is only as large
    as the crop that augmentation would take from it.
    """

    def __init__(
        self, molecules: Sequence[Molecule], path: Path, config: AfmConfig, pixel_size: float | None, slices: int | None,
        *, training: bool,
    ) -> None:
        self.molecules, self.path = molecules, path
        self._classes = ElementClasses(config.data)
        # One rank builds and caches the conformers, and sends them: they are then the same bits everywhere.
        self._geometries = run_on_rank0(lambda: load_geometries(molecules, torch.get_num_threads()))
        pixel_size = pixel_size or _PIXEL_SIZE
        self.is_cropped = training and config.augment.window is not None
        width = config.augment.window if self.is_cropped else _width_to_show(self._geometries)
        size = int(np.clip(round((width or 0) / pixel_size), MIN_SIDE, MAX_SIDE))
        self.scanner = Scanner(config.simulation, size, pixel_size, slices or _SLICES, centred=not self.is_cropped)
        self._max_log_scale = config.augment.scale if self.is_cropped else 0

    def __len__(self) -> int:
        return len(self.molecules)

    @property
    def max_atoms(self) -> int:
        """The most atoms that a scene can have, which is unbounded with neighbours or a lattice."""
        config = self.scanner.config
        if config.varied or any(geometry.lattice is not None for geometry in self._geometries):
            return 2**31
        return max(len(geometry.numbers) for geometry in self._geometries)

    def describe_sample(self, index: int) -> str:
        """Name a sample for a message."""
        return self.molecules[index].location

    def checksums(self) -> dict[str, int]:
        """Return a checksum of the molecules as their files give them."""
        checksum = 0
        for molecule in self.molecules:
            given = molecule.given
            contents = molecule.smiles.encode() if given is None else given.positions.tobytes() + given.numbers.tobytes()
            checksum = zlib.crc32(contents + b"\n", checksum)
        return {"molecules": checksum}

    def identities(self) -> list[tuple[str, object]]:
        """Return each molecule's location, and a key that its copies share."""
        locations = [molecule.location for molecule in self.molecules]
        return list(zip(locations, molecule_keys(self.molecules), strict=True))

    def read(self, draw: BatchDraw) -> StoredBatch:
        """Simulate the drawn molecules, on as many threads as PyTorch has."""
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            scans = list(pool.map(self._scan, draw.indices.tolist(), draw.seeds.tolist()))
        rows = np.zeros((len(scans), max(1, *(len(scan.atoms) for scan in scans)), 5), np.float32)
        for padded, scan in zip(rows, scans, strict=True):
            padded[: len(scan.atoms)] = scan.atoms
        atoms, _ = self._classes.label(rows, np.zeros((len(rows), 2)), rows.shape[1])
        stacks = torch.from_numpy(np.stack([scan.stack for scan in scans]))
        random = torch.from_numpy(uniform_from_seeds(draw.seeds, RANDOM_NUMBERS))
        return StoredBatch(stacks, atoms, torch.from_numpy(draw.indices), random)

    def split_by_size(self, batch: StoredBatch) -> list[StoredBatch]:
        """Return the batch as it is, as all its stacks have one size."""
        return [batch]

    def origins(self) -> list[tuple[Path, int, NDArray[np.float64]]]:
        """Return each sample's file, its number, and the position of its first pixel."""
        return [(self.path, index, np.zeros(2)) for index in range(len(self))]

    def _scan(self, index: int, seed: int) -> Scan:
        random = np.random.default_rng(seed)
        # A scanner's calibration is never exact. Simulating other pixels than the model's needs no interpolation.
        scale = math.exp(random.uniform(-self._max_log_scale, self._max_log_scale))
        scanner = replace(self.scanner, pixel_size=self.scanner.pixel_size / scale)
        scan = scanner.scan(self._geometries[index], random, lambda: self._geometries[random.integers(len(self))])
        scan.atoms[:, :2] *= scale
        return scan


def _list_files(path: Path) -> list[Path]:
    return sorted(file for file in path.glob("[!.]*") if not file.is_dir()) if path.is_dir() else [path]


def _width_to_show(geometries: Sequence[Geometry]) -> float:
    """Return the side of a window that holds nearly any of the molecules, at any angle."""
    diagonals = [np.linalg.norm(np.ptp(geometry.positions[:, :2], axis=0)) for geometry in geometries]
    return float(np.clip(4 * np.ceil((np.quantile(diagonals, 0.9) + _MARGIN) / 4), _MIN_WIDTH, _MAX_WIDTH))


def _require_listed_elements(molecules: Sequence[Molecule], config: AfmConfig) -> None:
    data: AfmData = config.data
    listed = {*data.ignore_elements, *(element for group in data.element_groups for element in group)}
    first_place = dict.fromkeys(config.simulation.adatoms, "simulation.adatoms")
    for molecule in molecules:
        for number in molecule.elements:
            first_place.setdefault(SYMBOLS[number], molecule.location)
    if unlisted := sorted(first_place.keys() - listed, key=SYMBOLS.index):
        groups = [group[0] if len(group) == 1 else f"[{', '.join(group)}]" for group in data.element_groups]
        places = "\n".join(f"{first_place[element]}: {element} is not listed." for element in unlisted)
        raise InputError(
            f"{places}\nTo learn {format_list(unlisted, 99)}, add: --override data.element_groups "
            f"'[{', '.join([*groups, *unlisted])}]'. List a substrate in data.ignore_elements."
        )
