"""Recognising photographs with dense labels, and the config keys that suit them."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from unraster.configs.loader import load_config
from unraster.configs.multitask import IGNORE_LABEL
from unraster.dataloading.io.folders import Sample
from unraster.dataloading.io.photos import photo_size
from unraster.dataloading.io.rasters import SUFFIXES, open_raster, suffix_of
from unraster.dataloading.multitask.layouts import find_photos
from unraster.tasks.detect import DETECTORS, Detector, Setting

_PHOTOS_TO_MEASURE = 24  # for their usual size
_CLASS_COUNTS = range(4, 100)
_CLASS_VALUE_LIMIT = 200
_LABELS_TO_READ = 3
_MAX_READ_SIDE = 2048  # pixels of a label image
_TARGET_SIDE = 800  # pixels along a photograph's longer side, after the zoom
_MIN_CROP, _MAX_CROP = 32, 224  # pixels


@DETECTORS.register("multitask")
class MultitaskDetector(Detector):
    """Recognises the folders of NYUD and PASCAL-Context, of depth or normals, and label images that hold classes."""

    def task_of_folder(self, folder: Path, names: set[str]) -> str | None:
        return "multitask" if names & {"gt_sets", "imagesets", "depth", "normals"} else None

    def task_of_images(self, samples: Sequence[Sample]) -> str | None:
        """Take 2D images whose labels have more than three small values, and so are classes and not masks."""
        if open_raster(samples[0].images[0]).axes == 3:
            return None
        classes: set[float] = set()
        for sample in samples[:_LABELS_TO_READ]:
            if suffix_of(sample.labels) in SUFFIXES:
                raster = open_raster(sample.labels, palette=False)
                values, _ = raster.read(np.zeros_like(raster.size), raster.size.clip(max=_MAX_READ_SIDE))
                classes.update(np.unique(values).tolist())
        classes.discard(IGNORE_LABEL)
        # A mask with soft or compressed borders has many values, or high ones.
        return "multitask" if len(classes) in _CLASS_COUNTS and max(classes) < _CLASS_VALUE_LIMIT else None

    def suggest_settings(self, path: Path, overrides: Sequence[str], notes: list[str]) -> Iterator[Setting]:
        data: Any = load_config(["multitask"], ["data.data_path", str(path)], overrides).data
        photos, _ = find_photos(path, data.labels_in)
        sizes = [photo_size(photo.image) for photo in photos[:_PHOTOS_TO_MEASURE]]
        width, height = np.median(sizes, 0).astype(int).tolist()
        notes.append(
            f"Photographs of about {width} x {height} pixels. A class for 'unlabelled' goes in data.ignore_values."
        )
        if (zoom := round(min(1, _TARGET_SIDE / max(width, height)), 2)) < 1:
            yield Setting("data.zoom", zoom, f"about {_TARGET_SIDE} pixels along the longer side")
        crop = [int(np.clip(side * zoom, _MIN_CROP, _MAX_CROP)) for side in (height, width)]
        yield Setting("data.crop", crop, "height and width")
