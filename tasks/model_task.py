"""The base of the built-in tasks, whose model and loss `model.name` picks."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from torch import Tensor, nn

from unraster.configs.model_schema import find_model_class, is_model_name, model_base_class
from unraster.configs.schema import Config
from unraster.losses.base import TaskLoss
from unraster.models.base import TaskModel
from unraster.tasks.base import Task


class ModelTask[TaskConfig: Config, Batch](Task[TaskConfig, Batch]):
    """A task that leaves the network, the loss terms and their counts to a `TaskModel`."""

    @abstractmethod
    def model_spec(self) -> Any:
        """Return what a model must know of the data. It is called after `datasets` or `load_state_dict`."""

    @cached_property
    def model_class(self) -> Any:
        """The class that `model.name` names."""
        return find_model_class(type(self.config), self.config.model.name)

    @cached_property
    def model_class_or_base(self) -> Any:
        """`model_class`, or the job's base class for a derived task that builds a model of its own under any name."""
        schema = type(self.config)
        return self.model_class if is_model_name(schema, self.config.model.name) else model_base_class(schema)

    @cached_property
    def model_loss(self) -> TaskLoss:
        """The loss that the model's class names."""
        return self.model_class_or_base.Loss(self.config, self.model_spec(), self.device)

    @cached_property
    def gauges(self) -> Sequence[str]:  # type: ignore[override]
        """The terms of the model's loss that are only logged."""
        return self.model_loss.gauges

    def build_model(self) -> nn.Module:
        return self.model_class(self.config.model, self.model_spec())

    def compile(self, model: Any, mode: str | None) -> None:
        if isinstance(model, TaskModel):
            model.compile_for_training(mode)
        else:
            super().compile(model, mode)

    def prepare_for_inference(self, net: nn.Module) -> nn.Module:
        if isinstance(net, TaskModel):
            net.optimize_for_inference()
        return net

    def counts(self, batch: Batch) -> Mapping[str, Tensor | int]:
        return self.model_loss.counts(batch)

    def losses(self, outputs: Any, batch: Batch) -> Mapping[str, Tensor]:
        return self.model_loss(outputs, batch)

    def loss_weight(self, term: str) -> float:
        return self.model_loss.term_weights().get(term, 1) * super().loss_weight(term)
