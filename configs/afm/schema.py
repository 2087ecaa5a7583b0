"""The keys of the AFM task. Its defaults are the tuned ones, so a config of a user's own starts from them too."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from unraster.configs.afm.elements import BOND_RADII, Element, Elements
from unraster.configs.afm.original_format import (
    IMPLIED_KEYS,
    RENAMED,
    has_original_keys,
    is_original_config,
    translate_original_keys,
)
from unraster.configs.afm.propose_refine import LossConfig, ProposeRefineConfig
from unraster.configs.afm.simulation import SimulationConfig
from unraster.configs.schema import (
    SCHEMAS,
    Config,
    DataConfig,
    Fraction,
    LogConfig,
    OptimizerName,
    Section,
    TrainConfig,
)

Group = Annotated[Elements, Field(min_length=1)]


class AfmData(DataConfig):
    max_val_samples: PositiveInt = 128
    val_batch_size: PositiveInt | None = 32
    element_groups: Annotated[tuple[Group, ...], Field(min_length=1)] = (("H",), ("C",), ("N",), ("O",), ("F",))
    """Elements to learn, one class each; a nested list shares a class."""
    ignore_elements: Elements = ()
    """Elements to leave out of the labels, such as a substrate."""
    bond_radii: dict[Element, PositiveFloat] = Field(default_factory=dict)
    """Covalent radii in angstrom that extend or replace the built-in ones, such as `{Na: 1.54}`."""
    depth_cut: PositiveFloat = 0.8
    """Depth below the top atom within which atoms must be found, in angstrom."""
    depth_margin: NonNegativeFloat = 0.7
    """Further depth below `depth_cut` within which atoms are trained on, in angstrom."""
    pixel_size: PositiveFloat | None = None
    """Pixel size in angstrom, for files that record no scan window."""
    origin: tuple[float, float] = (0.0, 0.0)
    """Position of the first pixel in angstrom, for files that record no scan window."""
    z_step: PositiveFloat | None = None
    """Height step between slices in angstrom, replacing what the files record."""
    order: Literal["far-first", "near-first"] | None = None
    """Order of the height slices, `far-first` or `near-first`, replacing what the files record."""
    axes: Literal["xyz", "yxz", "zxy", "zyx"] | None = None
    """Axis order of NumPy arrays. If unset, heights are first or last, and x precedes y."""
    scan_pass: PositiveInt | None = None
    """Number of the pass to read from multi-pass Nanonis scans."""
    tip: NonNegativeInt = 0
    """Index of the tip to read from files that hold several."""
    model_pixel_size: PositiveFloat | None = None
    """Pixel size in angstrom that stacks are resampled to. If unset, the first training sample's."""
    model_slices: PositiveInt | None = None
    """Number of height slices that the model takes. If unset, that of the training stacks."""
    cache_mb: NonNegativeInt | None = None
    """Largest data set to cache on the device, in MB. If unset, 256, or a quarter of GPU memory."""

    @property
    def radii(self) -> dict[str, float]:
        """The covalent radius of each element that has one, in angstrom."""
        return BOND_RADII | self.bond_radii

    @model_validator(mode="after")
    def _check_elements(self) -> Self:
        learned = [element for group in self.element_groups for element in group]
        named = [*learned, *self.ignore_elements]
        for element in named:
            if named.count(element) > 1:
                raise ValueError(f"{element} stands twice in element_groups and ignore_elements; keep one")
            if element in learned and element not in self.radii:
                raise ValueError(f"{element} has no bond radius; give it as bond_radii: {{{element}: ANGSTROM}}")
        return self


class AfmTrain(TrainConfig):
    """The usual training keys, with the defaults that suit AFM."""

    optimizer: OptimizerName = "muon"
    base_lr: PositiveFloat = 6e-3
    weight_decay: NonNegativeFloat = 0.25
    val_interval: PositiveInt = 10


class AfmLog(LogConfig):
    """The usual logging keys, with the name of an AFM run."""

    exp_name: str = "afm"


class AugmentConfig(Section):
    rotate: bool = True
    """Rotate each sample by a random angle."""
    mirror: bool = True
    """Mirror half of the samples."""
    window: Annotated[float, Field(ge=4, le=128)] | None = 12.0
    """Side of the random training crop in angstrom; null uses the whole stack."""
    margin: NonNegativeFloat = 1.0
    """Distance kept between a molecule and the crop's edge, in angstrom."""
    noise: NonNegativeFloat = 0.03
    """Greatest standard deviation of Gaussian noise; a normalised slice peaks near 4."""
    background: NonNegativeFloat = 0.8
    """Greatest standard deviation of each slice's random offset, in normalised units."""
    blank_share: Annotated[float, Field(ge=0, lt=1)] = 0.01
    """Fraction of samples that are replaced by blank scans without atoms."""
    scale: Annotated[float, Field(ge=0, le=0.3)] = 0.0
    """Greatest random change of scale, as a natural logarithm."""
    grain: NonNegativeFloat = 0.0
    """Greatest standard deviation of scan noise with streaks and spikes, in normalised units."""
    drift: NonNegativeFloat = 0.0
    """Greatest sideways drift of a slice from the nearest one, in angstrom."""
    tilt: NonNegativeFloat = 0.0
    """Greatest standard deviation of a tilted background at the crop's edge, in normalised units."""
    cutouts: Fraction = 0.0
    """Probability of each of five cutouts, which blank a small rectangle of a slice."""
    drop_slices: Fraction = 0.0
    """Probability that only some slices are kept, so that the model reads any number of heights."""


class AfmOutput(Section):
    rotations: Annotated[int, Field(ge=1, le=8)] = 1
    """Number of rotated and mirrored views for test-time augmentation in `predict` and `evaluate`."""


@SCHEMAS.register("afm")
class AfmConfig(Config):
    """The whole config of an AFM run, with the sections of the default model."""

    model_base = "unraster.models.afm:AfmModel"

    data: AfmData
    train: AfmTrain
    model: ProposeRefineConfig
    log: AfmLog
    simulation: SimulationConfig
    augment: AugmentConfig
    loss: LossConfig
    output: AfmOutput

    @classmethod
    def implied_keys(cls, values: Mapping[str, Any]) -> dict[str, str]:
        return IMPLIED_KEYS if is_original_config(values) else {}

    @classmethod
    def translate_keys(
        cls, values: dict[str, Any], model_name: str | None, file: Path | None
    ) -> tuple[dict[str, Any], list[str]]:
        notes: list[str] = []
        if model_name != IMPLIED_KEYS["model.name"]:
            return values, notes
        if file and has_original_keys(values):
            values, notes = translate_original_keys(file, values)
        return {RENAMED.get(key, key): value for key, value in values.items()}, notes
