"""The keys of SAR-optical matching, and of the two networks that learn from its results. Lengths are SAR pixels."""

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

Bands = Annotated[tuple[PositiveInt, ...], BeforeValidator(as_list)]
Sizes = Annotated[tuple[PositiveInt, ...], Field(min_length=1, max_length=6)]


class PairData(DataConfig):
    may_change_on_resume = ("test_names",)

    names: Names = ()
    """the pairs, cities or scenes to train on; if empty, all that are not validated on"""
    val_names: Names = ()
    """those to validate on"""
    test_names: Names = ()
    """those of DATA that `evaluate` scores; if empty, all"""
    search: Annotated[int, Field(ge=16, le=1024)] = 72
    """the side of the radar window"""
    template: Annotated[int, Field(ge=8)] = 48
    """the side of the optical template"""
    max_shift: NonNegativeInt | None = None
    """of the template from the window's centre, along an axis; if unset, as far as it fits"""
    val_max_shift: NonNegativeInt | None = None
    """likewise in validation"""
    samples: PositiveInt = 2000
    """windows in an epoch"""
    max_val_samples: PositiveInt = 256
    """windows that are scored"""
    sar_bands: Bands = ()
    """counted from 1; if empty, all"""
    optical_bands: Bands = ()
    """likewise"""
    sar_decibels: bool | None = None
    """whether radar values are in dB already; if unset, so where many are negative"""
    sar_range: tuple[float, float] | None = None
    """in dB, mapped onto 0 to 1; if unset, each patch is standardised"""
    optical_range: tuple[float, float] | None = None
    """likewise, in the file's values"""
    cache_mb: NonNegativeInt = 1024
    """pairs up to this size are held in memory"""
    batch_size: PositiveInt = 8

    @model_validator(mode="after")
    def _room_to_search(self) -> Self:
        if self.template + 4 > self.search:
            raise ValueError("template leaves no room to move in search; make it at least 4 smaller")
        if any(each and each[0] >= each[1] for each in (self.sar_range, self.optical_range)):
            raise ValueError("a range is [LOW, HIGH], with the lower first")
        return self


class PairAugment(Section):
    flip: bool = True
    """along either axis"""
    turn: bool = True
    """swap the axes"""
    rotate: bool = True
    """by any angle"""
    scale: Annotated[float, Field(ge=0, le=0.7)] = 0.3
    """the greatest change of the logarithm of the scale"""
    mix_bands: NonNegativeFloat = 0.5
    """how strongly a patch's bands are mixed and scaled at random"""
    noise: NonNegativeFloat = 0.2
    """its greatest deviation"""


class CorrelationConfig(ModelConfig):
    name: Literal["correlation"] = "correlation"
    widths: Sizes = (24, 48)
    """channels of each block"""
    kernels: Sizes = (5, 3)
    """of each block"""
    pools: Sizes = (2, 2)
    """the stride of each block's pooling; a matcher's first is that of its heat map"""
    padded: bool = True
    """false for the published blocks, which need large patches"""
    reduction: Sizes = (48, 24)
    """widths of the 1 x 1 convolutions that follow"""

    @model_validator(mode="after")
    def _whole_blocks(self) -> Self:
        if not len(self.widths) == len(self.kernels) == len(self.pools):
            raise ValueError("widths, kernels and pools differ in length; give each for every block")
        if not all(each % 2 for each in self.kernels):
            raise ValueError("an even kernel has no centre; give odd ones")
        return self


class MatchingTrain(TrainConfig):
    optimizer: OptimizerName = "muon"
    base_lr: PositiveFloat = 4e-3
    warmup_epochs: NonNegativeFloat = 0.2
    loss_weights: Annotated[Weights, loss_weight_defaults(cross_entropy=1, mse=0, sparsity=0)] = Field(
        default_factory=dict
    )


class MatchingScore(Section):
    within: PositiveFloat = 2.0
    """the error up to which a match counts in `within`"""


class MatchingOutput(Section):
    spacing: PositiveInt | None = None
    """between the places that `predict` tries; if unset, half a template"""
    min_score: Fraction = 0.0
    """of a match that it writes"""
    goodness: Annotated[tuple[AbsolutePath, ...], BeforeValidator(as_list)] = ()
    """runs of `goodness`, which move each place to the most promising near it"""
    fusion: Literal["min", "mean", "max"] = "mean"
    """of their maps"""
    min_goodness: Fraction = 0.5
    """of a place that is tried"""
    outliers: AbsolutePath | None = None
    """a run of `outliers`, whose verdict becomes a match's score"""
    min_inlier: Fraction = 0.5
    """the least of that"""


class MatchingLog(LogConfig):
    exp_name: str = "matching"


@SCHEMAS.register("matching")
class MatchingConfig(Config):
    data: PairData
    augment: PairAugment
    model: CorrelationConfig
    train: MatchingTrain
    score: MatchingScore
    output: MatchingOutput
    log: MatchingLog


class ResultData(DataConfig):
    good_error: NonNegativeFloat = 2.0
    """a match is good up to this error"""
    bad_error: PositiveFloat = 5.0
    """and bad from this one; those between are left out"""
    good_confidence: float | None = None
    """a good one must also have at least this confidence"""
    bad_confidence: float | None = None
    """and a bad one at most this"""
    batch_size: PositiveInt = 32

    @model_validator(mode="after")
    def _apart(self) -> Self:
        if self.good_error >= self.bad_error:
            raise ValueError("good_error must be less than bad_error, or a match could be both")
        return self


class JudgeTrain(TrainConfig):
    schedule: ScheduleName = "cosine"


class JudgeLoss(Section):
    positive_weight: PositiveFloat = 1.5
    """of a good match, in training and validation"""


class GoodnessModel(ModelConfig):
    name: Literal["goodness"] = "goodness"
    sensor: Literal["sar", "optical"]
    """whose patches it judges"""
    widths: Sizes = (16, 32, 32)
    """channels of each block"""


class OutlierModel(CorrelationConfig):
    name: Literal["outliers"] = "outliers"  # type: ignore[assignment]
    widths: Sizes = (16, 32)
    reduction: Sizes = (32,)


class JudgeConfig(Config):
    data: ResultData
    train: JudgeTrain
    loss: JudgeLoss


class GoodnessLog(LogConfig):
    exp_name: str = "goodness"


@SCHEMAS.register("goodness")
class GoodnessConfig(JudgeConfig):
    model: GoodnessModel
    log: GoodnessLog


class OutlierLog(LogConfig):
    exp_name: str = "outliers"


@SCHEMAS.register("outliers")
class OutlierConfig(JudgeConfig):
    model: OutlierModel
    log: OutlierLog
