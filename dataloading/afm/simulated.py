"""Training on molecules alone: a dataset whose stacks are simulated as they are drawn, and its split."""

import math
import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from rdkit import Chem

from unraster.configs.afm.elements import SYMBOLS
from unraster.configs.afm.schema import AfmConfig
from unraster.dataloading.afm.augment import RANDOM_NUMBERS
from unraster.dataloading.afm.bonds import hash_bonded_atoms
from unraster.dataloading.afm.dataset import AfmDataset, LabelledStacks, StackLayout, StoredBatch, open_validation_file
from unraster.dataloading.afm.labels import ElementClasses
from unraster.dataloading.afm.readers.base import MAX_SIDE, MIN_SIDE
from unraster.dataloading.afm.scans import SampleLocation
from unraster.dataloading.afm.simulate.adsorption import find_methyls
from unraster.dataloading.afm.simulate.conformer_cache import load_geometries
from unraster.dataloading.afm.simulate.file_names import holds_molecules, list_molecule_files
from unraster.dataloading.afm.simulate.geometry import Geometry
from unraster.dataloading.afm.simulate.molecules import Molecule, read_all
from unraster.dataloading.afm.simulate.random_scans import Scan, Scanner
from unraster.dataloading.sampling import BatchDraw
from unraster.dataloading.split_policy import Groups, split_data
from unraster.errors import InputError, format_list, raise_faults
from unraster.runtime.cpu_threads import usable_cores
from unraster.runtime.distributed.collectives import run_on_rank0
from unraster.runtime.seeding import uniform_from_seeds

_PIXEL_SIZE, _SLICES = 0.25, 10  # unless the config gives the model's
_MIN_EPOCH = 1024  # samples; the warm-up and the interval of validation count in epochs
_MIN_WIDTH, _MAX_WIDTH = 16.0, 32.0  # angstrom, of a stack that shows whole molecules
_CROWDED_DENSITY = 0.45  # atoms in a square angstrom of an island or a sheet
_CHARGE_FACTORS, _MAX_CHARGE_ERROR = (0.7, 2.2), 0.1
_MAX_HYDROGEN_LIFT = 0.12  # angstrom, as a standard deviation
_MARGIN = 2.0  # angstrom around a molecule in such a stack


def split_molecules(config: AfmConfig) -> tuple[LabelledStacks, LabelledStacks, list[str]]:
    """Return the training and the validation data of a run on molecules, and what the log should say about them.

    The validation data may be other molecules, or a file of stacks.
    """
    data = config.data
    molecules = read_molecule_data(data.data_path, config)
    has_stored_validation = data.val_path is not None and not holds_molecules(data.val_path)
    split = split_data(
        data,
        molecules,
        read_validation=lambda path: [] if has_stored_validation else read_molecule_data(path, config),
        find_groups=lambda: Groups(_molecule_keys(molecules)),
    )
    pixel_size, slices = data.model_pixel_size or _PIXEL_SIZE, data.model_slices or _SLICES
    train = SimulatedDataset(
        split.train, data.data_path, config, pixel_size, slices, training=True, min_samples=_MIN_EPOCH
    )
    notes = [f"{data.data_path} holds molecules: each is simulated afresh whenever it is drawn."]
    if data.val_path and has_stored_validation:
        file = open_validation_file(data.val_path, data, train.layout, config.augment.drop_slices > 0)
        return train, AfmDataset(file), notes + file.notes
    val_path = data.val_path or data.data_path
    return (
        train,
        SimulatedDataset(split.val, val_path, config, pixel_size, slices, min_samples=data.max_val_samples),
        notes,
    )


def read_molecule_data(path: Path, config: AfmConfig) -> list[Molecule]:
    """Read the molecules of a file or a folder, and check that the config lists all their elements."""
    molecules, faults = read_all(list_molecule_files(path))
    raise_faults(faults, 100)
    _require_listed_elements(molecules, config)
    return molecules


class SimulatedDataset(LabelledStacks):
    """A fresh stack for each draw of a molecule, which is a function of the draw's seed.

    Validation draws have the same seeds every time, and so the same stacks. For `training`, a stack is only as large
    as the crop that augmentation would take from it. A short list is repeated, to give `min_samples`.
    """

    def __init__(
        self,
        molecules: Sequence[Molecule],
        path: Path,
        config: AfmConfig,
        pixel_size: float,
        slices: int,
        *,
        training: bool = False,
        min_samples: int = 1,
    ) -> None:
        self._molecules, self._path = molecules, path
        self._samples = len(molecules) * math.ceil(min_samples / len(molecules))
        self._classes = ElementClasses(config.data)
        # One rank builds and caches the conformers, and sends them: they are then the same bits everywhere.
        self._geometries = run_on_rank0(lambda: load_geometries(molecules, usable_cores()))
        crop = config.augment.window if training else None
        size = int(np.clip(round((crop or _width_to_show(self._geometries)) / pixel_size), MIN_SIDE, MAX_SIDE))
        self._scanner = Scanner(config.simulation, size, pixel_size, slices, centred=not training)
        self._is_training = training
        self._max_log_scale = config.augment.scale if training else 0

        most_atoms = max(molecule.atoms for molecule in molecules)
        if config.simulation.neighbour_share or any(geometry.lattice is not None for geometry in self._geometries):
            most_atoms = round(_CROWDED_DENSITY * self._scanner.width**2)
        self.layout = StackLayout(slices, pixel_size, (size, size), (size, size), self._scanner.step_range, most_atoms)
        self.description = f"simulations of {path}"

    def __len__(self) -> int:
        return self._samples

    @property
    def split_checksums(self) -> tuple[int, int]:
        return self.checksums()["molecules"], len(self)

    def locate(self, index: int) -> SampleLocation:
        return SampleLocation(self._path, index, np.zeros(2))

    def describe_sample(self, index: int) -> str:
        """Name a sample for a message."""
        return self._molecules[index % len(self._molecules)].location

    def checksums(self) -> dict[str, int]:
        """Return a checksum of the molecules as their files give them."""
        checksum = 0
        for molecule in self._molecules:
            checksum = zlib.crc32(molecule.contents(), checksum)
        return {"molecules": checksum}

    def identities(self) -> list[tuple[str, object]]:
        """Return each molecule's location, and a key that its copies share."""
        locations = [molecule.location for molecule in self._molecules]
        return list(zip(locations, _molecule_keys(self._molecules), strict=True))

    def read(self, draw: BatchDraw) -> StoredBatch:
        """Simulate the drawn molecules, on as many threads as PyTorch has."""
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            scans, scales = zip(*pool.map(self._scan, draw.indices.tolist(), draw.seeds.tolist()), strict=True)
        rows = np.zeros((len(scans), max(1, *(len(scan.atoms) for scan in scans)), 5), np.float32)
        for padded, scan in zip(rows, scans, strict=True):
            padded[: len(scan.atoms)] = scan.atoms
        atoms, _ = self._classes.label(rows, np.zeros((len(rows), 2)), rows.shape[1])
        # Bonds follow from distances and radii, so both are scaled.
        atoms.positions[:] *= torch.tensor(scales)[:, None, None]
        atoms.radii[:] *= torch.tensor(scales)[:, None]
        stacks = torch.from_numpy(np.stack([scan.stack for scan in scans]))
        random = torch.from_numpy(uniform_from_seeds(draw.seeds, RANDOM_NUMBERS))
        return StoredBatch(stacks, atoms, torch.from_numpy(draw.indices), random)

    def _scan(self, index: int, seed: int) -> tuple[Scan, float]:
        """Return a stack of a molecule, and by how much it is magnified."""
        random = np.random.default_rng(seed)
        index %= len(self._molecules)
        # A scanner's calibration is never exact. Simulating other pixels than the model's needs no interpolation.
        scale = math.exp(random.uniform(-self._max_log_scale, self._max_log_scale))
        scanner = replace(self._scanner, pixel_size=self._scanner.pixel_size / scale)
        geometry = self._geometries[index]
        if self._is_training and self._molecules[index].given is None and not scanner.config.varied:
            geometry = _perturb(geometry, random)
        scan = scanner.scan(geometry, random, lambda: self._geometries[random.integers(len(self._molecules))])
        # Atoms off the image can neither be learned nor be asked for.
        is_on_image = (np.abs(scan.atoms[:, :2] - scanner.width / 2) <= (scanner.width + scanner.pixel_size) / 2).all(1)
        return scan._replace(atoms=scan.atoms[is_on_image]), scale


def _molecule_keys(molecules: Sequence[Molecule]) -> list[str]:
    """Return a text for each molecule, which is the same for its stereoisomers, conformers and copies."""

    def key(molecule: Molecule) -> str:
        if any(mark in molecule.smiles for mark in "@/\\") and (parsed := Chem.MolFromSmiles(molecule.smiles)):
            return str(Chem.MolToSmiles(parsed, isomericSmiles=False))
        if molecule.smiles or molecule.given is None:
            return molecule.smiles
        return str(hash_bonded_atoms(molecule.given.numbers[None], 0, *molecule.given.directed_bonds.T)[0])

    return list(map(key, molecules))


def _perturb(conformer: Geometry, random: np.random.Generator) -> Geometry:
    """A conformer is one of many, and Gasteiger's charges are weaker than DFT's. A network must count on neither."""
    positions = conformer.positions.copy()
    for methyl in find_methyls(conformer):
        methyl.turn(positions, random.uniform(0, 2 * np.pi))
    lift = np.where(conformer.numbers == 1, _MAX_HYDROGEN_LIFT, _MAX_HYDROGEN_LIFT / 4) * random.random()
    positions[:, 2] += random.normal(0, lift)
    errors = random.normal(0, _MAX_CHARGE_ERROR * random.random(), len(positions))
    charges = conformer.charges * random.uniform(*_CHARGE_FACTORS) + errors - errors.mean()
    return replace(conformer, positions=positions, charges=charges)


def _width_to_show(geometries: Sequence[Geometry]) -> float:
    """Return the side of a window that holds nearly any of the molecules, at any angle."""
    diagonals = [np.linalg.norm(np.ptp(geometry.positions[:, :2], axis=0)) for geometry in geometries]
    return float(np.clip(4 * np.ceil((np.quantile(diagonals, 0.9) + _MARGIN) / 4), _MIN_WIDTH, _MAX_WIDTH))


def _require_listed_elements(molecules: Sequence[Molecule], config: AfmConfig) -> None:
    data = config.data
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
