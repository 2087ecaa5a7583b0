"""What the task `multitask` asks of a model."""

from collections.abc import Sequence
from typing import ClassVar

from torch import Tensor
from torch.nn import functional

from unraster.losses.base import TaskLoss
from unraster.losses.multitask import MultitaskLoss
from unraster.models.base import TaskModel
from unraster.registry import Registry

MODELS: Registry[type[MultitaskModel]] = Registry("model.name", package="unraster.models.multitask")


class MultitaskModel(TaskModel):
    """A model that predicts dense maps of photographs, built from its config and a `MultitaskSpec`.

    `forward` takes float32 images of (B, 3, H, W), of any size and normalised as for ImageNet, and a list of names from
    `spec.outputs`. It returns a dict with a (B, spec.outputs[name], h, w) tensor for each of those names. A map
    covers the whole image, and is resized to it bilinearly. Depth is in metres, normals are vectors of any length, and
    the other maps are logits.

    The recipe `multitask` gives the attribute `backbone` an optimizer of its own. For a model without one, add
    `--override train.optimizers {}`.
    """

    registry = MODELS
    Loss: ClassVar[type[TaskLoss]] = MultitaskLoss
    # True for a model that shares no computation between maps. Training then asks it for one map at a time, so that
    # only that one's activations are held in memory.
    one_pass_per_task: ClassVar[bool] = False


def resize_maps(maps: Tensor, size: Sequence[int]) -> Tensor:
    """Resize (B, C, h, w) maps bilinearly to `size`, which is (H, W)."""
    return maps if tuple(maps.shape[2:]) == tuple(size) else functional.interpolate(maps, tuple(size), mode="bilinear")
