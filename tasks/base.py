"""All that the trainer and the evaluator know of a job."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.data import default_collate

from unraster.configs.schema import Config, OwnConfig
from unraster.dataloading.leakage import sample_digest
from unraster.dataloading.splits import Splits
from unraster.errors import InputError
from unraster.runtime.distributed.collectives import rank
from unraster.runtime.files import atomic_write
from unraster.runtime.seeding import Stream, seed_all

if TYPE_CHECKING:  # Ignite takes a second to import, and prediction does without
    from ignite.engine import Engine
    from ignite.metrics import Metric


class Progress(NamedTuple):
    step: int  # optimizer steps done before this one
    total_steps: int | None  # of a `max_minutes` run an estimate, which is None at its first step
    epoch: int  # from 0


class Task[TaskConfig: Config, Batch](ABC):
    """A job's data, model, losses and metrics. A batch is any nest of tensors in named tuples, lists and dicts.

    To train, the trainer calls `datasets`, `load_state_dict` if it resumes, then `build_model`. To predict, only
    the last two are called: whatever the model needs to know about the data belongs in `state_dict`.
    """

    schema: ClassVar[type[Config]] = OwnConfig  # the keys that a config may have
    application: ClassVar[Any] = None  # a user's subclass of `Application`; built-in ones are registered
    monitor = "min:loss"  # the validation value that picks best.pt, unless `train.monitor` names another
    fixed_keys: ClassVar[tuple[str, ...]] = ()  # of `data`, that a trained model cannot change, as with all of `model`
    gauges: Sequence[str] = ()  # terms without a gradient: logged like the others, but no part of `loss`

    def __init__(self, config: TaskConfig, device: torch.device) -> None:
        self.config = config
        self.device = device
        # A task with stages sets these in `passes`. Each ranks its own checkpoints; only the last stops early.
        self.stage, self.stages_left = "", 0
        self.scored_data = ""  # what validation or `evaluate` goes through, where a path alone does not say it
        self.restored = False  # a checkpoint is about to fill the model, so no pretrained weights need be fetched

    @abstractmethod
    def datasets(self) -> Splits:
        """Open and check the data; raise InputError now for whatever would fail later."""

    def test_set(self, path: Path | None) -> Any:
        """Return the dataset that `evaluate` scores: the labelled data in `path`, or else the run's validation data."""
        name, dataset = type(self).__name__, self._validation_data(path or self.config.data.val_path)
        if dataset is None:
            raise InputError(f"{name}.datasets gives no validation data, so there is nothing to score.")
        if path and self._is_unaffected_by_val_path(dataset, path):  # or other data would be scored under its name
            raise InputError(f"{name}.datasets never reads data.val_path, so it cannot score {path}. Have it do so.")
        return dataset

    def test_set_with_labels(self, path: Path, labels: Path) -> Any:
        """Return the dataset of `evaluate --labels`, for a task whose labels may lie apart from their data."""
        raise InputError(f"This task finds its labels in {path}. Leave --labels out.")

    def _validation_data(self, val_path: Path | None) -> Any:
        data = self.config.data.model_copy(update={"val_path": val_path})
        seed_all(self.device, data.seed, Stream.SPLIT)
        splits = type(self)(self.config.model_copy(update={"data": data}), self.device).datasets()
        return splits.val if splits.val_samples else None

    def _is_unaffected_by_val_path(self, dataset: Any, path: Path) -> bool:
        """Whether `datasets` gives the same samples when `data.val_path` names nothing that exists."""
        try:
            other = self._validation_data(path / "missing")
            return len(other) == len(dataset) and sample_digest(other, 0) == sample_digest(dataset, 0)
        except Exception:  # the task's reader may raise anything, and failing is what it should do here
            return False

    @property
    def effective_monitor(self) -> str:
        """The validation score that picks best.pt, as `max:NAME` or `min:NAME`: `train.monitor`, or else `monitor`."""
        return str(self.config.train.to_validation_name(self.config.train.monitor or self.monitor))

    def score_settings(self) -> Mapping[str, Any]:
        """The tolerances and thresholds that the metrics use just now, by name, to be stated beside every score."""
        return {}

    def scored_on(self, samples: int, path: Path | None = None) -> dict[str, Any]:
        """What the scores are of: the data in `path`, or else the run's validation data."""
        data = self.config.data
        path = path or data.val_path
        held_out = f"the part of {data.data_path or 'the data'} that is held out (data.seed {data.seed})"
        source = self.scored_data or str(path or held_out)
        if path and path.absolute() == data.data_path and path.is_file() and source == str(path):
            source += ", which is the training data"
        return {"data": source, "samples": samples, **self.score_settings()}

    def print_notes(self, notes: Iterable[str]) -> None:
        """Outside training, where there is no log."""
        for note in notes if rank() == 0 else ():
            print(note, file=sys.stderr)

    @staticmethod
    def collate(samples: list[Any]) -> Any:
        """Join the samples of a map-style dataset. It runs in loader workers."""
        return default_collate(samples)

    @abstractmethod
    def build_model(self) -> nn.Module:
        """One module that holds every parameter, and uses them only inside its `forward`."""

    def compile(self, model: Any, mode: str | None) -> None:
        """For `train.compile` and `train.cuda_graphs`, in place. A task may compile only a part of its model."""
        model.compile(mode=mode)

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
        """Sums, not means, named as in `counts`; an empty one may be left out. It runs outside autocast."""

    def loss_weight(self, term: str) -> float:
        """Return the factor of a loss term. This is the only place where weights enter; 0 leaves the term out."""
        return self.config.train.loss_weights.get(term.lower(), 1)

    def weighted_losses(self, outputs: Any, batch: Batch) -> dict[str, Tensor]:
        """Return the terms of `losses` times their weights."""
        weighted = {}
        for name, total in self.losses(outputs, batch).items():
            if weight := self.loss_weight(name):
                weighted[name] = total if weight == 1 else weight * total
        return weighted

    def total_loss(self, terms: Mapping[str, float]) -> float:
        """`loss`, from its terms under their logged names."""
        return sum(value for name, value in terms.items() if name.removeprefix("loss_") not in self.gauges)

    def predictions(self, outputs: Any, batch: Batch) -> Any:
        """What the metrics are updated with."""
        return outputs

    def metrics(self, *, calibrate: bool) -> Mapping[str, Metric]:
        """Ignite metrics that give a number or a dict of numbers, reduced over ranks. `train.metrics` picks among them.

        With `calibrate` the data is validation data, on which the task may choose its thresholds.
        """
        return {}

    def to_save(self, predictions: Any) -> Any:
        """For `train.save_val`: what to hold of a batch's predictions until all are there."""
        return predictions

    def save_validation(self, predictions: list[Any], stem: Path) -> None:
        """Write what `to_save` gave for each batch, to files named after `stem`."""
        with atomic_write(stem.with_suffix(".pt")) as partial:
            torch.save(predictions, partial)

    def for_prediction(self, net: nn.Module) -> nn.Module:
        """A trained model in its quickest form. It will not be trained or saved again."""
        return net

    def attach(self, trainer: Engine, evaluator: Engine) -> None:
        """Add event handlers. Those for the end of a step or an epoch run before validation and saving.

        STARTED and EPOCH_STARTED fire again on a resume. `trainer.terminate()`, on all ranks, ends the run for good.
        """

    def state_dict(self) -> dict[str, Any]:
        """Plain values and tensors for the checkpoint. All ranks call it, so it may gather from them."""
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Take back what `state_dict` gave."""
