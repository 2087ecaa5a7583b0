"""The config keys of SAR-optical matching, and of the two match filters that learn from a matcher's results."""

from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from unraster.configs.schema import (
    SCHEMAS,
    AbsolutePath,
    Config,
    DataConfig,
    Fraction,
    LogConfig,
    ModelConfig,
    Names,
    OptimizerName,
    ScheduleName,
    Section,
    TrainConfig,
    Weights,
    as_list,
    loss_weight_defaults,
)

Sensor = Literal["sar", "optical"]
SENSORS: tuple[Sensor, ...] = ("sar", "optical")
Bands = Annotated[tuple[PositiveInt, ...], BeforeValidator(as_list)]
Sizes = Annotated[tuple[PositiveInt, ...], Field(min_length=1, max_length=6)]


class PairData(DataConfig):
    may_change_on_resume = ("test_names",)

    names: Names = ()
    """Pairs, cities or scenes to train on; if empty, all but the validation ones."""
    val_names: Names = ()
    """Pairs, cities or scenes to validate on."""
    test_names: Names = ()
    """Pairs, cities or scenes that `evaluate` scores; if empty, all."""
    search: Annotated[int, Field(ge=16, le=1024)] = 72
    """Side of the radar search window, in radar pixels."""
    template: Annotated[int, Field(ge=8)] = 48
    """Side of the optical template, in radar pixels."""
    max_shift: NonNegativeInt | None = None
    """Largest shift of the template along an axis, in pixels; if unset, all that fits."""
    val_max_shift: NonNegativeInt | None = None
    """Largest shift in validation, in pixels; if unset, `data.max_shift`."""
    samples: PositiveInt = 2000
    """Number of search windows in an epoch."""
    max_val_samples: PositiveInt = 256
    """Number of search windows that validation and `evaluate` score."""
    sar_bands: Bands = ()
    """Radar bands to read, counted from 1; if empty, all."""
    optical_bands: Bands = ()
    """Optical bands to read, counted from 1; if empty, all."""
    sar_decibels: bool | None = None
    """Whether radar values are in dB; if unset, true where many are negative."""
    sar_range: tuple[float, float] | None = None
    """Radar values, in dB, that become 0 and 1; if unset, each patch is standardised."""
    optical_range: tuple[float, float] | None = None
    """Optical values that become 0 and 1; if unset, each patch is standardised."""
    cache_mb: NonNegativeInt = 1024
    """Pairs are held in memory if all fit in this many MB."""
    batch_size: PositiveInt = 8

    @property
    def max_offset(self) -> int:
        """How many pixels the template can move along an axis within the search window."""
        return self.search - self.template

    @model_validator(mode="after")
    def _check_sizes_and_ranges(self) -> Self:
        if self.max_offset < 4:
            raise ValueError("template leaves no room to move in search; make it at least 4 smaller")
        if any(bounds and bounds[0] >= bounds[1] for bounds in (self.sar_range, self.optical_range)):
            raise ValueError("a range is [LOW, HIGH], with the lower first")
        return self


class PairAugment(Section):
    flip: bool = True
    """Flip pairs at random along either axis."""
    turn: bool = True
    """Transpose half of the pairs, which swaps their axes."""
    rotate: bool = True
    """Rotate pairs by a random angle."""
    scale: Annotated[float, Field(ge=0, le=0.7)] = 0.3
    """Largest random change of scale, as a natural logarithm."""
    mix_bands: NonNegativeFloat = 0.5
    """Strength of the random mixing and scaling of a patch's bands."""
    noise: NonNegativeFloat = 0.2
    """Largest standard deviation of Gaussian noise on normalised patches."""


class ConvBlocksConfig(ModelConfig):
    """The keys of a model that is a stack of convolution blocks, followed by 1 x 1 convolutions."""

    widths: Sizes = (24, 48)
    """Number of channels of each convolution block."""
    kernels: Sizes = (5, 3)
    """Kernel size of each block, which must be odd."""
    pools: Sizes = (2, 2)
    """Pooling stride of each block; the first is a matcher's heat map stride."""
    padded: bool = True
    """Pad the convolutions; SOMatch does not, and so needs large patches."""
    reduction: Sizes = (48, 24)
    """Channels of the 1 x 1 convolutions after the blocks."""

    @model_validator(mode="after")
    def _check_blocks(self) -> Self:
        if not len(self.widths) == len(self.kernels) == len(self.pools):
            raise ValueError("widths, kernels and pools differ in length; give each for every block")
        if any(kernel % 2 == 0 for kernel in self.kernels):
            raise ValueError("an even kernel has no centre; give odd ones")
        return self


class CorrelationConfig(ConvBlocksConfig):
    name: str = "correlation"


class MatchingTrain(TrainConfig):
    optimizer: OptimizerName = "muon"
    base_lr: PositiveFloat = 4e-3
    warmup_epochs: NonNegativeFloat = 0.2
    loss_weights: Annotated[Weights, loss_weight_defaults(cross_entropy=1, mse=0, sparsity=0)] = Field(
        default_factory=dict
    )


class MatchingScore(Section):
    within: PositiveFloat = 2.0
    """Largest error, in radar pixels, that the score `within` accepts."""


class MatchingOutput(Section):
    spacing: PositiveInt | None = None
    """Grid spacing of `predict`'s search windows, in pixels; if unset, half a template."""
    min_score: Fraction = 0.0
    """Lowest score of a match that `predict` writes."""
    goodness: Annotated[tuple[AbsolutePath, ...], BeforeValidator(as_list)] = ()
    """Runs of `goodness`, which move each window to the best place nearby."""
    fusion: Literal["min", "mean", "max"] = "mean"
    """How the maps of several goodness runs are combined."""
    min_goodness: Fraction = 0.5
    """Lowest goodness of a place at which a match is tried."""
    outliers: AbsolutePath | None = None
    """A run of `outliers`, whose inlier probability becomes a match's score."""
    min_inlier: Fraction = 0.5
    """Lowest inlier probability of a match that `predict` writes."""


class MatchingLog(LogConfig):
    exp_name: str = "matching"


@SCHEMAS.register("matching")
class MatchingConfig(Config):
    """The config of a matcher, which finds an optical template in a radar search window."""

    model_base = "unraster.models.matching:MatcherModel"

    data: PairData
    augment: PairAugment
    model: CorrelationConfig
    train: MatchingTrain
    score: MatchingScore
    output: MatchingOutput
    log: MatchingLog


class FilterData(DataConfig):
    good_error: NonNegativeFloat = 2.0
    """Largest error of a good match, in radar pixels."""
    bad_error: PositiveFloat = 5.0
    """Smallest error of a bad match, in radar pixels; those between are unused."""
    good_confidence: float | None = None
    """Lowest confidence of a good match; if unset, any."""
    bad_confidence: float | None = None
    """Highest confidence of a bad match; if unset, any."""
    batch_size: PositiveInt = 32

    @model_validator(mode="after")
    def _check_error_limits(self) -> Self:
        if self.good_error >= self.bad_error:
            raise ValueError("good_error must be less than bad_error, or a match could be both")
        return self


class FilterTrain(TrainConfig):
    schedule: ScheduleName = "cosine"


class FilterLossConfig(Section):
    positive_weight: PositiveFloat = 1.5
    """Loss weight of a good match, in training and validation."""


class FilterConfig(Config):
    """The sections that the two match filters, `goodness` and `outliers`, have in common."""

    data: FilterData
    train: FilterTrain
    loss: FilterLossConfig


class GoodnessModelConfig(ModelConfig):
    """The keys that every goodness model has."""

    sensor: Sensor
    """The sensor whose patches the model reads."""


class GoodnessCnnConfig(GoodnessModelConfig):
    name: str = "goodness"
    widths: Sizes = (16, 32, 32)
    """Number of channels of each convolution block."""


class GoodnessLog(LogConfig):
    exp_name: str = "goodness"


@SCHEMAS.register("goodness")
class GoodnessConfig(FilterConfig):
    """The config of a filter that predicts, from one sensor's patch, whether a place will match well."""

    model_base = "unraster.models.matching:GoodnessModel"

    model: GoodnessCnnConfig
    log: GoodnessLog


class OutlierCnnConfig(ConvBlocksConfig):
    name: str = "outliers"
    widths: Sizes = (16, 32)
    reduction: Sizes = (32,)


class OutlierLog(LogConfig):
    exp_name: str = "outliers"


@SCHEMAS.register("outliers")
class OutlierConfig(FilterConfig):
    """The config of a filter that predicts, from a match's heat map, whether the match is right."""

    model_base = "unraster.models.matching:OutlierModel"

    model: OutlierCnnConfig
    log: OutlierLog
