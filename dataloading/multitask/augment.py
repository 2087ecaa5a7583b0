"""Training augmentation that changes a photograph and all its labels together."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageEnhance

from unraster.configs.multitask import IGNORE_LABEL, MultitaskAugment, MultitaskData
from unraster.dataloading.multitask.labels import DenseMaps

_CROP_TRIES = 10
_SUBSAMPLING = 4  # a crop's classes are counted on every fourth row and column


def augment_photo(
    image: Image.Image, labels: DenseMaps, data: MultitaskData, augment: MultitaskAugment
) -> tuple[Image.Image, DenseMaps]:
    """Scale, crop, mirror and colour-jitter at random. The crop is `data.crop`, or less if the photograph is too small.

    The labels are (H, W), or (H, W, 3) for normals. Only the crop is ever resized.
    """
    scale = np.exp(np.random.uniform(*np.log(augment.scale)))
    step = 1 / (scale * data.zoom)  # the photograph's pixels for each pixel of the crop
    photo_shape = np.array([image.height, image.width])
    height, width = crop_shape = np.clip(photo_shape // step, 1, data.crop).astype(int)
    for _ in range(_CROP_TRIES):
        top, left = corner = np.random.random(2) * np.maximum(photo_shape - crop_shape * step, 0)
        rows = np.minimum(top + (np.arange(height) + 0.5) * step, image.height - 1).astype(int)
        columns = np.minimum(left + (np.arange(width) + 0.5) * step, image.width - 1).astype(int)
        if "semseg" not in labels:
            break
        if _is_varied(labels["semseg"][rows[::_SUBSAMPLING, None], columns[::_SUBSAMPLING]], augment.max_class_share):
            break
    bottom, right = np.minimum(corner + crop_shape * step, photo_shape)
    image = image.resize((width, height), Image.Resampling.BILINEAR, (left, top, right, bottom))

    mirrored = augment.mirror and np.random.random() < 0.5
    if mirrored:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        columns = columns[::-1]
    if augment.colour:
        for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
            image = enhancer(image).enhance(1 + augment.colour * np.random.uniform(-1, 1))

    cropped = {name: values[rows].take(columns, 1) for name, values in labels.items()}
    if mirrored and "normals" in cropped:
        cropped["normals"][..., 0] *= -1
    if "depth" in cropped:  # what looks larger is nearer
        cropped["depth"] /= scale
    return image, cropped


def _is_varied(classes: NDArray[np.uint8], max_share: float) -> bool:
    """Whether some pixels are labelled, and no class has more than `max_share` of them."""
    counts = np.bincount(classes.ravel())[:IGNORE_LABEL]
    return bool(0 < counts.max() <= max_share * counts.sum())
