"""What every model of a built-in task has in common."""

from collections.abc import Mapping
from typing import Any, ClassVar

from torch import nn

from unraster.configs.schema import ModelConfig, Section
from unraster.losses.base import TaskLoss
from unraster.registry import Registry


class TaskModel(nn.Module):
    """A network together with its config keys and its loss, which `model.name` picks.

    Each job derives a base class from this one, which says what `forward` takes and returns. A model is built as
    `Model(config, spec)`: `config` is the section `model`, and `spec` is what the task has measured of its data.
    """

    registry: ClassVar[Registry[Any]]  # the job's built-in models
    Config: ClassVar[type[ModelConfig]] = ModelConfig  # the keys of the section `model`
    Loss: ClassVar[type[TaskLoss]]
    other_sections: ClassVar[Mapping[str, type[Section]]] = {}  # such as `train`, with defaults that suit this model

    def __init__(self, config: Any, spec: Any) -> None:
        super().__init__()
        self.config, self.spec = config, spec

    @classmethod
    def config_sections(cls) -> dict[str, type[Section]]:
        """Return the config sections that belong to this model, by name."""
        return {"model": cls.Config, "loss": cls.Loss.Config, **cls.other_sections}

    def compile_for_training(self, mode: str | None) -> None:
        """Apply `torch.compile` in place. A model whose shapes vary can compile only a part of itself."""
        self.compile(mode=mode)

    def optimize_for_inference(self) -> None:
        """Make the trained model faster in place, such as by folding batch norms. It is not trained afterwards."""
