"""What the tasks `matching`, `goodness` and `outliers` ask of a model."""

from dataclasses import dataclass
from typing import ClassVar

from unraster.configs.matching import GoodnessModelConfig
from unraster.configs.schema import ModelConfig
from unraster.losses.base import TaskLoss
from unraster.losses.matching import FilterLoss, HeatMapLoss
from unraster.models.base import TaskModel
from unraster.registry import Registry

MODELS: Registry[type[MatcherModel]] = Registry("model.name", package="unraster.models.matching")
GOODNESS_MODELS: Registry[type[GoodnessModel]] = Registry("model.name", package="unraster.models.matching")
OUTLIER_MODELS: Registry[type[OutlierModel]] = Registry("model.name", package="unraster.models.matching")


@dataclass(frozen=True)
class MatcherSpec:
    """The sizes of a matcher's two inputs."""

    sar_channels: int
    optical_channels: int
    search: int  # the side of the radar search window, in pixels
    template: int  # the side of the optical template, in pixels


@dataclass(frozen=True)
class FilterSpec:
    """The size of a match filter's square input."""

    channels: int
    side: int


class MatcherModel(TaskModel):
    """A model that finds an optical template in a radar search window, built from its config and a `MatcherSpec`.

    `forward` takes normalised float32 windows of (B, sar_channels, search, search) and templates of
    (B, optical_channels, template, template). It returns (B, cells, cells) logits, by row and column, for where the
    template's first pixel lies in the window. The model chooses `cells`, from 2 up. They are evenly spaced: along each
    axis the first stands for the offset 0, and the last for `search - template`.
    """

    registry = MODELS
    Loss: ClassVar[type[TaskLoss]] = HeatMapLoss


class GoodnessModel(TaskModel):
    """A filter that tells which places of one sensor's image match well, built from its config and a `FilterSpec`.

    `forward` takes normalised float32 patches of (B, channels, side, side). It returns a (B, h, w) map of logits, whose
    mean is the logit that the patch will be matched well. A `Config` of its own derives from `GoodnessModel.Config`,
    which has the key `sensor`.

    A matcher's `output.goodness` takes only registered models. It runs them on larger images too, and reads `stride`.
    """

    registry = GOODNESS_MODELS
    Config: ClassVar[type[ModelConfig]] = GoodnessModelConfig
    Loss: ClassVar[type[TaskLoss]] = FilterLoss
    stride: int  # pixels between the cells of the map, of which there are ceil(side / stride) along a side


class OutlierModel(TaskModel):
    """A filter that tells right matches from wrong ones, built from its config and a `FilterSpec`.

    `forward` takes a matcher's logits as float32 heat maps of (B, 1, side, side). It returns a (B, h, w) map of logits,
    whose mean is the logit that the peak is the true match. A matcher's `output.outliers` takes only registered models.
    """

    registry = OUTLIER_MODELS
    Loss: ClassVar[type[TaskLoss]] = FilterLoss
