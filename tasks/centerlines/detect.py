"""Recognising images of roads and volumes of vessels."""

from collections.abc import Sequence

from unraster.dataloading.io.folders import Sample
from unraster.dataloading.io.rasters import open_raster
from unraster.tasks.detect import DETECTORS, Detector


@DETECTORS.register("centerlines")
class CenterlineDetector(Detector):
    """Takes labelled volumes for vessels, and any other labelled images for roads."""

    def task_of_images(self, samples: Sequence[Sample]) -> str:
        return "vessels" if open_raster(samples[0].images[0]).axes == 3 else "roads"
