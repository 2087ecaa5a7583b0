"""Recognising photographs with dense labels, and the config keys that suit them."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from unraster.configs.loader import load_config
from unraster.dataloading.io.folders import Sample
from unraster.dataloading.io.photos import photo_size
from unraster.dataloading.io.rasters import SUFFIXES, open_raster, suffix_of
from unraster.dataloading.multitask.files import find_labelled
from unraster.tasks.detect import DETECTORS, Detector, Setting

_LOOKED_AT = 24  # photographs, for their usual size


@DETECTORS.register("multitask")
class MultitaskDetector(Detector):
    def task_of_folder(self, folder: Path, names: set[str]) -> str | None:
        return "multitask" if names & {"gt_sets", "imagesets", "depth", "normals"} else None

    def task_of_images(self, samples: Sequence[Sample]) -> str | None:
        """Label images with more than three small values hold classes, and are no masks."""
        if open_raster(samples[0].images[0]).axes == 3:
            return None
        masks = [open_raster(each.labels, palette=False) for each in samples[:3] if suffix_of(each.labels) in SUFFIXES]
        values = set().union(
            *(np.unique(each.read(0 * each.size, each.size.clip(max=2048)).values).tolist() for each in masks)
        )
        return "multitask" if 3 < len(values - {255}) < 100 and max(values - {255}) < 200 else None

    def suggest_settings(self, path: Path, overrides: Sequence[str], notes: list[str]) -> Iterator[Setting]:
        data: Any = load_config(["multitask"], ["data.data_path", str(path)], overrides).data
        photos = [each.image for each in find_labelled(path, data.labels_in)[0][:_LOOKED_AT]]
        width, height = np.median([photo_size(each) for each in photos], 0).astype(int).tolist()
        notes.append(
            f"Photographs of about {width} x {height} pixels. A class for 'unlabelled' goes in data.ignore_values."
        )
        if (zoom := round(min(1, 800 / max(width, height)), 2)) < 1:
            yield Setting("data.zoom", zoom, "about 800 pixels along the longer side")
        yield Setting("data.crop", [int(np.clip(side * zoom, 32, 224)) for side in (height, width)], "height and width")
