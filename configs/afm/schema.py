"""The keys of the AFM task. Its defaults are the tuned ones, so a config of a user's own starts from them too."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from unraster.configs.afm.elements import BOND_RADII, symbol
from unraster.configs.afm.original_format import PICKS, RENAMED, has_original_keys, is_whole_original, translated
from unraster.configs.afm.propose_refine import LossConfig, ProposeRefineConfig
from unraster.configs.schema import (
    SCHEMAS,
    Config,
    DataConfig,
    Fraction,
    LogConfig,
    OptimizerName,
    Section,
    TrainConfig,
    as_list,
)

Element = Annotated[str, AfterValidator(symbol)]
Elements = Annotated[tuple[Element, ...], BeforeValidator(as_list)]
Group = Annotated[Elements, Field(min_length=1)]


class AfmData(DataConfig):
    max_val_samples: PositiveInt = 128
    val_batch_size: PositiveInt | None = 32
    element_groups: Annotated[tuple[Group, ...], Field(min_length=1)] = (("H",), ("C",), ("N",), ("O",), ("F",))
    """the classes; an entry may be a list of elements"""
    ignore_elements: Elements = ()
    """a substrate, for example"""
    bond_radii: dict[Element, PositiveFloat] = Field(default_factory=dict)
    """add to or replace [the table](scores.md#definitions), as in `{Na: 1.54}`"""
    depth_cut: PositiveFloat = 0.8
    """atoms down to this far below the top atom must be found"""
    depth_margin: NonNegativeFloat = 0.7
    """atoms down to this much deeper are trained on too"""
    pixel_size: PositiveFloat | None = None
    """for files [that record none](data.md#what-a-file-does-not-say)"""
    origin: tuple[float, float] = (0.0, 0.0)
    """of the first pixel, for those"""
    z_step: PositiveFloat | None = None
    """between slices, in place of what the files record"""
    order: Literal["far-first", "near-first"] | None = None
    """of the slices, likewise: `far-first` or `near-first`"""
    axes: Literal["xyz", "yxz", "zxy", "zyx"] | None = None
    """the order of the axes of NumPy arrays; if unset, the heights are first or last, and x comes before y"""
    scan_pass: PositiveInt | None = None
    """the pass to read of Nanonis scans that were recorded in several"""
    tip: NonNegativeInt = 0
    """which to read, of a file with several"""
    model_pixel_size: PositiveFloat | None = None
    """that the model works at; if unset, the first training sample's"""
    model_slices: PositiveInt | None = None
    """that it takes; if unset, as many as the training stacks have"""
    cache_mb: NonNegativeInt | None = None
    """data up to this size is held on the device; if unset, 256 or a quarter of a GPU's memory"""

    @property
    def radii(self) -> dict[str, float]:
        return BOND_RADII | self.bond_radii

    @model_validator(mode="after")
    def _usable_elements(self) -> Self:
        learned = [element for group in self.element_groups for element in group]
        named = [*learned, *self.ignore_elements]
        for element in named:
            if named.count(element) > 1:
                raise ValueError(f"{element} stands twice in element_groups and ignore_elements; keep one")
            if element in learned and element not in self.radii:
                raise ValueError(f"{element} has no bond radius; give it as bond_radii: {{{element}: ANGSTROM}}")
        return self


class AfmTrain(TrainConfig):
    optimizer: OptimizerName = "muon"
    base_lr: PositiveFloat = 6e-3
    weight_decay: NonNegativeFloat = 0.25
    val_interval: PositiveInt = 10


class AfmLog(LogConfig):
    exp_name: str = "afm"


class AugmentConfig(Section):
    rotate: bool = True
    """turn each sample by any angle"""
    mirror: bool = True
    """mirror half of them"""
    window: Annotated[float, Field(ge=4, le=128)] | None = 12.0
    """the side of the square that training looks through; null for the whole stack"""
    margin: NonNegativeFloat = 1.0
    """the window is shifted at random, keeping this clear of a molecule that fits it"""
    noise: NonNegativeFloat = 0.03
    """the greatest deviation of faint noise; a normalised slice peaks near 4"""
    background: NonNegativeFloat = 0.8
    """the greatest deviation of a shift of each slice's level, in the same unit"""
    blank_share: Annotated[float, Field(ge=0, lt=1)] = 0.01
    """of samples that are replaced by noise on a slope, with no atoms"""
    scale: Annotated[float, Field(ge=0, le=0.3)] = 0.0
    """the greatest change of the logarithm of the scale"""
    grain: NonNegativeFloat = 0.0
    """the greatest deviation of a real scan's noise, with its streaks and spikes"""
    drift: NonNegativeFloat = 0.0
    """the farthest that a slice drifts from the nearest one"""
    tilt: NonNegativeFloat = 0.0
    """the deviation of a tilted background at the window's edge, at most"""
    cutouts: Fraction = 0.0
    """the chance of each of five tries to blank a small rectangle of a slice"""


class AfmOutput(Section):
    rotations: Annotated[int, Field(ge=1, le=8)] = 1
    """views of a scan that `predict` and `evaluate` let [vote](afm_co.md#confidence)"""


@SCHEMAS.register("afm")
class AfmConfig(Config):
    model_base = "unraster.models.afm:AfmModel"

    data: AfmData
    train: AfmTrain
    model: ProposeRefineConfig
    log: AfmLog
    augment: AugmentConfig
    loss: LossConfig
    output: AfmOutput

    @classmethod
    def implied_keys(cls, values: Mapping[str, Any]) -> dict[str, str]:
        return PICKS if is_whole_original(values) else {}

    @classmethod
    def translate_keys(
        cls, values: dict[str, Any], model_name: str | None, file: Path | None
    ) -> tuple[dict[str, Any], list[str]]:
        notes: list[str] = []
        if model_name != PICKS["model.name"]:
            return values, notes
        if file and has_original_keys(values):
            values, notes = translated(file, values)
        return {RENAMED.get(key, key): value for key, value in values.items()}, notes
