"""How a model sees images: what it remembers of its training data, and uses to prepare any other."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unraster.configs.centerlines import NetworkData
from unraster.dataloading.centerlines.resampled_image import Canvas, Levels
from unraster.dataloading.io.rasters import Raster
from unraster.errors import InputError
from unraster.graphs.coordinates.affine import METRES

_WIDEST_ZOOM = 16  # beyond this, up or down, a unit is likelier to be wrong than the image to be meant


@dataclass(frozen=True)
class Sight:
    axes: int
    channels: int
    unit: str  # one of METRES, or "pixel"
    pixel_size: float  # the model's
    stored_pixel_size: float  # that of a typical training image
    mean: list[float]
    deviation: list[float]
    fixed_levels: str  # which images are normalised by those and not by their own: "all", "8-bit" or "none"

    @classmethod
    def of_training(cls, images: Sequence[tuple[Raster, Levels]], data: NetworkData) -> Sight:
        first = images[0][0]
        known, unknown = (
            [each for each, _ in images if (each.affine.unit in METRES) == wanted] for wanted in (True, False)
        )
        if known and unknown and data.image_pixel_size is None:
            raise InputError(
                f"{known[0].path} records the size of its pixels, and {unknown[0].path} does not. Give that as "
                f"data.image_pixel_size, in {known[0].affine.unit}."
            )
        unit = known[0].affine.unit if known else "pixel" if data.image_pixel_size is None else data.image_unit
        stored = float(
            f"{np.median([np.median(_spacing(each, unit, data.image_pixel_size or 1.0)) for each, _ in images]):.4g}"
        )
        channels = max(each.channels for each, _ in images)
        levels = [each for raster, each in images if raster.channels == channels and np.isfinite(each.deviation).any()]
        if not levels:
            raise InputError(
                f"{first.path} and the other training images are blank. Check data.data_path and data.bands."
            )
        means, deviations = np.array([each.mean for each in levels]), np.array([each.deviation for each in levels])
        deviation = np.sqrt(np.where(np.isfinite(deviations), deviations**2, 0).mean(0) + means.var(0))
        eight_bit = "8-bit" if all(each.eight_bit for each in levels) else "none"
        return cls(
            axes=first.axes,
            channels=channels,
            unit=unit,
            pixel_size=data.pixel_size or stored,
            stored_pixel_size=stored,
            mean=means.mean(0).tolist(),
            deviation=np.where(deviation > 0, deviation, 1).tolist(),
            fixed_levels={"auto": eight_bit, "image": "none", "dataset": "all"}[data.normalise],
        )

    def check(self, raster: Raster, pixel_size: float | None) -> None:
        """All that its header, and the `pixel_size` that the user gives it, can tell against an image."""
        if raster.axes != self.axes:
            kinds = {2: "flat image", 3: "volume"}
            raise InputError(f"{raster.path} is a {kinds[raster.axes]}, but this model reads {kinds[self.axes]}s.")
        if raster.channels != self.channels and {raster.channels, self.channels} != {1, 3}:
            cure = (
                f"Choose {self.channels} with data.bands"
                if raster.channels > self.channels
                else "nnU-Net's channels go in imagesTs/"
            )
            raise InputError(
                f"{raster.path} has {raster.channels} band(s), but the model reads {self.channels}. {cure}."
            )
        spacing = _spacing(raster, self.unit, pixel_size or self.stored_pixel_size)
        if not 1 / _WIDEST_ZOOM / 4 < np.median(spacing) / self.pixel_size < _WIDEST_ZOOM:
            recorded = {self.unit, raster.affine.unit} <= METRES.keys()
            culprit = (
                "the unit and the pixel size in its header" if recorded else "--pixel-size or data.image_pixel_size"
            )
            raise InputError(
                f"{raster.path} has pixels of {np.median(spacing):.3g} {self.unit}, and the model of "
                f"{self.pixel_size:g}. Check {culprit}, and data.pixel_size."
            )

    def canvas(self, raster: Raster, own: Levels, pixel_size: float | None, notes: list[str]) -> Canvas:
        """`pixel_size` is for a raster that records none. What had to be assumed is added to `notes`, once."""
        self.check(raster, pixel_size)
        assumed = []
        if self.unit in METRES and raster.affine.unit not in METRES and pixel_size is None:
            assumed.append(
                f"Pixels of no recorded size are taken to be like those of the training images, "
                f"{self.stored_pixel_size:g} {self.unit}. If they are not, give --pixel-size to predict, "
                "or else data.image_pixel_size."
            )
        elif self.unit not in METRES and raster.affine.unit in METRES and pixel_size is None:
            assumed.append(
                "The training images recorded no pixel size, so images are not resampled to match them. To predict, "
                "--pixel-size may say how many of their pixels one here spans."
            )
        if raster.channels != self.channels:
            assumed.append(
                "Grey images are read as colour." if raster.channels == 1 else "Colour images are read as grey."
            )
        notes.extend(note for note in assumed if note not in notes)
        fixed = self.fixed_levels == "all" or (self.fixed_levels == "8-bit" and own.eight_bit)
        levels = own
        if fixed and raster.channels == self.channels:
            levels = own._replace(mean=self.mean, deviation=self.deviation)
        zoom = _spacing(raster, self.unit, pixel_size or self.stored_pixel_size) / self.pixel_size
        return Canvas(raster, zoom, own, levels, self.channels)


def _spacing(raster: Raster, unit: str, assumed: float) -> np.ndarray:
    """In `unit`. Where the two cannot be compared, a typical side of a pixel is `assumed` long."""
    affine = raster.affine
    if unit in METRES and affine.unit in METRES:
        return affine.spacing * METRES[affine.unit] / METRES[unit]
    return affine.spacing / np.median(affine.spacing) * assumed
