"""What a model remembers of its training images, and uses to prepare any other image."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unraster.array_types import Floats
from unraster.configs.centerlines import CenterlineData
from unraster.dataloading.centerlines.resampled_image import IntensityStats, ResampledImage
from unraster.dataloading.io.rasters import Raster
from unraster.errors import InputError, OptionName, flag_name
from unraster.graphs.coordinates.affine import METRES_PER_UNIT, PIXEL

# Beyond these factors, a unit is likelier to be wrong than the image to be meant.
_MIN_ZOOM = 1 / 64
_MAX_ZOOM = 16


@dataclass(frozen=True)
class Preprocessing:
    """The pixel size, channels and normalisation of a model's input. The fields are keys in checkpoints."""

    axes: int
    channels: int
    unit: str  # one of METRES, or PIXEL
    pixel_size: float  # that images are resampled to
    stored_pixel_size: float  # of a typical training image
    mean: list[float]  # of each channel, over the training images
    deviation: list[float]  # the standard deviation, likewise
    fixed_levels: str  # which images are normalised by those and not by their own: "all", "8-bit" or "none"

    @classmethod
    def fit(cls, images: Sequence[tuple[Raster, IntensityStats]], data: CenterlineData) -> Preprocessing:
        """Measure the training images, and choose whatever `data` leaves open."""
        rasters = [raster for raster, _ in images]
        unit = _choose_unit(rasters, data)
        pixel_sizes = [np.median(_pixel_spacing(raster, unit, data.image_pixel_size or 1.0)) for raster in rasters]
        stored_pixel_size = float(f"{np.median(pixel_sizes):.4g}")
        channels = max(raster.channels for raster in rasters)
        usable = [stats for raster, stats in images if raster.channels == channels and np.isfinite(stats.std).any()]
        if not usable:
            raise InputError(
                f"{rasters[0].path} and the other training images are blank. Check data.data_path and data.bands."
            )
        means = np.array([stats.mean for stats in usable])
        stds = np.array([stats.std for stats in usable])
        pooled_std = np.sqrt(np.where(np.isfinite(stds), stds**2, 0).mean(0) + means.var(0))
        automatic = "8-bit" if all(stats.eight_bit for stats in usable) else "none"
        return cls(
            axes=rasters[0].axes,
            channels=channels,
            unit=unit,
            pixel_size=data.pixel_size or stored_pixel_size,
            stored_pixel_size=stored_pixel_size,
            mean=means.mean(0).tolist(),
            deviation=np.where(pooled_std > 0, pooled_std, 1).tolist(),
            fixed_levels={"auto": automatic, "image": "none", "dataset": "all"}[data.normalise],
        )

    def require_readable(self, raster: Raster, pixel_size: float | None, option_name: OptionName) -> None:
        """Raise InputError if the raster's header, or the `pixel_size` given for it, does not suit the model."""
        if raster.axes != self.axes:
            kinds = {2: "flat image", 3: "volume"}
            raise InputError(f"{raster.path} is a {kinds[raster.axes]}, but this model reads {kinds[self.axes]}s.")
        if raster.channels != self.channels and {raster.channels, self.channels} != {1, 3}:
            too_many = raster.channels > self.channels
            cure = f"Choose {self.channels} with data.bands" if too_many else "nnU-Net's channels go in imagesTs/"
            raise InputError(
                f"{raster.path} has {raster.channels} band(s), but the model reads {self.channels}. {cure}."
            )
        typical_side = np.median(_pixel_spacing(raster, self.unit, pixel_size or self.stored_pixel_size))
        if not _MIN_ZOOM < typical_side / self.pixel_size < _MAX_ZOOM:
            if self.uses_recorded_size(raster):
                suspect = "the unit and the pixel size in its header"
            else:
                suspect = f"{option_name('pixel_size')} or data.image_pixel_size"
            raise InputError(
                f"{raster.path} has pixels of {typical_side:.3g} {self.unit}, and the model of "
                f"{self.pixel_size:g}. Check {suspect}, and data.pixel_size."
            )

    def uses_recorded_size(self, raster: Raster) -> bool:
        """Whether the raster records a pixel size that can be compared with the model's."""
        return self.unit in METRES_PER_UNIT and raster.affine.unit in METRES_PER_UNIT

    def resample(
        self,
        raster: Raster,
        stats: IntensityStats,
        pixel_size: float | None,
        notes: list[str],
        option_name: OptionName = flag_name,
    ) -> ResampledImage:
        """Return the raster as the model's input, and add to `notes` each assumption that is not there yet.

        `stats` are the raster's own, and `pixel_size` is used if it records none.
        """
        self.require_readable(raster, pixel_size, option_name)
        notes.extend(note for note in self._list_assumptions(raster, pixel_size, option_name) if note not in notes)
        use_training_stats = self.fixed_levels == "all" or (self.fixed_levels == "8-bit" and stats.eight_bit)
        normalisation = stats
        if use_training_stats and raster.channels == self.channels:
            normalisation = stats._replace(mean=self.mean, std=self.deviation)
        zoom = _pixel_spacing(raster, self.unit, pixel_size or self.stored_pixel_size) / self.pixel_size
        return ResampledImage(raster, zoom, stats, normalisation, self.channels)

    def _list_assumptions(self, raster: Raster, pixel_size: float | None, option_name: OptionName) -> list[str]:
        assumptions = []
        if self.unit in METRES_PER_UNIT and raster.affine.unit not in METRES_PER_UNIT and pixel_size is None:
            assumptions.append(
                f"Pixels of no recorded size are taken to be like those of the training images, "
                f"{self.stored_pixel_size:g} {self.unit}. If they are not, give {option_name('pixel_size')} to "
                "predict, or else data.image_pixel_size."
            )
        elif self.unit not in METRES_PER_UNIT and raster.affine.unit in METRES_PER_UNIT and pixel_size is None:
            assumptions.append(
                "The training images recorded no pixel size, so images are not resampled to match them. To predict, "
                f"{option_name('pixel_size')} may say how many of their pixels one here spans."
            )
        if raster.channels != self.channels:
            assumptions.append(
                "Grey images are read as colour." if raster.channels == 1 else "Colour images are read as grey."
            )
        return assumptions


def _choose_unit(rasters: list[Raster], data: CenterlineData) -> str:
    with_size = [raster for raster in rasters if raster.affine.unit in METRES_PER_UNIT]
    without_size = [raster for raster in rasters if raster.affine.unit not in METRES_PER_UNIT]
    if not with_size:
        return PIXEL if data.image_pixel_size is None else data.image_unit
    if without_size and data.image_pixel_size is None:
        raise InputError(
            f"{with_size[0].path} records the size of its pixels, and {without_size[0].path} does not. Give that as "
            f"data.image_pixel_size, in {with_size[0].affine.unit}."
        )
    return with_size[0].affine.unit


def _pixel_spacing(raster: Raster, unit: str, assumed_size: float) -> Floats:
    """Return a pixel's sides in `unit`. If the raster's unit cannot be converted, their median is `assumed_size`."""
    affine = raster.affine
    if unit in METRES_PER_UNIT and affine.unit in METRES_PER_UNIT:
        return affine.spacing * METRES_PER_UNIT[affine.unit] / METRES_PER_UNIT[unit]
    return affine.spacing / np.median(affine.spacing) * assumed_size
