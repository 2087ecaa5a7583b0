"""Recognising AFM stacks, and the config keys that suit them."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from unraster.configs.afm.elements import SYMBOLS
from unraster.configs.afm.schema import AfmData
from unraster.configs.loader import load_config
from unraster.dataloading.afm.dataset import VALIDATION_PARTS, LabelledFile, read_options
from unraster.dataloading.afm.readers.base import ATOMIC_NUMBER
from unraster.dataloading.afm.readers.parts import open_part
from unraster.dataloading.afm.simulate.file_names import holds_molecules, list_molecule_files
from unraster.errors import InputError, format_list
from unraster.tasks.detect import DETECTORS, Detector, Setting

_SUBSTRATES = ("Cu", "Ag", "Au", "Pt", "Pd", "Ir", "Ru", "Rh", "Ni", "Al", "Pb")
_FINEST_USEFUL_PIXEL = 0.2  # angstrom
_BLOCK = 4096  # samples whose atoms are read at once
_DESCRIBED_SAMPLES = 1000

# The shipped weights, afm-co. They are the better start for fewer stacks than `_FEW_STACKS`.
_SHIPPED_CLASSES = ("H", "C", "N", "O", "F", "Cl", "Br")
_SHIPPED_PIXEL_SIZE, _SHIPPED_SLICES = 0.25, 10
_FEW_STACKS, _MIN_SLICES_TO_FINE_TUNE = 1000, 6


@DETECTORS.register("afm")
class AfmDetector(Detector):
    """Takes any file of many samples that no other job has claimed, and finds its elements."""

    def task_of_file(self, path: Path) -> str:
        return "afm"

    def suggest_settings(self, path: Path, overrides: Sequence[str], notes: list[str]) -> Iterator[Setting]:
        data = _load_data_config(path, overrides)
        elements = _find_elements(path, data)
        substrate = [element for element in elements if element in _SUBSTRATES or element in data.ignore_elements]
        learned = [element for element in elements if element not in substrate]
        if no_radius := [element for element in learned if element not in data.radii]:
            raise InputError(
                f"{path} has {format_list(no_radius)}. Add --override data.bond_radii '{{{no_radius[0]}: ANGSTROM}}'."
            )

        if holds_molecules(path):
            notes.append(f"Molecules of {format_list(learned, 20)}, from which stacks are simulated during training.")
            yield Setting("data.element_groups", learned, "the classes")
            if substrate:
                yield Setting("data.ignore_elements", substrate, "taken to be the substrate")
            return

        data = _load_data_config(path, overrides, element_groups=learned or ["C"], ignore_elements=substrate)
        file = LabelledFile(path, data)
        scans = file.scans
        atom_counts = (file.labels.read(np.arange(min(len(scans), _DESCRIBED_SAMPLES))).radii > 0).sum(1)
        notes.append(
            f"Stacks of {scans.shape[0]} x {scans.shape[1]} pixels of {scans.pixel_size:g} angstrom, "
            f"at {scans.heights.slices} heights. {int(atom_counts.min())} to {int(atom_counts.max())} atoms a sample, "
            f"of {format_list(learned, 20)}."
        )

        is_small = len(scans) < _FEW_STACKS
        new_elements = [element for element in learned if element not in _SHIPPED_CLASSES]
        fine_tune = is_small and not new_elements and scans.heights.slices >= _MIN_SLICES_TO_FINE_TUNE
        if is_small and not fine_tune:
            reason = f"have no class for {format_list(new_elements)}" if new_elements else "need six heights or more"
            notes.append(f"So few stacks would best start from the shipped weights, afm-co, but those {reason}.")
        yield Setting("data.element_groups", list(_SHIPPED_CLASSES) if fine_tune else learned, "the classes")
        if substrate:
            yield Setting("data.ignore_elements", substrate, "taken to be the substrate")
        if scans.pixel_size < _FINEST_USEFUL_PIXEL or (fine_tune and scans.pixel_size != _SHIPPED_PIXEL_SIZE):
            yield Setting("data.model_pixel_size", _SHIPPED_PIXEL_SIZE, "finer pixels only cost time")
        if fine_tune:
            yield Setting("data.model_slices", _SHIPPED_SLICES)
            yield Setting("train.init_from", "afm-co", "with so few stacks, the shipped weights are the better start")
            yield Setting("train.base_lr", 0.002)


def _load_data_config(path: Path, overrides: Sequence[str], **keys: list[str]) -> AfmData:
    """Return the section `data` with `keys` set. The user's `overrides` win over them."""
    words = ["data.data_path", str(path)]
    for key, value in keys.items():
        words += [f"data.{key}", json.dumps(value)]
    data = load_config(["afm"], words, overrides).data
    assert isinstance(data, AfmData)
    return data


def _find_elements(path: Path, data: AfmData) -> list[str]:
    """Return the symbols in the training and the validation data, in the order of their atomic numbers."""
    numbers: set[float] = set()
    for data_path, parts in ((path, ("train",)), (data.val_path or path, VALIDATION_PARTS)):
        if holds_molecules(data_path):
            from unraster.dataloading.afm.simulate.molecules import read_molecules  # RDKit is slow to import

            molecules = (molecule for file in list_molecule_files(data_path) for molecule in read_molecules(file))
            numbers.update(number for molecule in molecules for number in molecule.elements)
            continue
        file = open_part(data_path, read_options(data), parts).file
        file.atom_rows()  # refuses a file without labels
        for start in range(0, file.samples, _BLOCK):
            atoms = file.atoms(np.arange(start, min(start + _BLOCK, file.samples)))
            numbers.update(np.unique(atoms[..., ATOMIC_NUMBER]).tolist())
    return [SYMBOLS[number] for number in range(1, len(SYMBOLS)) if number in numbers]
