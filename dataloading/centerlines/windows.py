"""The windows of whole images on which a model is validated."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from unraster.array_types import Ints
from unraster.dataloading.centerlines.case import Case, case_checksums, case_identities
from unraster.dataloading.centerlines.targets import PatchBatch, make_batch
from unraster.dataloading.sampling import BatchDataset, BatchDraw
from unraster.graphs.topology import subdivide_edges

WINDOW_SIDE = {2: 1024, 3: 128}  # the most pixels along an axis, by the number of axes


class WindowDataset(BatchDataset):
    """Each case once, without augmentation, cut into windows. Of more than `max_windows`, an even selection."""

    def __init__(self, cases: Sequence[Case], stride: int, max_windows: int | None = None) -> None:
        self.cases, self._stride = cases, stride
        boxes: list[tuple[Case, Ints]] = []
        for case in cases:
            counts = -(-case.size // WINDOW_SIDE[case.graph.axes])
            cuts = [
                np.linspace(low, high, count + 1).astype(int)
                for low, high, count in zip(case.low, case.high, counts, strict=True)
            ]
            boxes += [(case, np.array(bounds).T) for bounds in itertools.product(*map(itertools.pairwise, cuts))]
        if max_windows is not None and len(boxes) > max_windows:
            boxes = [boxes[index] for index in np.linspace(0, len(boxes) - 1, max_windows).astype(int)]
        self._windows = [case.crop(low, high) for case, (low, high) in boxes]

    def __len__(self) -> int:
        return len(self._windows)

    def checksums(self) -> dict[str, int]:
        """Return the checksums of the image files and of the label files."""
        return case_checksums(self._windows)

    def identities(self) -> list[tuple[str, object]]:
        """Identify the windows' images for the leakage check."""
        return case_identities(self._windows)

    def read(self, draw: BatchDraw) -> list[PatchBatch]:
        """Return a batch of one for each window, as their sizes differ."""
        batches = []
        for index in draw.indices:
            window = self._windows[index]
            graph = subdivide_edges(window.graph.translate(-window.low), self._stride)
            layers = window.read_layers(window.low, window.high)[None]
            # There are no link targets, which for a whole window would take gigabytes.
            batch = make_batch(layers, [graph], np.arange(0), self._stride, reach=0)
            batches.append(batch._replace(window=replace(window, image=window.image.without_cache(), ignored=None)))
        return batches
