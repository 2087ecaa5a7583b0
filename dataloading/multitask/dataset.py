"""Photographs and their dense labels as samples and batches."""

import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn import functional
from tqdm import tqdm

from unraster.configs.multitask import CLASS_MAPS, IGNORE_LABEL, MultitaskAugment, MultitaskData
from unraster.dataloading.checksums import content_key, media_checksum
from unraster.dataloading.io.photos import normalise_photo, read_photo
from unraster.dataloading.multitask.augment import augment_photo
from unraster.dataloading.multitask.labels import DenseMaps, ignore_value, read_label
from unraster.dataloading.multitask.layouts import LabelledPhoto
from unraster.errors import InputError
from unraster.runtime.distributed.collectives import rank

_READ_THREADS = 8
_READ_AHEAD = 64  # photographs; it bounds the memory that checking takes
_ROW_STEP = 4  # checksums and class frequencies are taken from every fourth row
_BYTES_PER_PIXEL = 4  # of an RGB image in Pillow


class DenseBatch(NamedTuple):
    """Photographs and their labels, padded at the bottom and right. Only in training are the labels zoomed too."""

    images: Tensor  # (B, 3, H, W) float32, zoomed and normalised
    labels: dict[str, Tensor]  # by map: (B, 3, h, w) float32 normals, (B, h, w) float32 depth, or (B, h, w) uint8
    sources: list[tuple[Path, tuple[int, int]]]  # each image's file, and its labels' (h, w) before they were batched


def zoom_and_normalise(image: Image.Image, zoom: float) -> Tensor:
    """Resize a photograph by the factor `zoom`, and return it as a model's (3, H, W) input."""
    size = max(1, round(image.width * zoom)), max(1, round(image.height * zoom))
    return normalise_photo(image.resize(size, Image.Resampling.BILINEAR))


class DenseDataset:
    """Photographs with the labels of `maps`, each as a batch of one: random crops with `augment`, or else whole.

    Every file is read and checked at the start. The caller must raise the `faults`, which it can join with others.
    """

    def __init__(
        self,
        photos: Sequence[LabelledPhoto],
        maps: Sequence[str],
        data: MultitaskData,
        augment: MultitaskAugment | None = None,
    ) -> None:
        self._photos, self._maps, self._data, self._augment = photos, maps, data, augment
        self.faults: list[str] = []
        self.highest_class: dict[str, tuple[int, Path]] = {}  # by map, with a file that has it
        self.class_pixels = np.zeros(IGNORE_LABEL + 1, np.int64)  # how often each label of `semseg` occurs
        self._checksum = 0
        self._cache: dict[int, tuple[Image.Image, DenseMaps]] = {}
        self._check_and_cache_files()

    def __len__(self) -> int:
        return len(self._photos)

    def describe_sample(self, index: int) -> str:
        """Return the path of a sample's photograph, for messages."""
        return str(self._photos[index].image)

    def checksums(self) -> dict[str, int]:
        """Return checksums of the labels and of the images, by which a resumed run notices changed data."""
        return {"labels": self._checksum, "images": media_checksum(photo.image for photo in self._photos)}

    def identities(self) -> list[tuple[str, object]]:
        """Return each photograph's name and a key that is equal for copies, for the leakage check."""
        return [(str(photo.image), content_key(photo.image)) for photo in self._photos]

    def __getitem__(self, index: int) -> DenseBatch:
        photo = self._photos[index]
        image, labels = self._cache.get(index) or self._read(photo)
        if self._augment:
            image, labels = augment_photo(image, labels, self._data, self._augment)
            shape = self._data.crop
            pixels = _pad_to(normalise_photo(image), shape, 0)
        else:
            shape = image.height, image.width
            pixels = zoom_and_normalise(image, self._data.zoom)
        tensors = {name: _label_tensor(name, labels.get(name), shape)[None] for name in self._maps}
        return DenseBatch(pixels[None], tensors, [(photo.image, shape)])

    def _check_and_cache_files(self) -> None:
        free_bytes = self._data.cache_mb << 20
        progress = tqdm(desc="Checking", total=len(self), delay=2, disable=True if rank() > 0 else None)
        with ThreadPoolExecutor(_READ_THREADS) as pool, progress:
            for start in range(0, len(self), _READ_AHEAD):
                reads = [pool.submit(self._read, photo) for photo in self._photos[start : start + _READ_AHEAD]]
                for index, read in enumerate(reads, start):
                    progress.update()
                    try:
                        image, labels = read.result()
                    except InputError as error:
                        self.faults += str(error).splitlines()
                        continue
                    self._update_statistics(self._photos[index], labels)
                    free_bytes -= _BYTES_PER_PIXEL * image.width * image.height
                    free_bytes -= sum(values.nbytes for values in labels.values())
                    if free_bytes >= 0:
                        self._cache[index] = image, labels

    def _update_statistics(self, photo: LabelledPhoto, labels: DenseMaps) -> None:
        for name, values in labels.items():
            self._checksum = zlib.crc32(values[::_ROW_STEP].tobytes(), self._checksum)
            if name == "semseg":
                self.class_pixels += np.bincount(values[::_ROW_STEP].ravel(), minlength=IGNORE_LABEL + 1)
            if name in CLASS_MAPS:
                highest = int((values + np.uint8(1)).max()) - 1  # IGNORE_LABEL wraps round to 0
                candidate = highest, photo.label_files[name]
                self.highest_class[name] = max(self.highest_class.get(name, candidate), candidate)

    def _read(self, photo: LabelledPhoto) -> tuple[Image.Image, DenseMaps]:
        """Read a photograph and those labels that it has, or raise an InputError with a line for each fault."""
        image = read_photo(photo.image)
        names = [name for name in self._maps if name in photo.label_files]
        if not names:
            raise InputError(f"{photo.image} has no label of {' or '.join(self._maps)}. Add one, or remove the image.")
        labels, faults = {}, []
        for name in names:
            try:
                labels[name] = read_label(photo, name, self._data)
            except InputError as error:
                faults.append(str(error))
                continue
            height, width = labels[name].shape[:2]
            if (width, height) != image.size:
                faults.append(
                    f"{photo.label_files[name]} is {width} x {height}, and its image {image.width} x {image.height}. "
                    "Give both the same size."
                )
        if faults:
            raise InputError("\n".join(dict.fromkeys(faults)))  # classes and edges may come from the same file
        return image, labels


def collate(samples: list[DenseBatch]) -> DenseBatch:
    """Pad batches of one sample to the largest height and width among them, and concatenate them."""
    labels = {
        name: _pad_and_concatenate([sample.labels[name] for sample in samples], ignore_value(name))
        for name in samples[0].labels
    }
    images = _pad_and_concatenate([sample.images for sample in samples], 0)
    return DenseBatch(images, labels, [sample.sources[0] for sample in samples])


def _label_tensor(name: str, values: NDArray[Any] | None, shape: tuple[int, int]) -> Tensor:
    """Return a label padded to `shape`, with normals' channels first. All pixels of a missing label are ignored."""
    if values is None:
        dtype = torch.float32 if name in ("normals", "depth") else torch.uint8
        return torch.full((3, *shape) if name == "normals" else shape, ignore_value(name), dtype=dtype)
    tensor = torch.from_numpy(values)
    if name == "normals":
        tensor = tensor.permute(2, 0, 1).float()
    return _pad_to(tensor, shape, ignore_value(name))


def _pad_to(values: Tensor, shape: tuple[int, int], fill: int) -> Tensor:
    height, width = shape
    return functional.pad(values, (0, width - values.shape[-1], 0, height - values.shape[-2]), value=fill)


def _pad_and_concatenate(tensors: list[Tensor], fill: int) -> Tensor:
    shape = max(tensor.shape[-2] for tensor in tensors), max(tensor.shape[-1] for tensor in tensors)
    return torch.cat([_pad_to(tensor, shape, fill) for tensor in tensors])
