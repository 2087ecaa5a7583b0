"""Objects as the grasp model takes them: centred clouds with their neighbourhoods, and padded grasps."""

import hashlib
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from unraster.array_types import Floats, Ints
from unraster.configs.grasps import GraspModelConfig
from unraster.dataloading.grasps.files import Thing
from unraster.dataloading.grasps.hand import Grasps
from unraster.graphs.kdtree import KDTree


class CloudBatch(NamedTuple):
    clouds: Tensor  # (B, P, 3) metres from each object's centre
    neighbours: list[Tensor]  # for each level, (B, centres, K)
    true: Grasps  # (B, G), from the same centre
    real: Tensor  # (B, G): False for padding
    things: list[Thing]
    numbers: list[int]  # of those, in their dataset
    stage: str = "validation"


def centre_of(thing: Thing) -> Floats:
    return thing.scale * (thing.points.min(0) + thing.points.max(0)).astype(float) / 2


def farthest_first(points: Floats, leading: int, count: int) -> Ints:
    """`count` rows, of which each of the `leading` is the farthest from those before it. Few rows are repeated."""
    columns = np.ascontiguousarray(points.T, np.float32)
    chosen, gaps = [], np.square(columns - columns.mean(1, keepdims=True)).sum(0)
    for number in range(min(leading, len(points))):
        chosen.append(row := gaps.argmax())
        squares = np.square(columns - columns[:, row, None]).sum(0)
        gaps = np.minimum(gaps, squares) if number else squares
    rest = np.random.default_rng(0).permutation(np.setdiff1d(np.arange(len(points)), chosen))  # files are often sorted
    return np.resize(np.r_[chosen, rest].astype(np.int64), count)


class CloudDataset:
    """Sampling and grouping do not depend on the scale or on the weights, so each is done once for an object."""

    def __init__(
        self, things: Sequence[Thing], points: int, model: GraspModelConfig, limits: Floats, at_least: int = 1
    ) -> None:
        self.things, self._points, self._model, self._limits = things, points, model, limits
        self._repeats = -(-at_least // len(things))
        self._prepared: dict[bytes, list[Ints]] = {}

    def __len__(self) -> int:
        return len(self.things) * self._repeats

    def describe_sample(self, index: int) -> str:
        thing = self.things[index % len(self.things)]
        return f"{thing.code} at scale {thing.scale:g}"

    def checksums(self) -> dict[str, int]:
        grasps = [(thing.code, thing.scale, zlib.crc32(thing.poses.tobytes())) for thing in self.things]
        return {
            "grasps": zlib.crc32(repr(grasps).encode()),
            "joint limits": zlib.crc32(self._limits.tobytes()),
            "points": zlib.crc32(repr([zlib.crc32(thing.points.tobytes()) for thing in self.things]).encode()),
        }

    def identities(self) -> list[tuple[str, object]]:
        return [(thing.code, hash(thing.points.tobytes())) for thing in self.things]

    def __getitem__(self, index: int) -> CloudBatch:
        thing, (low, high) = self.things[number := index % len(self.things)], self._limits
        (order, *neighbours), centre = self._prepare(thing.points), centre_of(thing)
        poses = np.reshape(thing.poses, (-1, len(low) + 6)).astype(float)
        turns = Rotation.from_euler("xyz", poses[:, -6:-3]).as_matrix() if len(poses) else np.zeros((0, 3, 3))
        parts = (
            thing.scale * thing.points[order] - centre,
            poses[:, -3:] - centre,
            turns,
            (poses[:, :-6] - low) / (high - low),
        )
        cloud, *true = (torch.from_numpy(each).float() for each in parts)
        near = [torch.from_numpy(each).long() for each in neighbours]
        return CloudBatch(cloud, near, Grasps(*true), torch.ones(len(poses), dtype=torch.bool), [thing], [number])

    def _prepare(self, points: Floats) -> list[Ints]:
        if (key := hashlib.sha256(points.tobytes()).digest()) not in self._prepared:
            order = farthest_first(points, self._model.centres[0], self._points)
            level, neighbours = points[order], []
            for centres, count in zip(self._model.centres, self._model.neighbours, strict=True):
                neighbours.append(KDTree(level).query(level[:centres], range(1, count + 1))[1].astype(np.int16))
                level = level[:centres]
            self._prepared[key] = [order.astype(np.int32), *neighbours]
        return self._prepared[key]


def collate(samples: list[CloudBatch]) -> CloudBatch:
    clouds, neighbours, true, real, things, numbers, _ = zip(*samples, strict=True)
    return CloudBatch(
        torch.stack(clouds),
        [torch.stack(level) for level in zip(*neighbours, strict=True)],
        Grasps(*(pad_sequence(list(part), batch_first=True) for part in zip(*true, strict=True))),
        pad_sequence(list(real), batch_first=True),
        [each for (each,) in things],
        [each for (each,) in numbers],
    )
