"""Objects as a grasp model takes them: centred point clouds with their neighbourhoods, and padded true grasps."""

import hashlib
import math
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from unraster.array_types import Floats, Ints
from unraster.dataloading.grasps.hand import Grasps
from unraster.dataloading.grasps.objects import GraspObject
from unraster.graphs.kdtree import KDTree


class GraspBatch(NamedTuple):
    """B objects, each with P points and up to G true grasps. In one sample, the tensors lack the axis B."""

    clouds: Tensor  # (B, P, 3) float32, in metres from each object's centre
    neighbours: list[Tensor]  # (B, centres, K) int64 for each level: indices into the points of the level before
    targets: Grasps  # (B, G), from the same centre
    valid_mask: Tensor  # (B, G) bool: False for padding
    objects: list[GraspObject]
    object_ids: list[int]  # their indices in the dataset
    stage: str = "validation"  # in training, the task sets the stage and the step
    step: int = 0


def farthest_point_order(points: Floats, num_farthest: int, count: int) -> Ints:
    """Return `count` indices into (P, 3) points: `num_farthest` by farthest point sampling, then the rest shuffled.

    If there are fewer than `count` points, the indices repeat.
    """
    coordinates = np.ascontiguousarray(points.T, np.float32)
    squared_gaps = np.square(coordinates - coordinates.mean(1, keepdims=True)).sum(0)
    chosen: list[np.intp] = []
    for _ in range(min(num_farthest, len(points))):
        farthest = squared_gaps.argmax()
        squared_distances = np.square(coordinates - coordinates[:, farthest, None]).sum(0)
        squared_gaps = np.minimum(squared_gaps, squared_distances) if chosen else squared_distances
        chosen.append(farthest)
    rest = np.random.default_rng(0).permutation(np.setdiff1d(np.arange(len(points)), chosen))  # files are often sorted
    return np.resize(np.r_[chosen, rest].astype(np.int64), count)


class GraspDataset:
    """Objects with `num_points` points each, repeated until there are `min_samples`.

    `point_groups` has the number of centres and of neighbours for each level, and `joint_limits` is (2, J) radians.
    """

    def __init__(
        self,
        objects: Sequence[GraspObject],
        num_points: int,
        point_groups: Sequence[tuple[int, int]],
        joint_limits: Floats,
        min_samples: int = 1,
    ) -> None:
        self.objects, self._num_points = objects, num_points
        self._point_groups, self._joint_limits = point_groups, joint_limits
        self._repeats = math.ceil(min_samples / len(objects))
        self._indices_by_cloud: dict[bytes, list[NDArray[np.integer]]] = {}

    def __len__(self) -> int:
        return len(self.objects) * self._repeats

    def __getitem__(self, index: int) -> GraspBatch:
        object_id = index % len(self.objects)
        obj = self.objects[object_id]
        order, *neighbours = self._sample_and_group(obj.points)
        low, high = self._joint_limits
        rotations = np.zeros((0, 3, 3))
        if len(obj.poses):
            rotations = Rotation.from_euler("xyz", obj.euler_angles.astype(float)).as_matrix()
        joints = (obj.joint_angles.astype(float) - low) / (high - low)
        return GraspBatch(
            clouds=torch.from_numpy(obj.centred_points(order)).float(),
            neighbours=[torch.from_numpy(indices).long() for indices in neighbours],
            targets=Grasps.from_numpy(obj.translations - obj.centre, rotations, joints),
            valid_mask=torch.ones(len(obj.poses), dtype=torch.bool),
            objects=[obj],
            object_ids=[object_id],
        )

    def describe_sample(self, index: int) -> str:
        """Return the name of a sample for messages."""
        return self.objects[index % len(self.objects)].describe()

    def checksums(self) -> dict[str, int]:
        """Return a checksum for each part of the data, by which a resumed run notices a change."""
        grasps = [(obj.code, obj.scale, zlib.crc32(obj.poses.tobytes())) for obj in self.objects]
        points = [zlib.crc32(obj.points.tobytes()) for obj in self.objects]
        return {
            "grasps": zlib.crc32(repr(grasps).encode()),
            "joint limits": zlib.crc32(self._joint_limits.tobytes()),
            "points": zlib.crc32(repr(points).encode()),
        }

    def identities(self) -> list[tuple[str, object]]:
        """Return each object's name and a key that its copies share, for the leakage check."""
        return [(obj.code, hash(obj.points.tobytes())) for obj in self.objects]

    def _sample_and_group(self, points: Floats) -> list[NDArray[np.integer]]:
        """Return the order of the points, and then each level's neighbours. All scales of an object share these."""
        key = hashlib.sha256(points.tobytes()).digest()
        if key not in self._indices_by_cloud:
            max_centres = max((num_centres for num_centres, _ in self._point_groups), default=0)
            order = farthest_point_order(points, max_centres, self._num_points)
            indices: list[NDArray[np.integer]] = [order.astype(np.int32)]
            points = points[order]
            for num_centres, num_neighbours in self._point_groups:
                _, neighbours = KDTree(points).query(points[:num_centres], range(1, num_neighbours + 1))
                indices.append(neighbours.astype(np.int16))
                points = points[:num_centres]
            self._indices_by_cloud[key] = indices
        return self._indices_by_cloud[key]


def collate(samples: list[GraspBatch]) -> GraspBatch:
    """Stack the dataset's samples, and pad their grasps to one number."""
    levels = zip(*(sample.neighbours for sample in samples), strict=True)
    target_fields = zip(*(sample.targets for sample in samples), strict=True)
    return GraspBatch(
        clouds=torch.stack([sample.clouds for sample in samples]),
        neighbours=[torch.stack(level) for level in levels],
        targets=Grasps(*(pad_sequence(list(field), batch_first=True) for field in target_fields)),
        valid_mask=pad_sequence([sample.valid_mask for sample in samples], batch_first=True),
        objects=[sample.objects[0] for sample in samples],
        object_ids=[sample.object_ids[0] for sample in samples],
    )
