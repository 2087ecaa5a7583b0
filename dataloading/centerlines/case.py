"""One image with its centre lines, or a box of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from unraster.array_types import Ints, Mask
from unraster.dataloading.centerlines.resampled_image import ResampledImage
from unraster.dataloading.checksums import content_key, files_checksum
from unraster.dataloading.io.masks import IGNORE_BLOCK_PIXELS
from unraster.graphs.graph import Graph
from unraster.graphs.topology import clip_to_box


@dataclass(frozen=True, eq=False)
class Case:
    """The box from `low` to `high` of one image, with its labels. Coordinates are pixels of `image`, as (x, y[, z])."""

    name: str
    label_path: Path
    image: ResampledImage
    graph: Graph  # with straight edges
    low: Ints
    high: Ints  # exclusive
    ignored: Mask | None  # True for each block of stored pixels that is not labelled

    @property
    def size(self) -> Ints:
        """The sides of the box."""
        return self.high - self.low

    @property
    def is_whole_image(self) -> bool:
        """Whether the box covers all of its image."""
        return bool((self.size == self.image.size).all())

    def crop(self, low: Ints, high: Ints) -> Case:
        """Return the case for a smaller box, with the labels cut off at its sides."""
        return replace(self, graph=clip_to_box(self.graph, low - 0.5, high - 0.5), low=low, high=high)

    def read_layers(self, low: Ints, high: Ints) -> Tensor:
        """Read a box as float32 (C + 1, [z,] y, x): the channels, then 1 where a pixel has both data and labels."""
        values, valid_mask = self.image.read(low, high)
        layers = np.empty((len(values) + 1, *values.shape[1:]), np.float32)
        layers[:-1] = values
        layers[-1] = True if valid_mask is None else valid_mask
        if self.ignored is not None:
            blocks = [
                ((np.arange(start, end) + 0.5) / zoom // IGNORE_BLOCK_PIXELS).astype(int)
                for start, end, zoom in zip(low, high, self.image.zoom, strict=True)
            ]
            layers[-1] *= ~self.ignored[np.ix_(*blocks[::-1])]
        return torch.from_numpy(layers)


def case_checksums(cases: Sequence[Case]) -> dict[str, int]:
    """Return checksums of the files, and not of what is read from them, which a later release may improve."""
    return {
        "labels": files_checksum(case.label_path for case in cases),
        "images": files_checksum(case.image.raster.path for case in cases),
    }


def case_identities(cases: Sequence[Case]) -> list[tuple[str, object]]:
    """Return the path of each image, and a key that its copies share."""
    return [(str(path), content_key(path)) for path in dict.fromkeys(case.image.raster.path for case in cases)]
