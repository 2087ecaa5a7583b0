"""Training patches, cut on the fly from whole images, and the windows that are scored."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from unraster.array_types import Floats, Ints
from unraster.configs.centerlines import PatchAugment
from unraster.dataloading.centerlines.case import Site, checksums
from unraster.dataloading.centerlines.targets import NEAR, PatchBatch, grid, with_targets
from unraster.dataloading.checksums import content_key
from unraster.dataloading.sampling import BatchDataset, Draw
from unraster.graphs.graph import Graph
from unraster.graphs.kdtree import KDTree
from unraster.graphs.polylines import norms
from unraster.graphs.topology import subdivided

SCORED_SIDE = {2: 1024, 3: 128}  # pixels. A larger image is scored in windows
_CRISP = 0.3  # the share of patches that are not interpolated, as nothing that is predicted on is
_LINKED_ONE_IN = 6  # links are soon learned, and on every patch they would double the time of a step


class View(NamedTuple):
    """The canvas pixel that the patch's pixel p shows is `turn @ p + origin`."""

    turn: Floats
    origin: Floats


class _Lines:
    """A site's labels in pieces no longer than a cell, to be found by place."""

    def __init__(self, graph: Graph, stride: int) -> None:
        self.graph = subdivided(graph, stride)
        self.middles = self.graph.positions[self.graph.edges].mean(1)
        self._tree = KDTree(self.middles)

    def seen(self, view: View, size: Ints, margin: float) -> Graph:
        """In the patch's pixels."""
        scale, back = abs(np.linalg.det(view.turn)) ** (1 / len(size)), np.linalg.inv(view.turn).T
        centre, reach = view.turn @ (size - 1) / 2 + view.origin, scale * norms(size / 2 + margin)
        near = np.array(self._tree.query_ball_point(centre, reach, return_sorted=True), np.int64)
        near = near[(np.abs((self.middles[near] - centre) @ back) <= size / 2 + margin).all(1)]
        nodes, edges = np.unique(self.graph.edges[near], return_inverse=True)
        radii = np.zeros(len(nodes)) if self.graph.radii is None else self.graph.radii[nodes] / scale
        return Graph.plain((self.graph.positions[nodes] - view.origin) @ back, edges, radii=radii)


class Patches(BatchDataset):
    """An epoch has `count` patches, which the sites share by their area."""

    def __init__(
        self, sites: Sequence[Site], side: int, count: int, stride: int, reach: float, augment: PatchAugment
    ) -> None:
        self.sites, self._stride, self._reach, self._augment = sites, stride, reach, augment
        self._lines = [_Lines(site.graph, stride) for site in sites]
        self.size = np.full(sites[0].graph.axes, side)
        areas = np.array([site.size.prod() for site in sites])
        shares = np.diff(np.round(count * areas.cumsum() / areas.sum()).astype(int), prepend=0)
        self._ends = shares.clip(min=1).cumsum()
        self._pixels = torch.from_numpy(grid(self.size).astype(np.float32))

    def __len__(self) -> int:
        return int(self._ends[-1])

    def describe_sample(self, index: int) -> str:
        return f"a patch of {self.sites[int(np.searchsorted(self._ends, index, 'right'))].canvas.raster.path}"

    def checksums(self) -> dict[str, int]:
        return checksums(self.sites)

    def identities(self) -> list[tuple[str, object]]:
        """Of whole images: one that is split by region is on both sides by design."""
        return _identities([site for site in self.sites if (site.size == site.canvas.size).all()])

    def read(self, draw: Draw) -> list[PatchBatch]:
        patches, lines, views = zip(*self._patches(draw), strict=True)
        graphs = [own.seen(view, self.size, NEAR * self._stride) for own, view in zip(lines, views, strict=True)]
        linked = np.flatnonzero(draw.indices % _LINKED_ONE_IN == 0)
        return [with_targets(torch.stack(patches), graphs, linked, self._stride, self._reach)]

    def _patches(self, draw: Draw) -> Iterator[tuple[Tensor, _Lines, View]]:
        for number, seed in zip(np.searchsorted(self._ends, draw.indices, "right"), draw.seeds, strict=True):
            random = np.random.default_rng(seed)
            view = self._view(number, random)
            yield self._disturbed(self._cut(self.sites[number], view), random), self._lines[number], view

    def _view(self, number: int, random: np.random.Generator) -> View:
        site, middles, augment, axes = self.sites[number], self._lines[number].middles, self._augment, len(self.size)
        crisp = random.random() < _CRISP
        turn = np.eye(axes)
        if augment.rotate:
            spacing = site.canvas.raster.affine.spacing
            if axes == 3 and spacing.max() < 1.5 * spacing.min():
                turn = (
                    np.eye(3)[random.permutation(3)] * random.choice([-1, 1], 3)
                    if crisp
                    else Rotation.random(rng=random).as_matrix()
                )
                turn[:, 0] *= np.sign(np.linalg.det(turn))
            else:  # thick slices must stay slices
                plane = np.argsort(spacing, kind="stable")[:2]
                angle = random.integers(4) * np.pi / 2 if crisp else random.uniform(0, 2 * np.pi)
                turn[np.ix_(plane, plane)] = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
        if augment.mirror:
            turn = turn * random.choice([-1, 1], axes)
        turn = turn.round() if crisp else turn * np.exp(random.uniform(-1, 1) * augment.scale)

        centre = random.uniform(site.low, site.high) - 0.5
        if len(middles) and random.random() < augment.on_labels:
            centre = middles[random.integers(len(middles))] + random.uniform(-0.4, 0.4, axes) * self.size
        # A patch may overhang a little, or the image's rim would hardly ever be seen.
        inset = np.minimum(0.4 * self.size, site.size / 2)
        origin = centre.clip(site.low - 0.5 + inset, site.high - 0.5 - inset) - turn @ (self.size - 1) / 2
        return View(turn, origin.round() if crisp else origin)

    def _cut(self, site: Site, view: View) -> Tensor:
        """(C + 1, *size): the channels, then 1 where a pixel is to teach."""
        corners = np.array(list(itertools.product(*((0, side - 1) for side in self.size)))) @ view.turn.T + view.origin
        low = np.floor(corners.min(0)).astype(int).clip(site.low, site.high - 1)
        high = (np.floor(corners.max(0)).astype(int) + 2).clip(low + 1, site.high)
        # grid_sample counts from -1 to 1 over the window.
        turn = torch.from_numpy((view.turn.T * 2 / (high - low)).astype(np.float32))
        shift = torch.from_numpy(((view.origin - low + 0.5) * 2 / (high - low) - 1).astype(np.float32))
        places = torch.addmm(shift, self._pixels, turn).view(1, *self.size.tolist(), -1)
        return functional.grid_sample(self._layers(site, low, high)[None], places, align_corners=False)[0]

    def _layers(self, site: Site, low: Ints, high: Ints) -> Tensor:
        return _layers(site, low, high)

    def _disturbed(self, patch: Tensor, random: np.random.Generator) -> Tensor:
        augment, channels = self._augment, self.sites[0].canvas.channels
        image, shape = patch[:channels], (channels, *[1] * len(self.size))
        # Mostly all channels change together, as with light and exposure.
        gain, offset = augment.contrast * (random.uniform(-1, 1, (2, 1)) + random.uniform(-0.3, 0.3, (2, channels)))
        image.mul_(torch.from_numpy(np.exp(gain).astype(np.float32)).view(shape))
        image.addcmul_(torch.from_numpy(offset.astype(np.float32)).view(shape), patch[-1])
        if augment.noise:
            noise = random.random(image.shape, np.float32) - 0.5
            image.add_(torch.from_numpy(noise), alpha=random.random() * augment.noise * 12**0.5)
        return patch


class Windows(BatchDataset):
    """Each site once, unchanged, in windows of at most SCORED_SIDE. Of more than `most`, an even selection."""

    def __init__(self, sites: Sequence[Site], stride: int, most: int | None = None) -> None:
        self.sites, self._stride = sites, stride
        boxes: list[tuple[Site, Ints]] = []
        for site in sites:
            parts = -(-site.size // SCORED_SIDE[site.graph.axes])
            cuts = [
                np.linspace(low, high, count + 1).astype(int)
                for low, high, count in zip(site.low, site.high, parts, strict=True)
            ]
            boxes += [(site, np.array(box).T) for box in itertools.product(*map(itertools.pairwise, cuts))]
        if most is not None and len(boxes) > most:
            boxes = [boxes[number] for number in np.linspace(0, len(boxes) - 1, most).astype(int)]
        self.windows = [site.within(*corners) for site, corners in boxes]

    def __len__(self) -> int:
        return len(self.windows)

    def checksums(self) -> dict[str, int]:
        return checksums(self.windows)

    def identities(self) -> list[tuple[str, object]]:
        return _identities(self.windows)

    def read(self, draw: Draw) -> list[PatchBatch]:
        batches = []
        for site in (self.windows[index] for index in draw.indices):
            graph = subdivided(site.graph.moved(-site.low), self._stride)
            layers = _layers(site, site.low, site.high)[None]
            # Links are found, but have no targets: on a whole window those would take gigabytes.
            batch = with_targets(layers, [graph], np.arange(0), self._stride, reach=0)
            light = replace(site, canvas=site.canvas.unheld(), ignored=None)
            batches.append(batch._replace(linked=torch.arange(1), site=light))
        return batches


def _layers(site: Site, low: Ints, high: Ints) -> Tensor:
    values, known = site.read(low, high)
    layers = np.empty((len(values) + 1, *values.shape[1:]), np.float32)
    layers[:-1], layers[-1] = values, True if known is None else known
    return torch.from_numpy(layers)


def _identities(sites: Sequence[Site]) -> list[tuple[str, object]]:
    return [(str(path), content_key(path)) for path in dict.fromkeys(site.canvas.raster.path for site in sites)]
