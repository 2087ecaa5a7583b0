"""Augmented training patches, which are cut from whole images on the fly."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from unraster.array_types import Floats, Ints
from unraster.configs.centerlines import PatchAugment
from unraster.dataloading.centerlines.case import Case, case_checksums, case_identities
from unraster.dataloading.centerlines.targets import MAX_OFFSET, PatchBatch, grid_coordinates, make_batch
from unraster.dataloading.sampling import BatchDataset, BatchDraw
from unraster.graphs.graph import Graph
from unraster.graphs.kdtree import KDTree
from unraster.graphs.polylines import norms
from unraster.graphs.topology import subdivide_edges

_ON_GRID_SHARE = 0.3  # of patches, that are not interpolated: the images to predict on are not either
_LINK_TARGETS_EVERY = 6  # patches. Links are soon learned, and on every patch they would double the time of a step
_MAX_ANISOTROPY = 1.5  # the ratio of a voxel's sides from which its volume is rotated only within its slices
_MAX_SHIFT = 0.4  # of a patch's side: how far from its centre a chosen label, or the image's border, may lie
_CHANNEL_JITTER = 0.3  # how far one channel's contrast changes alone, relative to the change that all share


class PatchTransform(NamedTuple):
    """Maps a patch's pixel p to the image's pixel `matrix @ p + origin`."""

    matrix: Floats
    origin: Floats


class _LabelIndex:
    """A case's labels in pieces no longer than a cell, indexed by position."""

    def __init__(self, graph: Graph, stride: int) -> None:
        self._graph = subdivide_edges(graph, stride)
        self.midpoints = self._graph.positions[self._graph.edges].mean(1)
        self._tree = KDTree(self.midpoints)

    def crop_to_patch(self, transform: PatchTransform, size: Ints, margin: float) -> Graph:
        """Return the labels that lie on a patch or within `margin` of it, in the patch's pixels."""
        graph, (matrix, origin) = self._graph, transform
        scale = abs(np.linalg.det(matrix)) ** (1 / len(size))
        inverse = np.linalg.inv(matrix).T
        centre = matrix @ (size - 1) / 2 + origin
        half_sides = size / 2 + margin
        near = np.array(self._tree.query_ball_point(centre, scale * norms(half_sides), return_sorted=True), np.int64)
        near = near[(np.abs((self.midpoints[near] - centre) @ inverse) <= half_sides).all(1)]
        nodes, edges = np.unique(graph.edges[near], return_inverse=True)
        radii = np.zeros(len(nodes)) if graph.radii is None else graph.radii[nodes] / scale
        return Graph.from_edges((graph.positions[nodes] - origin) @ inverse, edges, radii=radii)


class PatchDataset(BatchDataset):
    """An epoch of `count` random patches of `side` pixels, which the cases share by their area.

    Targets are made for cells of `stride` pixels, and for links of up to `reach` cells.
    """

    def __init__(
        self, cases: Sequence[Case], side: int, count: int, stride: int, reach: float, augment: PatchAugment
    ) -> None:
        self._cases, self._stride, self._reach, self._augment = cases, stride, reach, augment
        self._labels = [_LabelIndex(case.graph, stride) for case in cases]
        self._size = np.full(cases[0].graph.axes, side)
        self._pixels = torch.from_numpy(grid_coordinates(self._size).astype(np.float32))
        areas = np.array([case.size.prod() for case in cases])
        patch_counts = np.diff(np.round(count * areas.cumsum() / areas.sum()).astype(int), prepend=0)
        self._ends = patch_counts.clip(min=1).cumsum()  # for each case, the index after its last patch

    def __len__(self) -> int:
        return int(self._ends[-1])

    def describe_sample(self, index: int) -> str:
        """Name a patch in a message."""
        return f"a patch of {self._cases[int(np.searchsorted(self._ends, index, 'right'))].image.raster.path}"

    def checksums(self) -> dict[str, int]:
        """Return the checksums of the image files and of the label files."""
        return case_checksums(self._cases)

    def identities(self) -> list[tuple[str, object]]:
        """Identify the whole images for the leakage check. One that is split by region is on both sides by design."""
        return case_identities([case for case in self._cases if case.is_whole_image])

    def read(self, draw: BatchDraw) -> list[PatchBatch]:
        patches, graphs = [], []
        for patch, labels, transform in self._cut_patches(draw):
            patches.append(patch)
            graphs.append(labels.crop_to_patch(transform, self._size, MAX_OFFSET * self._stride))
        link_indices = np.flatnonzero(draw.indices % _LINK_TARGETS_EVERY == 0)
        return [make_batch(torch.stack(patches), graphs, link_indices, self._stride, self._reach)]

    def _cut_patches(self, draw: BatchDraw) -> Iterator[tuple[Tensor, _LabelIndex, PatchTransform]]:
        for index, seed in zip(np.searchsorted(self._ends, draw.indices, "right"), draw.seeds, strict=True):
            case, labels = self._cases[index], self._labels[index]
            random = np.random.default_rng(seed)
            transform = self._random_transform(case, labels.midpoints, random)
            patch = self._sample_patch(case, transform)
            self._augment_intensity(patch, case.image.channels, random)
            yield patch, labels, transform

    def _random_transform(self, case: Case, label_points: Floats, random: np.random.Generator) -> PatchTransform:
        augment, size, axes = self._augment, self._size, len(self._size)
        on_grid = random.random() < _ON_GRID_SHARE
        matrix: Floats = np.eye(axes)
        if augment.rotate:
            matrix = _random_rotation(case.image.raster.affine.spacing, random, on_grid=on_grid)
        if augment.mirror:
            matrix = matrix * random.choice([-1, 1], axes)
        matrix = matrix.round() if on_grid else matrix * np.exp(random.uniform(-1, 1) * augment.scale)

        centre = random.uniform(case.low, case.high) - 0.5
        if len(label_points) and random.random() < augment.on_labels:
            label_point = label_points[random.integers(len(label_points))]
            centre = label_point + random.uniform(-_MAX_SHIFT, _MAX_SHIFT, axes) * size
        # A patch may overhang a little, or the image's border would hardly ever be seen.
        inset = np.minimum(_MAX_SHIFT * size, case.size / 2)
        origin = centre.clip(case.low - 0.5 + inset, case.high - 0.5 - inset) - matrix @ (size - 1) / 2
        return PatchTransform(matrix, origin.round() if on_grid else origin)

    def _sample_patch(self, case: Case, transform: PatchTransform) -> Tensor:
        """Interpolate the case's layers on the patch's grid: (layers, *size)."""
        matrix, origin = transform
        corners = np.array(list(itertools.product(*((0, side - 1) for side in self._size)))) @ matrix.T + origin
        low = np.floor(corners.min(0)).astype(int).clip(case.low, case.high - 1)
        high = (np.floor(corners.max(0)).astype(int) + 2).clip(low + 1, case.high)
        # grid_sample counts from -1 to 1 over the box that is read.
        grid_matrix = torch.from_numpy((matrix.T * 2 / (high - low)).astype(np.float32))
        grid_origin = torch.from_numpy(((origin - low + 0.5) * 2 / (high - low) - 1).astype(np.float32))
        grid = torch.addmm(grid_origin, self._pixels, grid_matrix).view(1, *self._size.tolist(), -1)
        return functional.grid_sample(self._read_layers(case, low, high)[None], grid, align_corners=False)[0]

    def _read_layers(self, case: Case, low: Ints, high: Ints) -> Tensor:
        """A subclass may put further layers between the channels and the last layer, to be warped with them."""
        return case.read_layers(low, high)

    def _augment_intensity(self, patch: Tensor, channels: int, random: np.random.Generator) -> None:
        """Change the contrast and brightness of the patch's channels, and add noise, in place."""
        augment, image, valid_mask = self._augment, patch[:channels], patch[-1]
        per_channel = (channels, *[1] * len(self._size))
        # The channels mostly change together, as with light and exposure.
        together = random.uniform(-1, 1, (2, 1))
        alone = random.uniform(-_CHANNEL_JITTER, _CHANNEL_JITTER, (2, channels))
        log_gain, brightness = augment.contrast * (together + alone)
        image.mul_(torch.from_numpy(np.exp(log_gain).astype(np.float32)).view(per_channel))
        image.addcmul_(torch.from_numpy(brightness.astype(np.float32)).view(per_channel), valid_mask)
        if augment.noise:
            noise = random.random(image.shape, np.float32) - 0.5  # its variance is 1 / 12
            image.add_(torch.from_numpy(noise), alpha=random.random() * augment.noise * 12**0.5)


def _random_rotation(spacing: Floats, random: np.random.Generator, *, on_grid: bool) -> Floats:
    """Draw a rotation matrix for pixels with this `spacing`. With `on_grid` it turns by right angles only."""
    if len(spacing) == 3 and spacing.max() < _MAX_ANISOTROPY * spacing.min():
        if on_grid:
            matrix = np.eye(3)[random.permutation(3)] * random.choice([-1, 1], 3)
        else:
            matrix = Rotation.random(rng=random).as_matrix()
        matrix[:, 0] *= np.sign(np.linalg.det(matrix))
        return matrix
    plane = np.argsort(spacing, kind="stable")[:2]  # thick slices must stay slices
    angle = random.integers(4) * np.pi / 2 if on_grid else random.uniform(0, 2 * np.pi)
    matrix = np.eye(len(spacing))
    matrix[np.ix_(plane, plane)] = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
    return matrix
