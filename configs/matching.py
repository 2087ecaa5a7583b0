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

from .schema import (
    SCHEMAS,
    AbsolutePath,
    Config,
    DataConfig,
    LogConfig,
    ModelConfig,
    Names,
    OptimizerName,
    ScheduleName,
    Section,
    Share,
    TrainConfig,
    Weights,
    listed,
    weights_of,
)

Bands = Annotated[tuple[PositiveInt, ...], BeforeValidator(listed)]
Sizes = Annotated[tuple[PositiveInt, ...], Field(min_length=1, max_length=6)]


class PairData(DataConfig):
    names: Names = ()
    val_names: Names = ()
    test_names: Names = ()
    search: Annotated[int, Field(ge=16, le=1024)] = 72
    template: Annotated[int, Field(ge=8)] = 48
    max_shift: NonNegativeInt | None = None
    val_max_shift: NonNegativeInt | None = None
    samples: PositiveInt = 2000
    max_val_samples: PositiveInt = 256
    sar_bands: Bands = ()
    optical_bands: Bands = ()
    sar_decibels: bool | None = None
    sar_range: tuple[float, float] | None = None
    optical_range: tuple[float, float] | None = None
    cache_mb: NonNegativeInt = 1024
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
    turn: bool = True
    rotate: bool = True
    scale: Annotated[float, Field(ge=0, le=0.7)] = 0.3
    mix_bands: NonNegativeFloat = 0.5
    noise: NonNegativeFloat = 0.2


class CorrelationConfig(ModelConfig):
    name: Literal["correlation"] = "correlation"
    widths: Sizes = (24, 48)
    kernels: Sizes = (5, 3)
    pools: Sizes = (2, 2)
    padded: bool = True
    reduction: Sizes = (48, 24)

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
    loss_weights: Annotated[Weights, weights_of(cross_entropy=1, mse=0, sparsity=0)] = Field(default_factory=dict)


class MatchingScore(Section):
    within: PositiveFloat = 2.0


class MatchingOutput(Section):
    spacing: PositiveInt | None = None
    min_score: Share = 0.0
    goodness: Annotated[tuple[AbsolutePath, ...], BeforeValidator(listed)] = ()
    fusion: Literal["min", "mean", "max"] = "mean"
    min_goodness: Share = 0.5
    outliers: AbsolutePath | None = None
    min_inlier: Share = 0.5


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
    bad_error: PositiveFloat = 5.0
    good_confidence: float | None = None
    bad_confidence: float | None = None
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


class GoodnessModel(ModelConfig):
    name: Literal["goodness"] = "goodness"
    sensor: Literal["sar", "optical"]
    widths: Sizes = (16, 32, 32)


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
