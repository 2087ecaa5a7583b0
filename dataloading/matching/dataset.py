"""Samples for a matcher: a radar search window, and an optical template from somewhere inside it."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unraster.array_types import Floats, Ints
from unraster.configs.matching import PairAugment, PairData
from unraster.dataloading.checksums import content_key, media_checksum
from unraster.dataloading.matching.pairs import Pair
from unraster.errors import InputError, format_list

_MAX_TRIES = 200  # to find a window that is free of nodata
_UNROTATED_SHARE = 0.25  # of the training samples, because resampling blurs the others


class Region(NamedTuple):
    """The part of a pair that search windows lie in, from the radar pixel `low` up to `high`."""

    pair: Pair
    low: Ints  # (x, y)
    high: Ints


class Location(NamedTuple):
    """Where a sample was cut from, as (x, y) in radar pixels."""

    pair: Pair
    centre: Floats  # of the search window
    shift: Floats  # from there to the template's centre


class TemplateBatch(NamedTuple):
    """Normalised search windows and templates, and the true position of each template in its window."""

    search: Tensor  # (B, C, search, search)
    template: Tensor  # (B, C, template, template)
    offsets: Tensor  # (B, 2): the (x, y) in the search window of the template's first pixel
    locations: list[Location]


def split_region(region: Region, data: PairData) -> tuple[list[Region], list[Region]]:
    """Split the only pair into a training region, and a validation strip at the end of its longer side."""
    sides = region.high - region.low
    axis = sides.argmax()
    strip = max(data.search, round(data.val_share * sides[axis]))
    if sides[axis] - strip < data.search:
        raise InputError(
            f"{region.pair.files.sar} is the only pair, and too small for a search window on each side of a split. "
            "Add pairs, give data.val_path, or lower data.search."
        )
    train_high, val_low = region.high.copy(), region.low.copy()
    train_high[axis] = val_low[axis] = region.high[axis] - strip
    return [region._replace(high=train_high)], [region._replace(low=val_low)]


class TemplateDataset:
    """`length` samples, each a batch of one, from random places in the regions. The sample's seed picks the place."""

    def __init__(
        self, regions: Sequence[Region], data: PairData, length: int, augment: PairAugment | None = None
    ) -> None:
        self._regions, self._data, self._length, self._augment = regions, data, length, augment
        self._points = [_points_inside(region) for region in regions]
        weights = [
            int((region.high - region.low).prod()) if points is None else len(points)
            for region, points in zip(regions, self._points, strict=True)
        ]
        if not sum(weights):
            raise InputError(f"No point of {regions[0].pair.files.points} lies on both images. Check its CRS.")
        self._cumulative_probs = np.cumsum(weights) / sum(weights)

    def __len__(self) -> int:
        return self._length

    def checksums(self) -> dict[str, int]:
        """Return checksums of the regions and of their images, by which a resumed run notices changed data."""
        bounds = [(pair.files.sar.name, low.tolist(), high.tolist()) for pair, low, high in self._regions]
        images = (path for pair, _, _ in self._regions for path in (pair.files.sar, pair.files.optical))
        return {"pairs": zlib.crc32(repr(bounds).encode()), "images": media_checksum(images)}

    def identities(self) -> list[tuple[str, object]]:
        """Return each region's name and a key that is equal for copies, for the leakage check."""
        return [(str(pair.files.sar), (content_key(pair.files.sar), *low, *high)) for pair, low, high in self._regions]

    def __getitem__(self, _: int) -> TemplateBatch:
        max_offset, max_shift = self._data.max_offset, self._data.max_shift
        margin = 0 if max_shift is None else max(0, max_offset // 2 - max_shift)
        for _ in range(_MAX_TRIES):
            pair, centre, axes = self._random_window()
            offset = np.random.randint(margin, max_offset - margin + 1, 2)
            shift = offset - max_offset / 2
            if patches := pair.read_matcher_inputs(centre, centre + axes @ shift, axes):
                break
        else:
            names = format_list([region.pair.files.name for region in self._regions])
            raise InputError(
                f"{names}: hardly a window of {self._data.search} pixels is free of nodata. Lower data.search; or if "
                "the radar values are decibels, set data.sar_decibels to true."
            )
        search, template = patches
        if self._augment:
            search, template, offset = _random_flips(search, template, offset, self._augment)
            search = _jitter_values(search, self._augment)
            template = _jitter_values(template, self._augment)
        offsets = torch.tensor([offset.tolist()], dtype=torch.float32)
        return TemplateBatch(search[None], template[None], offsets, [Location(pair, centre, shift)])

    def _random_window(self) -> tuple[Pair, Floats, Floats]:
        """Return a pair, the centre of a search window that fits into its region, and the window's 2 x 2 axes."""
        index = int(np.searchsorted(self._cumulative_probs, np.random.random(), "right"))
        pair, low, high = self._regions[index]
        axes = _random_axes(self._augment)
        extent = np.ceil(np.abs(axes).sum(1) * self._data.search - 1e-6).astype(np.int64)
        if (high - low < extent).any():
            axes, extent = np.eye(2), np.full(2, self._data.search)
        corner = np.random.randint(low, high - extent + 1)
        if (points := self._points[index]) is not None:
            corner = np.clip(points[np.random.randint(len(points))] - extent // 2, low, high - extent)
        return pair, corner + (extent - 1) / 2, axes


def collate(samples: list[TemplateBatch]) -> TemplateBatch:
    """Concatenate batches of one sample into one batch."""
    search, template, offsets, locations = zip(*samples, strict=True)
    return TemplateBatch(torch.cat(search), torch.cat(template), torch.cat(offsets), [only for (only,) in locations])


def _points_inside(region: Region) -> Ints | None:
    if (points := region.pair.points) is None:
        return None
    return points[((region.low <= points) & (points < region.high)).all(1)].round().astype(np.int64)


def _random_axes(augment: PairAugment | None) -> Floats:
    """Return a 2 x 2 matrix that rotates and scales."""
    if not augment or not (augment.rotate or augment.scale) or np.random.random() < _UNROTATED_SHARE:
        return np.eye(2)
    max_angle = np.pi if augment.rotate else 0
    angle = np.random.uniform(-max_angle, max_angle)
    zoom = np.exp(np.random.uniform(-1, 1) * augment.scale)
    return zoom * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def _random_flips(search: Tensor, template: Tensor, offset: Ints, augment: PairAugment) -> tuple[Tensor, Tensor, Ints]:
    """Flip and transpose both patches alike, and move the template's (x, y) offset with them."""
    flip_xy = (np.random.random(2) < 0.5) & augment.flip
    offset = np.where(flip_xy, search.shape[-1] - template.shape[-1] - offset, offset)
    dims = [dim for dim, flip in zip((-1, -2), flip_xy, strict=True) if flip]
    search, template = search.flip(dims), template.flip(dims)
    if augment.turn and np.random.random() < 0.5:
        return search.mT, template.mT, offset[::-1]
    return search, template, offset


def _jitter_values(patch: Tensor, augment: PairAugment) -> Tensor:
    """Mix the bands and add noise. A field that is dark in one season is bright in the next, so levels say little."""
    bands = len(patch)
    mixing = torch.eye(bands) + augment.mix_bands * torch.randn(bands, bands) / bands**0.5
    noise_deviation = augment.noise * np.random.random()
    return torch.tensordot(mixing, patch, 1) + noise_deviation * torch.randn(patch.shape)
