"""The validation engine: a task's loss and metrics over a dataset, with each sample counted once."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import zip_longest
from typing import Any, NamedTuple

import torch
from ignite.engine import Engine, Events
from ignite.metrics import Metric, MetricsLambda
from torch import nn

from unraster.dataloading.sampling import LoadedStep, StepDataset, validation_draws
from unraster.dataloading.splits import Splits
from unraster.errors import InputError, suggest_name
from unraster.runtime.device import autocast, to_device
from unraster.runtime.distributed import collectives
from unraster.runtime.seeding import Stream, seed_all
from unraster.runtime.torch_internals import apply_output_transform
from unraster.tasks.base import Task


class EvaluatedPass(NamedTuple):
    """One pass of a validation batch. The evaluator's `state.output` is a list of these."""

    batch: Any
    predictions: Any


class Evaluator(Engine):
    """Scores `net`, which must not be wrapped in DDP: the wrapper would wait for ranks that have fewer batches.

    With `calibrate`, the task may choose its thresholds on the data. `without` names metrics to leave out.
    """

    def __init__(
        self,
        task: Task[Any, Any],
        net: nn.Module,
        dtype: torch.dtype,
        *,
        calibrate: bool,
        without: Collection[str] = (),
    ) -> None:
        super().__init__(self._step)
        self._task, self._net, self._dtype = task, net, dtype
        offered, chosen = task.metrics(calibrate=calibrate), task.config.train.metrics
        if unknown := sorted(set(chosen or ()) - offered.keys()):
            cure = suggest_name(unknown[0], offered)
            raise InputError(f"train.metrics: the task has no metric {unknown[0]!r}. {cure}")
        self._metrics = {
            name: metric
            for name, metric in offered.items()
            if (chosen is None or name in chosen) and name not in without
        }
        # Two metrics may be computed from the same one, which must be updated only once.
        self._leaf_metrics = {id(leaf): leaf for metric in self._metrics.values() for leaf in _leaf_metrics(metric)}
        self._keeps_predictions = task.config.train.save_val
        self.kept_predictions: list[Any] = []  # with `train.save_val`: those of all ranks, batch by batch
        self._sums: Counter[str] = Counter()
        self._counts: Counter[str] = Counter()
        self.add_event_handler(Events.ITERATION_COMPLETED, self._update_metrics)

    @property
    def term_names(self) -> list[str]:
        """The names of the loss terms that the task has counted in the last validation."""
        return list(self._counts)

    @property
    def last_passes(self) -> list[EvaluatedPass]:
        """The passes of the batch that has just been evaluated."""
        assert isinstance(self.state.output, list)
        return self.state.output

    def score(self, loader: Any) -> dict[str, float]:
        """Return the loss, its terms and the metrics over all ranks. A rank that has no batch must call it too."""
        self._run_own_batches(loader)
        return self._reduce()

    def score_unless_stopped(self, loader: Any, stop_wanted: Callable[[], bool]) -> dict[str, float] | None:
        """Like `score`, but return None on every rank if `stop_wanted` came true on one between its batches."""
        stopped = False

        def check() -> None:
            nonlocal stopped
            if stopped := stop_wanted():
                self.terminate(skip_completed=True)

        with self.add_event_handler(Events.ITERATION_COMPLETED, check):
            self._run_own_batches(loader)
        return None if any(collectives.all_gather(stopped)) else self._reduce()

    def _run_own_batches(self, loader: Any) -> None:
        collectives.broadcast_buffers(self._net)
        self.kept_predictions = []
        self._sums.clear()
        self._counts.clear()
        for metric in self._metrics.values():
            metric.reset()
        was_training = self._net.training
        self._net.eval()
        if len(loader):
            self.run(loader)
        else:  # Ignite refuses an empty loader, but a task's handlers may wait for every rank
            self.fire_event(Events.STARTED)
            self.fire_event(Events.COMPLETED)
        self._net.train(was_training)

    def _reduce(self) -> dict[str, float]:
        if self._keeps_predictions:  # batches were dealt to the ranks in turn
            rounds = zip_longest(*collectives.all_gather(self.kept_predictions), fillvalue=[])
            self.kept_predictions = [predictions for batches in rounds for batch in batches for predictions in batch]
        scores = self._mean_losses()
        for name, metric in self._metrics.items():
            value = metric.compute()
            if getattr(value, "ndim", 0):  # such as a precision for each class
                value = {f"{name}_{index}": element for index, element in enumerate(value.flatten())}
            scores |= value if isinstance(value, dict) else {name: value}
        return {name: float(value) for name, value in scores.items()}

    @torch.no_grad()
    def _step(self, _: Engine, loaded: LoadedStep) -> list[EvaluatedPass]:
        task, passes = self._task, []
        (whole_batch,) = loaded.unwrap()
        seed_all(task.device, task.config.data.seed, Stream.VALIDATION, loaded.samples[0])
        for batch in task.passes(to_device(whole_batch, task.device), None):
            with autocast(task.device, self._dtype):
                outputs = task.forward(self._net, batch)
            self._sums.update({name: float(total) for name, total in task.weighted_losses(outputs, batch).items()})
            self._counts.update({name: float(count) for name, count in task.counts(batch).items()})
            passes.append(EvaluatedPass(batch, task.predictions(outputs, batch)))
        if self._keeps_predictions:
            to_save = [task.to_save(predictions) for _, predictions in passes]
            self.kept_predictions.append(to_device(to_save, torch.device("cpu")))
        return passes

    def _update_metrics(self) -> None:
        for _, predictions in self.last_passes:
            for metric in self._leaf_metrics.values():
                output, keys = apply_output_transform(metric, predictions), metric.required_output_keys
                if keys and isinstance(output, Mapping) and output.keys() >= set(keys):
                    output = tuple(output[key] for key in keys)
                metric.update(output)

    def _mean_losses(self) -> dict[str, float]:
        sums: Counter[str] = Counter()
        counts: Counter[str] = Counter()
        for rank_sums, rank_counts in collectives.all_gather((self._sums, self._counts)):
            sums.update(rank_sums)
            counts.update(rank_counts)
        terms = {f"loss_{name}": sums[name] / (counts[name] or 1) for name in counts if self._task.loss_weight(name)}
        return {"loss": self._task.total_loss(terms), **terms}


def _leaf_metrics(metric: Metric) -> Iterator[Metric]:
    """Yield `metric`, or the metrics that it is computed from, such as the precision and recall of an F1."""
    if not isinstance(metric, MetricsLambda):
        yield metric
        return
    for operand in (*metric.args, *metric.kwargs.values()):
        if isinstance(operand, Metric):
            yield from _leaf_metrics(operand)


def check_score_names(task: Task[Any, Any], net: nn.Module, splits: Splits, dtype: torch.dtype) -> None:
    """If the user has named scores or loss terms, find a misspelt one now and not at the first validation."""
    train = task.config.train
    names_any = train.monitor or train.stop_monitor or train.loss_weights or train.metrics is not None
    if names_any or task.config.user_classes:
        score_one_batch(task, net, splits, dtype)


def score_one_batch(task: Task[Any, Any], net: nn.Module, splits: Splits, dtype: torch.dtype) -> None:
    """Validate on one batch, and raise InputError if the config names a score or a loss term that it does not give."""
    config = task.config.train
    dataset = splits.val if splits.val_samples else splits.train
    draws = validation_draws(len(dataset), task.config.data.for_validation.batch_size)[0]
    evaluator = Evaluator(task, net, dtype, calibrate=False)
    scores = evaluator.score([StepDataset(dataset, task.collate).__getitems__(draws)])
    for key, monitor in {"train.monitor": task.effective_monitor, "train.stop_monitor": config.stop_monitor}.items():
        if monitor and (name := monitor.partition(":")[2]) not in scores and splits.val_samples:
            raise InputError(f"{key} is {monitor}, but validation gives no {name!r}. {suggest_name(name, scores)}")
    terms = {name.lower() for name in evaluator.term_names}
    recipe_terms = type(config)(max_steps=1).loss_weights.keys()  # this run may leave some of them out
    if unknown := sorted(config.loss_weights.keys() - terms - recipe_terms):
        raise InputError(f"train.loss_weights: the loss has no term {unknown[0]!r}. {suggest_name(unknown[0], terms)}")
    if not any(task.loss_weight(name) for name in terms - set(task.gauges)):
        raise InputError("train.loss_weights: every term weighs 0, so nothing would be learned. Raise one.")
