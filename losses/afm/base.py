"""What a graph task asks of the criterion that goes with its model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from unraster.dataloading.afm.batch import GraphBatch
from unraster.registry import Registry


class Criterion(ABC):
    """`counts` and the call give what `Task.counts` and `Task.losses` do."""

    gauges: ClassVar[tuple[str, ...]] = ()

    def run(self, model: nn.Module, images: Tensor, truth: GraphBatch) -> Any:
        """The model's output, with all that the loss needs."""
        return model(images)

    @abstractmethod
    def counts(self, truth: GraphBatch) -> Mapping[str, Tensor | int]: ...

    @abstractmethod
    def __call__(self, output: Any, truth: GraphBatch) -> Mapping[str, Tensor]: ...


# Under the model's name. Each is built from the `loss` section, the bare model and the device.
CRITERIA: Registry[Callable[[Any, Any, torch.device], Criterion]] = Registry(
    "model.name", (f"{__package__}.propose_refine", f"{__package__}.relationformer")
)
