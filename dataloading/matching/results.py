"""The files in which `evaluate` saves a matcher's results: an HDF5 file of arrays, and a CSV table beside it."""

import csv
import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np

from unraster.array_types import Floats
from unraster.configs.matching import SENSORS
from unraster.dataloading.matching.dataset import Location
from unraster.errors import InputError, format_list
from unraster.runtime.files import atomic_write
from unraster.runtime.spreadsheets import escape_formula


class Match(NamedTuple):
    """A matcher's answer for a sample whose true shift is known."""

    location: Location
    predicted_shift: Floats  # (x, y) in radar pixels, as `location.shift` is
    score: float
    confidence: float  # the negative logarithm of SOMatch's loss, `mse`
    heat_map: Floats  # (cells, cells) logits

    @property
    def error(self) -> float:
        """The distance between the predicted and the true shift, in radar pixels."""
        return float(np.linalg.norm(self.predicted_shift - self.location.shift))

    @property
    def true_centre(self) -> Floats:
        """The (x, y) of the template's centre in the radar image."""
        return self.location.centre + self.location.shift


def write_results(matches: Sequence[Match], patch_side: int, stem: Path) -> None:
    """Write the matches to `stem`.h5, with their heat maps and both sensors' patches, and to `stem`.csv."""
    pairs = [match.location.pair for match in matches]
    with atomic_write(stem.with_suffix(".h5")) as partial, h5py.File(partial, "w") as file:
        file["group"] = np.array([pair.files.group for pair in pairs], h5py.string_dtype())
        file["pair"] = np.array([pair.files.name for pair in pairs], h5py.string_dtype())
        file["place"] = [match.true_centre for match in matches]
        file["heat"] = np.stack([match.heat_map for match in matches])[:, None]
        file["error"] = [match.error for match in matches]
        file["confidence"] = [match.confidence for match in matches]
        # The patches are read again here, so that they need not all be in memory.
        for sensor, channels in zip(SENSORS, pairs[0].channels, strict=True):
            patches = file.create_dataset(sensor, (len(matches), channels, patch_side, patch_side), np.float16)
            for row, (pair, match) in enumerate(zip(pairs, matches, strict=True)):
                patches[row] = pair.normalise(sensor, pair.read_patch(sensor, match.true_centre, patch_side)).numpy()
    with atomic_write(stem.with_suffix(".csv")) as partial, partial.open("w", encoding="utf-8", newline="") as text:
        table = csv.writer(text, lineterminator="\n")
        table.writerow(["wkt", "group", "shift_x", "shift_y", "found_x", "found_y", "error", "score", "confidence"])
        for pair, match in zip(pairs, matches, strict=True):
            x, y = pair.sar.affine.to_world(match.true_centre)
            numbers = (*match.location.shift, *match.predicted_shift, match.error, match.score, match.confidence)
            rounded = [round(float(number), 3) for number in numbers]
            table.writerow([f"POINT ({x:.10g} {y:.10g})", escape_formula(pair.files.group), *rounded])


class Results:
    """The HDF5 file that `write_results` wrote, given by its path or its folder. Each array has a row per match."""

    def __init__(self, path: Path) -> None:
        files = sorted(path.glob("[!.]*.h5")) if path.is_dir() else [path]
        cure = "Write results with: unraster evaluate MATCHER PAIRS --out DIR --save-outputs"
        if len(files) != 1:
            names = format_list([file.name for file in files]) or "no .h5 file"
            raise InputError(f"{path} holds {names}. Name one. {cure}")
        self.path = files[0]
        try:
            self._modified_at = self.path.stat().st_mtime_ns
            self.errors = self.file["error"][:]
            self.confidences = self.file["confidence"][:]
            self.centres = self.file["place"][:]
            self.groups = self.file["group"].asstr()[:]
            self.pair_names = self.file["pair"].asstr()[:]
        except OSError, KeyError:
            raise InputError(f"{self.path} is missing, cut or not a matcher's results. {cure}") from None

    @property
    def file(self) -> Any:
        """The open `h5py.File`, whose arrays `heat`, `sar` and `optical` are (N, C, H, W)."""
        return _open_cached(self.path, os.getpid(), self._modified_at)


@functools.lru_cache(maxsize=4)
def _open_cached(path: Path, process: int, modified_at: int) -> Any:
    """The last two arguments only key the cache: a forked worker, or a rewritten file, needs a new handle."""
    return h5py.File(path, locking=False)
