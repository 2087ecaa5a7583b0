"""Photographs and their maps as batches: checked once, then cropped and augmented together."""

import zlib
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageEnhance
from torch import Tensor
from torch.nn import functional
from tqdm import tqdm

from unraster.configs.multitask import IGNORE, MapAugment, MapData
from unraster.dataloading.checksums import content_key, media_checksum
from unraster.dataloading.io.photos import normalised, read_upright
from unraster.dataloading.multitask.files import Labelled, read_map
from unraster.errors import InputError
from unraster.runtime.distributed.collectives import rank

_VECTORS = ("normals", "depth")  # which are 0 where unknown
_CROP_TRIES = 10


class MapBatch(NamedTuple):
    images: Tensor  # (B, 3, H, W), zoomed
    labels: dict[str, Tensor]  # (B, H, W), or (B, 3, H, W) for normals; in validation at the photograph's own size
    sources: list[tuple[Path, tuple[int, int]]]  # with the height and width that are no padding


def zoomed(image: Image.Image, zoom: float) -> Tensor:
    size = max(1, round(image.width * zoom)), max(1, round(image.height * zoom))
    return normalised(image.resize(size, Image.Resampling.BILINEAR))


class MapDataset:
    """Every file is read at the start. The caller refuses the `faults`, together with those of its other data."""

    def __init__(
        self, found: Sequence[Labelled], maps: Sequence[str], data: MapData, augment: MapAugment | None = None
    ) -> None:
        self.found, self._maps, self._data, self._augment = found, maps, data, augment
        self._held: dict[int, tuple[Image.Image, dict[str, NDArray[Any]]]] = {}
        self.highest: dict[str, tuple[int, Path]] = {}  # class of each map, and a file that has it
        self.class_pixels = np.zeros(IGNORE + 1, np.int64)  # of `semseg`
        self._checksum, self.faults, room = 0, list[str](), data.cache_mb << 20
        with (
            ThreadPoolExecutor(8) as pool,
            tqdm(desc="Checking", total=len(found), delay=2, disable=rank() > 0 or None) as bar,
        ):
            for start in range(0, len(found), 64):
                for index, sample in enumerate(pool.map(self._read_or_fault, found[start : start + 64]), start):
                    bar.update()
                    if isinstance(sample, str):
                        self.faults += sample.splitlines()
                        continue
                    self._measure(found[index], sample[1])
                    room -= 4 * sample[0].width * sample[0].height + sum(each.nbytes for each in sample[1].values())
                    self._held |= {index: sample} if room >= 0 else {}

    def __len__(self) -> int:
        return len(self.found)

    def describe_sample(self, index: int) -> str:
        return str(self.found[index].image)

    def checksums(self) -> dict[str, int]:
        return {"labels": self._checksum, "images": media_checksum(each.image for each in self.found)}

    def identities(self) -> list[tuple[str, object]]:
        return [(str(each.image), content_key(each.image)) for each in self.found]

    def __getitem__(self, index: int) -> MapBatch:
        image, labels = self._held.get(index) or self._read(self.found[index])
        if self._augment:
            pixels, labels = self._augmented(image, labels, self._augment)
        else:
            pixels = zoomed(image, self._data.zoom)
        size = next(iter(labels.values())).shape[:2]
        tensors = {name: _as_tensor(name, labels.get(name), size)[None] for name in self._maps}
        return MapBatch(pixels[None], tensors, [(self.found[index].image, size)])

    def _measure(self, labelled: Labelled, labels: Mapping[str, NDArray[Any]]) -> None:
        for name, values in labels.items():
            self._checksum = zlib.crc32(values[::4].tobytes(), self._checksum)
            if name == "semseg":
                self.class_pixels += np.bincount(values[::4].ravel(), minlength=IGNORE + 1)
            if name in ("semseg", "human_parts"):
                top = int((values + np.uint8(1)).max()) - 1  # IGNORE wraps round to 0
                self.highest[name] = max(self.highest.get(name, (-1, Path())), (top, labelled.files[name]))

    def _read_or_fault(self, labelled: Labelled) -> tuple[Image.Image, dict[str, NDArray[Any]]] | str:
        try:
            return self._read(labelled)
        except InputError as error:
            return str(error)

    def _read(self, labelled: Labelled) -> tuple[Image.Image, dict[str, NDArray[Any]]]:
        image, labels, faults = read_upright(labelled.image), {}, []
        for name in (name for name in self._maps if name in labelled.files):
            try:
                labels[name] = values = read_map(labelled, name, self._data)
            except InputError as error:
                faults.append(str(error))
                continue
            if values.shape[1::-1] != image.size:
                sizes = "{} x {}, and its image {} x {}".format(*values.shape[1::-1], *image.size)
                faults.append(f"{labelled.files[name]} is {sizes}. Give both the same size.")
        if faults or not labels:
            lone = f"{labelled.image} has no label of {' or '.join(self._maps)}. Add one, or remove the image."
            raise InputError("\n".join(dict.fromkeys(faults)) or lone)
        return image, labels

    def _augmented(
        self, image: Image.Image, labels: Mapping[str, NDArray[Any]], augment: MapAugment
    ) -> tuple[Tensor, dict[str, NDArray[Any]]]:
        """Only the crop is ever resized. What the photograph leaves of it is padding."""
        scale, whole = np.exp(np.random.uniform(*np.log(augment.scale))), np.array([image.height, image.width])
        step = 1 / (scale * self._data.zoom)
        size = np.clip(whole // step, 1, self._data.crop).astype(int)
        for _ in range(_CROP_TRIES):
            corner = np.random.random(2) * np.maximum(whole - size * step, 0)
            rows, columns = (
                np.minimum(low + (np.arange(count) + 0.5) * step, end - 1).astype(int)
                for low, count, end in zip(corner, size, whole, strict=True)
            )
            counts = (
                np.bincount(labels["semseg"][rows[::4, None], columns[::4]].ravel())[:IGNORE]
                if "semseg" in labels
                else None
            )
            if counts is None or counts.max() <= augment.max_class_share * counts.sum() > 0:
                break
        box = (*corner[::-1], *np.minimum(corner + size * step, whole)[::-1])
        image = image.resize((size[1], size[0]), Image.Resampling.BILINEAR, box)
        if mirrored := augment.mirror and np.random.random() < 0.5:
            image, columns = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT), columns[::-1]
        for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color) if augment.colour else ():
            image = enhancer(image).enhance(1 + augment.colour * np.random.uniform(-1, 1))
        cropped = {name: values[rows].take(columns, 1) for name, values in labels.items()}
        if mirrored and "normals" in cropped:
            cropped["normals"][..., 0] *= -1
        if "depth" in cropped:  # what looks larger is nearer
            cropped["depth"] /= scale
        (height, width), (lower, wider) = self._data.crop, np.array(self._data.crop) - size
        padded = {
            name: np.pad(values, ((0, lower), (0, wider), (0, 0))[: values.ndim], constant_values=_unknown(name))
            for name, values in cropped.items()
        }
        return _padded(normalised(image), height, width, 0), padded


def _unknown(name: str) -> int:
    return 0 if name in _VECTORS else IGNORE


def _as_tensor(name: str, values: NDArray[Any] | None, size: tuple[int, int]) -> Tensor:
    if values is None:
        return torch.full(
            (3, *size) if name == "normals" else size,
            _unknown(name),
            dtype=torch.float32 if name in _VECTORS else torch.uint8,
        )
    tensor = torch.from_numpy(values)
    return tensor.permute(2, 0, 1).float() if name == "normals" else tensor


def _padded(values: Tensor, height: int, width: int, fill: int) -> Tensor:
    return functional.pad(values, (0, width - values.shape[-1], 0, height - values.shape[-2]), value=fill)


def collate(samples: list[MapBatch]) -> MapBatch:
    def joined(parts: list[Tensor], fill: int) -> Tensor:
        height, width = (max(each.shape[axis] for each in parts) for axis in (-2, -1))
        return torch.cat([_padded(each, height, width, fill) for each in parts])

    labels = {name: joined([each.labels[name] for each in samples], _unknown(name)) for name in samples[0].labels}
    return MapBatch(joined([each.images for each in samples], 0), labels, [each.sources[0] for each in samples])
