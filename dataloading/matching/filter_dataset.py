"""Samples for a match filter: the clearly good and the clearly bad matches among a matcher's results."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unraster.configs.matching import FilterData
from unraster.dataloading.checksums import media_checksum
from unraster.dataloading.matching.results import Results


class LabelledMatch(NamedTuple):
    """A row of a matcher's results, and whether that match is good."""

    results: Results
    row: int
    good: bool


class FilterBatch(NamedTuple):
    """Patches or heat maps with their labels. A single sample has no axis B."""

    inputs: Tensor  # (B, C, H, W) float32
    good: Tensor  # (B,) float32: 1 for a good match, and 0 for a bad one
    rows: Tensor  # (B,) of the results


def label_matches(results: Results, data: FilterData) -> list[LabelledMatch]:
    """Return the matches that are good or bad by the limits in `data`, and leave out those between."""
    good = results.errors <= data.good_error
    bad = results.errors >= data.bad_error
    if data.good_confidence is not None:
        good &= results.confidences >= data.good_confidence
    if data.bad_confidence is not None:
        bad &= results.confidences <= data.bad_confidence
    return [LabelledMatch(results, row, bool(good[row])) for row in np.flatnonzero(good | bad).tolist()]


def separate_classes(matches: Sequence[LabelledMatch]) -> tuple[list[LabelledMatch], list[LabelledMatch]]:
    """Return the good matches and the bad ones."""
    return [match for match in matches if match.good], [match for match in matches if not match.good]


def split_by_position(
    results: Results, matches: Sequence[LabelledMatch], val_share: float
) -> tuple[list[LabelledMatch], list[LabelledMatch]]:
    """Hold out the end of each class along the longer axis, so that few training and validation patches overlap."""
    positions = results.centres[:, np.ptp(results.centres, axis=0).argmax()]
    val = set()
    for members in separate_classes(sorted(matches, key=lambda match: positions[match.row])):
        val.update(members[int((1 - val_share) * len(members)) :])
    return [match for match in matches if match not in val], [match for match in matches if match in val]


class FilterDataset:
    """The array `input_key` of some matches of one file, with their labels.

    In training, samples are flipped at random, and good and bad ones are equally many: an epoch has all of the rarer
    class, and a new draw of the commoner one.
    """

    def __init__(self, matches: Sequence[LabelledMatch], input_key: str, *, training: bool = False) -> None:
        self._matches, self._input_key, self._training = matches, input_key, training
        self._results = matches[0].results
        self._classes = separate_classes(matches)

    def __len__(self) -> int:
        return 2 * min(map(len, self._classes)) if self._training else len(self._matches)

    def checksums(self) -> dict[str, int]:
        """Return checksums of the labels and of the file, by which a resumed run notices changed data."""
        errors = self._results.errors[[match.row for match in self._matches]]
        return {"results": zlib.crc32(errors.tobytes()), "patches": media_checksum([self._results.path])}

    def identities(self) -> list[tuple[str, object]]:
        """Return each match's name and a key that is equal for the same place, for the leakage check."""
        return [(f"row {row}", (results.pair_names[row], *results.centres[row])) for results, row, _ in self._matches]

    def __getitem__(self, index: int) -> FilterBatch:
        if self._training:
            members = self._classes[index % 2]
            is_rarer = 2 * len(members) == len(self)
            match = members[index // 2 if is_rarer else np.random.randint(len(members))]
        else:
            match = self._matches[index]
        inputs = torch.from_numpy(self._results.file[self._input_key][match.row]).float()
        if self._training:
            inputs = inputs.flip([dim for dim in (1, 2) if np.random.random() < 0.5])
        return FilterBatch(inputs, torch.tensor(float(match.good)), torch.tensor(match.row))
