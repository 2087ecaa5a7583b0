"""Recognising AFM stacks, and the config keys that suit them."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from unraster.configs.afm.elements import SYMBOLS
from unraster.configs.loader import load_config
from unraster.dataloading.afm.dataset import LabelledFile
from unraster.dataloading.afm.readers.base import ReadOptions
from unraster.dataloading.afm.readers.sources import open_part
from unraster.errors import InputError, format_list
from unraster.tasks.detect import DETECTORS, Detector, Setting

_SUBSTRATES = ("Cu", "Ag", "Au", "Pt", "Pd", "Ir", "Ru", "Rh", "Ni", "Al", "Pb")
_SHIPPED_CLASSES = ("H", "C", "N", "O", "F", "Cl", "Br")
_FEW_STACKS = 1000


@DETECTORS.register("afm")
class AfmDetector(Detector):
    def task_of_file(self, path: Path) -> str:
        return "afm"

    def suggest_settings(self, path: Path, overrides: Sequence[str], notes: list[str]) -> Iterator[Setting]:
        data: Any = load_config(["afm"], ["data.data_path", str(path)], overrides).data
        counts = Counter[int]()
        options = ReadOptions(data.tip, data.axes, data.scan_pass)
        for place, parts in ((path, ["train"]), (data.val_path or path, ["val", "test"])):
            file = open_part(place, options, parts).file
            file.atom_rows()
            for start in range(0, file.samples, 4096):
                numbers = file.atoms(np.arange(start, min(start + 4096, file.samples)))[..., 4]
                counts.update(
                    dict(zip(*(each.tolist() for each in np.unique(numbers, return_counts=True)), strict=True))
                )
        elements = [SYMBOLS[int(number)] for number in sorted(counts) if number in range(1, len(SYMBOLS))]
        substrate = [each for each in elements if each in _SUBSTRATES or each in data.ignore_elements]
        learned = [each for each in elements if each not in substrate]
        if unknown := [each for each in learned if each not in data.radii]:
            raise InputError(
                f"{path} has {format_list(unknown)}. Add --override data.bond_radii '{{{unknown[0]}: ANGSTROM}}'."
            )
        keys = [
            "data.data_path",
            str(path),
            "data.element_groups",
            json.dumps(learned or ["C"]),
            "data.ignore_elements",
            json.dumps(substrate),
        ]
        labelled = LabelledFile(path, load_config(["afm"], keys, overrides).data)  # type: ignore[arg-type]
        scans, atoms = labelled.scans, labelled.labels.read(np.arange(min(len(labelled.scans), 1000)))
        sizes = (atoms.radii > 0).sum(1)
        notes.append(
            f"Stacks of {scans.shape[0]} x {scans.shape[1]} pixels of {scans.pixel_size:g} angstrom, "
            f"at {scans.heights.slices} heights. {int(sizes.min())} to {int(sizes.max())} atoms a sample, "
            f"of {format_list(learned, 20)}."
        )
        shipped = len(scans) < _FEW_STACKS and set(learned) <= set(_SHIPPED_CLASSES) and scans.heights.slices >= 6
        if len(scans) < _FEW_STACKS and not shipped:
            strangers = [each for each in learned if each not in _SHIPPED_CLASSES]
            why = f"have no class for {format_list(strangers)}" if strangers else "need six heights or more"
            notes.append(f"So few stacks would best start from the shipped weights, afm-co, but those {why}.")
        yield Setting("data.element_groups", list(_SHIPPED_CLASSES) if shipped else learned, "the classes")
        if substrate:
            yield Setting("data.ignore_elements", substrate, "taken to be the substrate")
        if scans.pixel_size < 0.2 or (shipped and scans.pixel_size != 0.25):
            yield Setting("data.model_pixel_size", 0.25, "finer pixels only cost time")
        if shipped:
            yield Setting("data.model_slices", 10)
            yield Setting("train.init_from", "afm-co", "with so few stacks, the shipped weights are the better start")
            yield Setting("train.base_lr", 0.002)
