"""What every loss of a built-in task has in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from unraster.configs.schema import Section


class TaskLoss(ABC):
    """The loss that a model names as its `Loss`. `config` is the run's whole config, and `spec` is the model's."""

    Config: ClassVar[type[Section]] = Section  # the keys of the section `loss`
    gauges: ClassVar[tuple[str, ...]] = ()  # terms that are logged, but are no part of the loss

    def __init__(self, config: Any, spec: Any, device: torch.device) -> None:
        self.config, self.spec, self.device = config, spec, device

    @abstractmethod
    def counts(self, batch: Any) -> Mapping[str, Tensor | int]:
        """Return, for each term, how many things of the batch it sums over. The trainer divides by their total."""

    @abstractmethod
    def __call__(self, outputs: Any, batch: Any) -> Mapping[str, Tensor]:
        """Return each term as a scalar sum over the batch, without its weight."""

    def term_weights(self) -> Mapping[str, float]:
        """Return the weights that the section `loss` gives to terms. A term that is left out weighs 1."""
        return {}
