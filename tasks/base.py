"""`Task`: the interface through which the trainer and the evaluator run any job."""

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
    """How far training has come, as `Task.passes` is told."""

    step: int  # optimizer steps done before this one
    total_steps: int | None  # with `train.max_minutes` it is an estimate, and None at the first step
    epoch: int  # counted from 0


class Task[TaskConfig: Config, Batch](ABC):
    """The data, model, loss and metrics of one kind of training. The trainer does everything else.

    A subclass must define `datasets`, `build_model`, `counts`, `forward` and `losses`. See docs/how-to/own-task.md.
    Every rank has an instance of its own, whose methods are called in this order:

        to start training:  datasets, load_state_dict (on a resume), build_model, parameter_groups, metrics, attach
        training step:      collate, passes, counts of all passes, then forward and losses of each
        validation batch:   collate, passes, then forward, losses, counts and predictions of each
        to predict:         load_state_dict, build_model, prepare_for_inference

    Prediction opens no dataset, so whatever the model must know about the data belongs in `state_dict`. A batch is any
    nest of tensors in tuples, lists, mappings and dataclasses. Raise `InputError` for a user's mistake, and it is
    printed without a traceback.
    """

    # The keys that a config of this task may have. `self.config` is an instance of this class.
    schema: ClassVar[type[Config]] = OwnConfig
    # A subclass of `Application`, for `predict` and for pictures. Built-in tasks register theirs instead.
    application: ClassVar[Any] = None
    # The validation score that picks best.pt, as `max:NAME` or `min:NAME`, unless `train.monitor` names another.
    monitor = "min:loss"
    # The keys of `data` that the weights depend on. Like all of `model`, they cannot be overridden after training.
    fixed_data_keys: ClassVar[tuple[str, ...]] = ()
    # Terms of `losses` that have no gradient, such as an accuracy. They are logged, but are no part of `loss`.
    gauges: Sequence[str] = ()

    def __init__(self, config: TaskConfig, device: torch.device) -> None:
        self.config = config
        self.device = device
        # A task that trains in stages sets these two in `passes`. Each stage ranks its own checkpoints, and early
        # stopping waits until no stages are left.
        self.stage = ""
        self.stages_left = 0
        # A task may describe its validation or test data here, where the path alone would not identify it.
        self.scored_data = ""
        # True when a checkpoint is about to fill the model, so that `build_model` need not download pretrained weights.
        self.restored = False

    # Data

    @abstractmethod
    def datasets(self) -> Splits:
        """Open the training and validation data. Check it here, so that bad input fails before training starts.

        The global random generators are seeded alike on all ranks and at every resume, so a random split is safe.
        Read `data.val_path` if it is set, or `unraster evaluate` can score no other data.
        """

    @staticmethod
    def collate(samples: list[Any]) -> Any:
        """Join samples into a batch, by default as PyTorch does. It runs on the CPU, perhaps in a loader worker."""
        return default_collate(samples)

    def passes(self, batch: Batch, progress: Progress | None) -> Sequence[Batch]:
        """Turn a loaded batch, which is on the device, into the batches to run. By default that is the batch itself.

        This is the place for augmentation on the device and for changing `stage`. Each returned batch gets a forward
        and a backward pass, and their gradients add up to one optimizer step. `progress` is None in validation.
        """
        return [batch]

    def test_set(self, path: Path | None) -> Any:
        """Return the dataset that `evaluate` scores: the labelled data in `path`, or else the run's validation data.

        By default this is the validation side of `datasets`, with `path` as `data.val_path`.
        """
        name = type(self).__name__
        dataset = self._validation_data(path or self.config.data.val_path)
        if dataset is None:
            raise InputError(f"{name}.datasets gives no validation data, so there is nothing to score.")
        if path and self._is_unaffected_by_val_path(dataset, path):  # or other data would be scored under its name
            raise InputError(f"{name}.datasets never reads data.val_path, so it cannot score {path}. Have it do so.")
        return dataset

    def test_set_with_labels(self, path: Path, labels: Path) -> Any:
        """Return the dataset of `evaluate --labels`, for a task whose labels may lie apart from their data."""
        raise InputError(f"This task finds its labels in {path}. Leave --labels out.")

    # Model

    @abstractmethod
    def build_model(self) -> nn.Module:
        """Create one module that holds every parameter. The caller seeds the generators and moves it to the device.

        Parameters must be used only inside the module's `forward`, or their gradients are not shared between ranks.
        """

    def adapt_weights(self, model: Any, weights: dict[str, Tensor], state: Mapping[str, Any]) -> dict[str, Tensor]:
        """Return the `weights` of `train.init_from` as they suit `model`, such as with its classes in place of theirs.

        `state` is the `state_dict` of the task that trained them, or empty. Tensors that then differ in name or shape
        are left out.
        """
        return weights

    def compile(self, model: Any, mode: str | None) -> None:
        """Compile the model in place, for `train.compile` or `train.cuda_graphs`. `mode` is that of `torch.compile`.

        Override it to compile only a part, such as a backbone whose shapes never change.
        """
        model.compile(mode=mode)

    def parameter_groups(self, model: nn.Module) -> Mapping[str, Iterable[nn.Parameter]]:
        """Return the parameters to train, in named groups. Each group gets its own optimizer and schedule."""
        return {"main": model.parameters()}

    @abstractmethod
    def forward(self, model: nn.Module, batch: Batch) -> Any:
        """Call `model` once on the batch, and return its outputs for `losses` and `predictions`.

        It runs under autocast. `model` may be wrapped in DistributedDataParallel, so use none of its attributes.
        """

    def prepare_for_inference(self, net: nn.Module) -> nn.Module:
        """Return a loaded model in its fastest form, such as with fused layers. It is never trained or saved again."""
        return net

    # Loss

    @abstractmethod
    def counts(self, batch: Batch) -> Mapping[str, Tensor | int]:
        """Return for each loss term how many items of this batch it sums over: samples, nodes or valid pixels.

        A term is divided by its count over all ranks and passes, so a step is the same however its batch is divided.
        A count may be a sum of weights. All ranks must give the same names, with 0 where they have nothing to count.
        """

    @abstractmethod
    def losses(self, outputs: Any, batch: Batch) -> Mapping[str, Tensor]:
        """Return each loss term as a scalar that is a sum and not a mean, unweighted and named as in `counts`.

        A term with nothing to sum may be left out. It runs outside autocast, so `outputs` may be in half precision.
        """

    def loss_weight(self, term: str) -> float:
        """Return the factor of a loss term, by default from `train.loss_weights`. A factor of 0 leaves the term out."""
        return self.config.train.loss_weights.get(term.lower(), 1)

    def weighted_losses(self, outputs: Any, batch: Batch) -> dict[str, Tensor]:
        """Return the terms of `losses`, each times its `loss_weight`. This is the only place where weights enter."""
        weighted = {}
        for name, total in self.losses(outputs, batch).items():
            if weight := self.loss_weight(name):
                weighted[name] = total if weight == 1 else weight * total
        return weighted

    def total_loss(self, terms: Mapping[str, float]) -> float:
        """Return the `loss` that is logged: the sum of the weighted means `loss_NAME` in `terms`, without `gauges`."""
        return sum(value for name, value in terms.items() if name.removeprefix("loss_") not in self.gauges)

    # Validation

    def predictions(self, outputs: Any, batch: Batch) -> Any:
        """Return what every metric's `update` is given for a batch, such as a pair of predictions and targets."""
        return outputs

    def metrics(self, *, calibrate: bool) -> Mapping[str, Metric]:
        """Create the Ignite metrics of validation, by name. `train.metrics` can pick some of them.

        Each computes a number, a vector or a dict of numbers, and must reduce over the ranks itself, as Ignite's own
        do. `calibrate` is True for validation during training, where the task may tune its thresholds on the data.
        """
        return {}

    @property
    def effective_monitor(self) -> str:
        """The validation score that picks best.pt, as `max:NAME` or `min:NAME`: `train.monitor`, or else `monitor`."""
        return str(self.config.train.to_validation_name(self.config.train.monitor or self.monitor))

    def score_settings(self) -> Mapping[str, Any]:
        """Return the tolerances and thresholds that the metrics now use, by name. They are shown beside every score."""
        return {}

    def describe_scored_data(self, samples: int, path: Path | None = None) -> dict[str, Any]:
        """Describe what was scored, and how: the data in `path` or else the validation data, and `score_settings`."""
        data = self.config.data
        path = path or data.val_path
        held_out = f"the part of {data.data_path or 'the data'} that is held out (data.seed {data.seed})"
        description = self.scored_data or str(path or held_out)
        if path and path.absolute() == data.data_path and path.is_file() and description == str(path):
            description += ", which is the training data"
        return {"data": description, "samples": samples, **self.score_settings()}

    def to_save(self, predictions: Any) -> Any:
        """Return the part of one batch's `predictions` that `train.save_val` keeps in memory for `save_validation`."""
        return predictions

    def save_validation(self, predictions: list[Any], stem: Path) -> None:
        """Write what `to_save` gave for all ranks' batches, to files whose names begin with `stem`. Rank 0 calls it."""
        with atomic_write(stem.with_suffix(".pt")) as partial:
            torch.save(predictions, partial)

    # Events and state

    def attach(self, trainer: Engine, evaluator: Engine) -> None:
        """Add event handlers to the two Ignite engines, on every rank.

        Handlers for the end of a step or an epoch run before validation and saving. STARTED and EPOCH_STARTED fire
        again on a resume. Calling `trainer.terminate()` on all ranks ends the run for good.
        """

    def state_dict(self) -> dict[str, Any]:
        """Return the task's state for a checkpoint, such as class names or thresholds, as plain values and tensors.

        All ranks call it, so it may gather from them. The result of rank 0 is saved.
        """
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore what `state_dict` returned. It is called before `build_model`, both to resume and to predict."""

    def print_notes(self, notes: Iterable[str]) -> None:
        """Print remarks for the user on rank 0. During training, put them in `Splits.notes` to have them logged."""
        if rank() == 0:
            for note in notes:
                print(note, file=sys.stderr)

    def _validation_data(self, val_path: Path | None) -> Any:
        """Return the validation side of a fresh task's `datasets` with this `data.val_path`; None if it is empty."""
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
