"""What the AFM task asks of a model's loss."""

from typing import Any

from torch import Tensor, nn

from unraster.dataloading.afm.batch import GraphBatch
from unraster.losses.base import TaskLoss


class AfmLoss(TaskLoss):
    """A loss whose `counts` and call are given the true molecules of a batch, as a `GraphBatch`."""

    def run_model(self, model: nn.Module, images: Tensor, truth: GraphBatch) -> Any:
        """Call the model once on (B, heights, x, y) stacks. Override this if its forward pass needs the matching."""
        return model(images)
