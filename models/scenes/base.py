"""What the scene-graph task asks of a model."""

from dataclasses import dataclass
from typing import ClassVar

from unraster.losses.base import TaskLoss
from unraster.losses.scenes import SceneLoss
from unraster.models.base import TaskModel
from unraster.registry import Registry

MODELS: Registry[type[SceneModel]] = Registry("model.name", package="unraster.models.scenes")


@dataclass(frozen=True)
class SceneSpec:
    """What a model must know of the data."""

    classes: int  # how many there are
    predicates: int  # likewise
    fetch_pretrained: bool  # False if a checkpoint is about to replace the weights


class SceneModel(TaskModel):
    """A model of scene graphs, built from its config and a `SceneSpec`.

    `forward` takes float32 photographs of (B, 3, side, side), normalised as for ImageNet, where `side` is
    `data.image_size`. It returns a `SceneOutput` with at least two queries, which need not be in any order. The task
    reads only `labels`, `boxes`, `score_logits` and `edge_logits`, so a model with a `Loss` of its own may return any
    named tuple that has those.
    """

    registry = MODELS
    Loss: ClassVar[type[TaskLoss]] = SceneLoss
