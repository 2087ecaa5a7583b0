"""All that the trainer, the evaluator and the commands know of a job."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.utils.data import default_collate

from ..configs.schema import Config
from ..registry import Registry
from ..runtime.files import replacing

if TYPE_CHECKING:  # Ignite and matplotlib take seconds to import, and prediction needs neither
    from ignite.engine import Engine
    from ignite.metrics import Metric
    from matplotlib.axes import Axes

TaskConfig = TypeVar("TaskConfig", bound=Config)
Batch = TypeVar("Batch")


@dataclass(frozen=True)
class Splits:
    """Two map-style datasets or `BatchDataset`s. A map-style one may use the global random generators freely.

    A dataset may have `describe_sample(index)`, to name a sample in messages, and `checksums()`, a dict of numbers by
    what they cover ("labels"), for a resume to tell that its contents have changed.
    """

    train: Any
    val: Any
    notes: list[str] = field(default_factory=list)  # what the log should say about the data
    val_weight: float = 1.0  # how many training samples a validation sample is as large as

    @cached_property
    def fingerprint(self) -> dict[str, dict[str, Any]]:
        return {
            part: {"samples": len(data), "checksums": data.checksums() if hasattr(data, "checksums") else {}}
            for part, data in (("training", self.train), ("validation", self.val))
        }


class Progress(NamedTuple):
    step: int  # optimizer steps done before this one
    total_steps: int | None  # None while `max_minutes` is being measured
    epoch: int  # from 0


class Task(ABC, Generic[TaskConfig, Batch]):
    """A job's data, model, losses and metrics. A batch is any nest of tensors in named tuples, lists and dicts.

    To train, the trainer calls `datasets`, `load_state_dict` if it resumes, then `build_model`. To predict, only
    the last two are called: whatever the model needs to know about the data belongs in `state_dict`.
    """

    # The validation value that picks best.pt, and whether more of it is better.
    monitor: ClassVar[str] = "loss"
    higher_is_better: ClassVar[bool] = False
    gauges: Sequence[str] = ()  # terms without a gradient: logged like the others, but no part of `loss`

    def __init__(self, config: TaskConfig, device: torch.device) -> None:
        self.config = config
        self.device = device

    @abstractmethod
    def datasets(self) -> Splits:
        """Open and check the data; raise InputError now for whatever would fail later."""

    @staticmethod
    def collate(samples: list[Any]) -> Any:
        """Join the samples of a map-style dataset. It runs in loader workers."""
        return default_collate(samples)

    @abstractmethod
    def build_model(self) -> nn.Module:
        """One module that holds every parameter, and uses them only inside its `forward`."""

    def parameter_groups(self, model: nn.Module) -> Mapping[str, Iterable[nn.Parameter]]:
        """Each named group gets an optimizer and a schedule of its own."""
        return {"main": model.parameters()}

    def passes(self, batch: Batch, progress: Progress | None) -> Sequence[Batch]:
        """What to run for a batch that is on the device; `progress` is None in validation.

        The place for batched augmentation and for stages. Each item gets a forward and a backward pass, and the
        gradients add up to one optimizer step.
        """
        return [batch]

    @abstractmethod
    def counts(self, batch: Batch) -> Mapping[str, Tensor | int]:
        """For each loss term, how many things of this pass it is a sum over: samples, atoms, valid pixels.

        A term is divided by its count over all ranks and passes, so the step is the same however a batch is cut up.
        All ranks give the same names, with 0 where they have nothing to count.
        """

    @abstractmethod
    def forward(self, model: nn.Module, batch: Batch) -> Any:
        """Call the model, once. It runs under autocast, and the model may be wrapped for several ranks."""

    @abstractmethod
    def losses(self, outputs: Any, batch: Batch) -> Mapping[str, Tensor]:
        """Weighted sums, not means, named as in `counts`; an empty one may be left out. It runs outside autocast."""

    def total(self, terms: Mapping[str, float]) -> float:
        """`loss`, from its terms under their logged names."""
        return sum(value for name, value in terms.items() if name.removeprefix("loss_") not in self.gauges)

    def predictions(self, outputs: Any, batch: Batch) -> Any:
        """What the metrics are updated with."""
        return outputs

    def metrics(self, *, calibrate: bool) -> Mapping[str, "Metric"]:
        """Ignite metrics that give a number or a dict of numbers, reduced over ranks.

        With `calibrate` the data is validation data, on which the task may choose its thresholds.
        """
        return {}

    def save_validation(self, predictions: list[Any], stem: Path) -> None:
        """For `train.save_val`: write what `predictions` gave for each batch, to files named after `stem`."""
        with replacing(stem.with_suffix(".pt")) as partial:
            torch.save(predictions, partial)

    def for_prediction(self, net: nn.Module) -> nn.Module:
        """A trained model in its quickest form. It will not be trained or saved again."""
        return net

    def attach(self, trainer: "Engine", evaluator: "Engine") -> None:
        """Add event handlers. Those for the end of a step or an epoch run before validation and saving.

        STARTED and EPOCH_STARTED fire again on a resume. `trainer.terminate()`, on all ranks, ends the run for good.
        """

    def state_dict(self) -> dict[str, Any]:
        """Plain values and tensors for the checkpoint. All ranks call it, so it may gather from them."""
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take back what `state_dict` gave."""


class Request(NamedTuple):
    """What `unraster predict` was asked for."""

    inputs: Sequence[Path]
    out: Path  # its suffix picks the format
    indices: Sequence[int] | None = None  # of each input's samples; None for all
    pixel_size: float | None = None  # for inputs that record none


class Example(NamedTuple):
    """One scored sample, for a report."""

    title: str
    faults: int  # 0 for a right answer
    picture: Any  # whatever `Application.draw` takes


class Application(ABC):
    """A task's second interface: what `predict`, `evaluate` and `demo` need beyond training."""

    legend: ClassVar[str]  # how to read what `draw` draws
    demo_folders: ClassVar[tuple[str, ...]] = ("data", "unseen")  # that `demo` generates

    def __init__(self, task: Any) -> None:
        self.task = task

    @abstractmethod
    def predict(self, net: nn.Module, dtype: torch.dtype, request: Request) -> str:
        """Read the inputs, write the answers, and say in a line what was written. All ranks call it."""

    @abstractmethod
    def test_set(self, path: Path | None, labels: Path | None) -> Any:
        """A labelled dataset from `path`, and `labels` if they are apart; without one, the run's validation data."""

    @abstractmethod
    def examples(self, predictions: Any, batch: Any) -> Iterator[Example]:
        """Each sample of a batch, given what `Task.predictions` made of it."""

    @abstractmethod
    def draw(self, picture: Any, axes: "Axes") -> None: ...

    @staticmethod
    @abstractmethod
    def demo(folder: Path) -> tuple[list[str], Path]:
        """The overrides that train on demo data, and unseen data to show. Data may be generated into `folder`."""


_JOBS = ("afm", "networks", "scenes")
TASKS: Registry[type[Task[Any, Any]]] = Registry("task", tuple(f"{__package__}.{name}" for name in _JOBS))
APPLICATIONS: Registry[type[Application]] = Registry(
    "task", tuple(f"{__package__}.{name}_application" for name in _JOBS)
)
