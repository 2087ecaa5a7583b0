"""What the AFM task asks of a model."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from unraster.graphs.graph import Graph
from unraster.losses.afm.base import AfmLoss
from unraster.models.base import TaskModel
from unraster.registry import Registry

MODELS: Registry[type[AfmModel]] = Registry("model.name", package="unraster.models.afm")


class AfmModel(TaskModel, ABC):
    """A model of AFM stacks, built from its config and a `GraphSpec`.

    `forward` takes normalised float32 stacks of (B, heights, x, y), the farthest slice first. It may return anything
    that the model's `Loss` and `decode` understand.
    """

    registry = MODELS
    Loss: ClassVar[type[AfmLoss]] = AfmLoss  # type: ignore[type-abstract]
    fixed_size: ClassVar[bool] = False  # True for a model that reads only stacks of the size that it was trained on

    @classmethod
    def training_queries(cls, config: Any, atoms: int, notes: list[str]) -> int:
        """Return `spec.queries` for training views of up to `atoms` atoms, or raise InputError if that is too many."""
        return atoms

    @abstractmethod
    def decode(self, output: Any, class_names: NDArray[np.str_]) -> list[Graph]:
        """Return each stack's candidate atoms and bonds with their scores, before any threshold.

        Positions are in angstrom: x and y from the centre of the first pixel, and z from the top atom.
        """
