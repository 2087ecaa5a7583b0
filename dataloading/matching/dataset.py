"""A radar search window and an optical template from somewhere inside it."""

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

_TRIES = 200
KNOWN_SHARE = 0.9  # of a patch, for it to be worth matching


class Area(NamedTuple):
    """The part of a pair that search windows lie in."""

    pair: Pair
    low: Ints
    high: Ints


class Place(NamedTuple):
    pair: Pair
    centre: Floats  # of the search window
    shift: Floats  # from there to the template's centre


class TemplateBatch(NamedTuple):
    search: Tensor  # (B, C, search, search)
    template: Tensor  # (B, C, template, template)
    offsets: Tensor  # (B, 2): the (x, y) in the search window of the template's first pixel
    places: list[Place]


def mostly_known(*patches: Tensor) -> bool:
    """And not blank, as the margin of a scene is that declares no nodata."""
    known = [each[0][each[0].isfinite()] for each in patches]
    return all(
        len(values) >= KNOWN_SHARE * each[0].numel() and values.std() > 0
        for values, each in zip(known, patches, strict=True)
    )


def split_area(area: Area, data: PairData) -> tuple[Area, Area]:
    """A lone pair is validated on a strip at the end of its longer side."""
    axis = int((sides := area.high - area.low).argmax())
    strip = max(data.search, round(data.val_share * sides[axis]))
    if sides[axis] - strip < data.search:
        raise InputError(
            f"{area.pair.files.sar} is the only pair, and too small for a search window on each side of a split. "
            "Add pairs, give data.val_path, or lower data.search."
        )
    along = np.eye(2, dtype=np.int64)[axis]
    return area._replace(high=area.high - strip * along), area._replace(low=area.low + (sides[axis] - strip) * along)


class TemplateDataset:
    """Each sample is at a random place, which its seed picks."""

    def __init__(self, areas: Sequence[Area], data: PairData, samples: int, augment: PairAugment | None = None) -> None:
        self._areas, self._data, self._samples, self._augment = areas, data, samples, augment
        self._points = [self._points_in(area) for area in areas]
        sizes = [
            (area.high - area.low).prod() if each is None else len(each)
            for area, each in zip(areas, self._points, strict=True)
        ]
        if not sum(sizes):
            raise InputError(f"No point of {areas[0].pair.files.points} lies on both images. Check its CRS.")
        self._reach = np.cumsum(sizes) / sum(sizes)

    def __len__(self) -> int:
        return self._samples

    def checksums(self) -> dict[str, int]:
        listed = [(area.pair.files.sar.name, area.low.tolist(), area.high.tolist()) for area in self._areas]
        images = (path for area in self._areas for path in (area.pair.files.sar, area.pair.files.optical))
        return {"pairs": zlib.crc32(repr(listed).encode()), "images": media_checksum(images)}

    def identities(self) -> list[tuple[str, object]]:
        return [(str(pair.files.sar), (content_key(pair.files.sar), *low, *high)) for pair, low, high in self._areas]

    def __getitem__(self, _: int) -> TemplateBatch:
        search, template, augment = self._data.search, self._data.template, self._augment
        room = search - template
        spare = 0 if self._data.max_shift is None else max(0, room // 2 - self._data.max_shift)
        for _ in range(_TRIES):
            number = int(np.searchsorted(self._reach, np.random.random(), "right"))
            (pair, low, high), points, axes = self._areas[number], self._points[number], self._axes()
            reach = np.ceil(np.abs(axes).sum(1) * search - 1e-6).astype(np.int64)
            if (high - low < reach).any():
                axes, reach = np.eye(2), np.full(2, search)
            corner = np.random.randint(low, high - reach + 1)
            if points is not None:
                corner = np.clip(points[np.random.randint(len(points))] - reach // 2, low, high - reach)
            centre, offset = corner + (reach - 1) / 2, np.random.randint(spare, room - spare + 1, 2)
            shift = offset - room / 2
            sar, optical = (
                pair.patch(pair.sar, centre, search, axes),
                pair.patch(pair.optical, centre + axes @ shift, template, axes),
            )
            if mostly_known(sar, optical):
                break
        else:
            names = format_list([area.pair.files.name for area in self._areas])
            raise InputError(
                f"{names}: hardly a window of {search} pixels is free of nodata. Lower data.search; or if the radar "
                "values are decibels, set data.sar_decibels to true."
            )
        sar, optical = pair.levelled(pair.sar, sar), pair.levelled(pair.optical, optical)
        if augment:
            sar, optical, offset = self._disturbed(sar, optical, offset, augment)
        return TemplateBatch(
            sar[None], optical[None], torch.tensor(offset.copy())[None].float(), [Place(pair, centre, shift)]
        )

    def _points_in(self, area: Area) -> Ints | None:
        if (points := area.pair.points) is None:
            return None
        return points[((area.low <= points) & (points < area.high)).all(1)].round().astype(np.int64)

    def _axes(self) -> Floats:
        augment = self._augment
        if not augment or not (augment.rotate or augment.scale) or np.random.random() < 0.25:  # resampling blurs
            return np.eye(2)
        angle, zoom = (
            np.random.uniform(-np.pi, np.pi) * augment.rotate,
            np.exp(np.random.uniform(-1, 1) * augment.scale),
        )
        return zoom * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])

    def _disturbed(
        self, sar: Tensor, optical: Tensor, offset: Ints, augment: PairAugment
    ) -> tuple[Tensor, Tensor, Ints]:
        flips = (np.random.random(2) < 0.5) & augment.flip
        offset = np.where(flips, self._data.search - self._data.template - offset, offset)
        patches = [each.flip([2 - axis for axis in flips.nonzero()[0].tolist()]) for each in (sar, optical)]
        if augment.turn and np.random.random() < 0.5:
            patches, offset = [each.mT for each in patches], offset[::-1]
        # A field that is dark in one season is bright in the next, so no band's level may be relied on.
        for number, each in enumerate(patches):
            mixing = torch.eye(len(each)) + augment.mix_bands * torch.randn(len(each), len(each)) / len(each) ** 0.5
            patches[number] = torch.tensordot(mixing, each, 1) + augment.noise * np.random.random() * torch.randn(
                each.shape
            )
        return patches[0], patches[1], offset


def collate(samples: list[TemplateBatch]) -> TemplateBatch:
    search, template, offsets, places = zip(*samples, strict=True)
    return TemplateBatch(torch.cat(search), torch.cat(template), torch.cat(offsets), [each for (each,) in places])
