"""A matcher's results on labelled pairs, from which the goodness and the outlier network learn."""

import csv
import functools
import os
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
import torch
from torch import Tensor

from unraster.array_types import Floats, Ints, Mask
from unraster.configs.matching import ResultData
from unraster.dataloading.checksums import media_checksum
from unraster.dataloading.matching.dataset import Place
from unraster.errors import InputError, format_list
from unraster.runtime.files import atomic_write
from unraster.runtime.spreadsheets import as_text


class Match(NamedTuple):
    place: Place
    found: Floats  # the shift, as in `place`
    score: float
    confidence: float  # the negative logarithm of SOMatch's loss
    heat: Floats  # (cells, cells) logits

    @property
    def error(self) -> float:
        return float(np.linalg.norm(self.found - self.place.shift))


def write_results(matches: Sequence[Match], template: int, stem: Path) -> None:
    """A table to read, and the arrays beside it. Patches are read again, so that they need not all be in memory."""
    places = [(match.place.pair, match.place.centre + match.place.shift) for match in matches]
    with atomic_write(stem.with_suffix(".h5")) as partial, h5py.File(partial, "w") as file:
        file["group"], file["pair"] = (
            np.array([getattr(pair.files, key) for pair, _ in places], h5py.string_dtype()) for key in ("group", "name")
        )
        file["place"], file["heat"] = (
            [centre for _, centre in places],
            np.stack([match.heat for match in matches])[:, None],
        )
        file["error"], file["confidence"] = [match.error for match in matches], [match.confidence for match in matches]
        for sensor, channels in zip(("sar", "optical"), places[0][0].channels, strict=True):
            patches = file.create_dataset(sensor, (len(places), channels, template, template), np.float16)
            for row, (pair, centre) in enumerate(places):
                patches[row] = pair.levelled(
                    raster := getattr(pair, sensor), pair.patch(raster, centre, template)
                ).numpy()
    with atomic_write(stem.with_suffix(".csv")) as partial, partial.open("w", encoding="utf-8", newline="") as text:
        table = csv.writer(text, lineterminator="\n")
        table.writerow(["wkt", "group", "shift_x", "shift_y", "found_x", "found_y", "error", "score", "confidence"])
        for match, (pair, centre) in zip(matches, places, strict=True):
            x, y = pair.sar.affine.to_world(centre)
            numbers = (*match.place.shift, *match.found, match.error, match.score, match.confidence)
            table.writerow(
                [f"POINT ({x:.10g} {y:.10g})", as_text(pair.files.group), *(round(float(each), 3) for each in numbers)]
            )


@functools.lru_cache(maxsize=4)
def _opened(path: Path, version: tuple[int, int]) -> Any:
    return h5py.File(path, locking=False)


class Results:
    def __init__(self, path: Path) -> None:
        files = sorted(path.glob("[!.]*.h5")) if path.is_dir() else [path]
        cure = "Write results with: unraster evaluate MATCHER PAIRS --out DIR --save-outputs"
        if len(files) != 1:
            raise InputError(
                f"{path} holds {format_list([each.name for each in files]) or 'no .h5 file'}. Name one. {cure}"
            )
        self.path = files[0]
        try:
            self._written = self.path.stat().st_mtime_ns
            self.errors, self.confidences, self.places = (self.file[key][:] for key in ("error", "confidence", "place"))
            self.groups, self.pairs = (self.file[key].asstr()[:] for key in ("group", "pair"))
        except OSError, KeyError:
            raise InputError(f"{self.path} is missing, cut or not a matcher's results. {cure}") from None

    @property
    def file(self) -> Any:
        return _opened(self.path, (os.getpid(), self._written))

    def verdicts(self, data: ResultData) -> tuple[Ints, Mask]:
        """The rows that are clearly good or clearly bad, and for every row whether it is good."""
        good, bad = self.errors <= data.good_error, self.errors >= data.bad_error
        if data.good_confidence is not None:
            good &= self.confidences >= data.good_confidence
        if data.bad_confidence is not None:
            bad &= self.confidences <= data.bad_confidence
        return np.flatnonzero(good | bad), good


class Judged(NamedTuple):
    inputs: Tensor  # (C, H, W)
    good: Tensor
    row: int


class ResultDataset:
    """In training, an item is a good or a bad row with equal chance, flipped at random."""

    def __init__(self, results: Results, key: str, rows: Ints, good: Mask, *, training: bool = False) -> None:
        self._results, self._key, self._rows, self._good = results, key, rows, good
        self._classes = [rows[good[rows]], rows[~good[rows]]] if training else []

    def __len__(self) -> int:
        return 2 * min(map(len, self._classes)) if self._classes else len(self._rows)

    def checksums(self) -> dict[str, int]:
        errors = zlib.crc32(self._results.errors[self._rows].tobytes())
        return {"results": errors, "patches": media_checksum([self._results.path])}

    def identities(self) -> list[tuple[str, object]]:
        return [(f"row {row}", (self._results.pairs[row], *self._results.places[row])) for row in self._rows]

    def __getitem__(self, index: int) -> Judged:
        if self._classes:  # all of the rarer kind, and in each epoch others of the commoner
            rows = self._classes[index % 2]
            row = rows[index // 2 if 2 * len(rows) == len(self) else np.random.randint(len(rows))]
        else:
            row = self._rows[index]
        inputs = torch.from_numpy(self._results.file[self._key][row]).float()
        flips = [axis for axis in (1, 2) if self._classes and np.random.random() < 0.5]
        return Judged(inputs.flip(flips), torch.tensor(float(self._good[row])), int(row))
