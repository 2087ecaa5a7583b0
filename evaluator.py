"""The validation engine: a task's loss and metrics over a dataset, with each sample counted once."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from itertools import zip_longest
from typing import Any, NamedTuple

import torch
from ignite.engine import Engine, Events
from ignite.metrics import Metric, MetricsLambda
from torch import nn

from unraster.configs.user_code import is_user_class
from unraster.dataloading.sampling import LoadedStep, StepDataset, validation_draws
from unraster.dataloading.splits import Splits
from unraster.errors import InputError, suggest_name
from unraster.runtime.device import autocast, to_device
from unraster.runtime.distributed import collectives
from unraster.runtime.seeding import Stream, seed_all
from unraster.tasks.base import Task


class EvaluatedPass(NamedTuple):
    """One pass of a validation batch. The engine's output is a list of these."""

    batch: Any
    predictions: Any


class Evaluator(Engine):
    """`net` is the bare model: a wrapper for several ranks would wait for those that have fewer batches."""

    def __init__(
        self,
        task: Task[Any, Any],
        net: nn.Module,
        dtype: torch.dtype,
        *,
        calibrate: bool,
        without: Collection[str] = (),
    ) -> None:
        """`without` names metrics that are not to be computed."""
        super().__init__(self._step)
        self._task, self._net, self._dtype = task, net, dtype
        offered, chosen = task.metrics(calibrate=calibrate), task.config.train.metrics
        for name in set(chosen or ()) - offered.keys():
            raise InputError(f"train.metrics: the task has no metric {name!r}. {suggest_name(name, offered)}")
        self._metrics = {
            name: metric
            for name, metric in offered.items()
            if (chosen is None or name in chosen) and name not in without
        }
        self._fed = list({id(leaf): leaf for metric in self._metrics.values() for leaf in _leaves(metric)}.values())
        self._keeps = task.config.train.save_val
        self.kept: list[Any] = []  # with `train.save_val`: the predictions of all ranks, batch by batch
        self._sums: Counter[str] = Counter()
        self._counts: Counter[str] = Counter()
        self.add_event_handler(Events.ITERATION_COMPLETED, self._update_metrics)

    @property
    def terms(self) -> list[str]:
        """Of the loss, as the task has counted them."""
        return list(self._counts)

    def scores(self, loader: Any) -> dict[str, float]:
        """The same on every rank. All must call it, also those that were dealt no batch."""
        self._run_share(loader)
        return self._reduce()

    def scores_unless(self, stop: Callable[[], bool], loader: Any) -> dict[str, float] | None:
        """None on every rank if `stop` came true on one before it was through. Shares differ, so each asks its own."""
        cut_short = False

        def look() -> None:
            nonlocal cut_short
            if cut_short := stop():
                self.terminate(skip_completed=True)

        with self.add_event_handler(Events.ITERATION_COMPLETED, look):
            self._run_share(loader)
        return None if any(collectives.all_gather(cut_short)) else self._reduce()

    def _run_share(self, loader: Any) -> None:
        collectives.broadcast_buffers(self._net)
        self.kept = []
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
        if self._keeps:  # batches were dealt to the ranks in turn
            rounds = zip_longest(*collectives.all_gather(self.kept), fillvalue=[])
            self.kept = [predictions for batches in rounds for batch in batches for predictions in batch]
        scores = self._mean_losses()
        for name, metric in self._metrics.items():
            value = metric.compute()
            if getattr(value, "ndim", 0):  # such as a precision for each class
                value = {f"{name}_{number}": each for number, each in enumerate(value.flatten())}
            scores |= value if isinstance(value, dict) else {name: value}
        return {name: float(value) for name, value in scores.items()}

    @torch.no_grad()
    def _step(self, _: Engine, loaded: LoadedStep) -> list[EvaluatedPass]:
        task, scored = self._task, []
        (whole,) = loaded.received()
        seed_all(task.device, task.config.data.seed, Stream.VALIDATION, loaded.samples[0])
        for batch in task.passes(to_device(whole, task.device), None):
            with autocast(task.device, self._dtype):
                outputs = task.forward(self._net, batch)
            self._sums.update({name: float(total) for name, total in task.weighted_losses(outputs, batch).items()})
            self._counts.update({name: float(count) for name, count in task.counts(batch).items()})
            scored.append(EvaluatedPass(batch, task.predictions(outputs, batch)))
        if self._keeps:
            self.kept.append(to_device([task.to_save(each.predictions) for each in scored], torch.device("cpu")))
        return scored

    def _update_metrics(self) -> None:
        assert isinstance(self.state.output, list)
        for scored in self.state.output:
            for metric in self._fed:
                given, keys = metric._output_transform(scored.predictions), metric.required_output_keys
                by_name = keys and isinstance(given, Mapping) and given.keys() >= set(keys)
                metric.update(tuple(given[key] for key in keys or ()) if by_name else given)

    def _mean_losses(self) -> dict[str, float]:
        sums: Counter[str] = Counter()
        counts: Counter[str] = Counter()
        for own_sums, own_counts in collectives.all_gather((self._sums, self._counts)):
            sums.update(own_sums)
            counts.update(own_counts)
        weights = self._task.config.train.loss_weights
        terms = {f"loss_{name}": sums[name] / (counts[name] or 1) for name in counts if weights.get(name.lower(), 1)}
        return {"loss": self._task.total(terms), **terms}


def _leaves(metric: Metric) -> Iterator[Metric]:
    """Of a metric that is computed from others, such as F1, those others: each has its own `output_transform`."""
    if not isinstance(metric, MetricsLambda):
        yield metric
        return
    for part in (*metric.args, *metric.kwargs.values()):
        if isinstance(part, Metric):
            yield from _leaves(part)


def check_score_names(task: Task[Any, Any], net: nn.Module, splits: Splits, dtype: torch.dtype) -> None:
    """If the user has named scores or terms, find a misspelt one now and not at the first validation."""
    config = task.config.train
    if (
        config.monitor
        or config.stop_monitor
        or config.loss_weights
        or config.metrics is not None
        or is_user_class(task.config.task)
    ):
        score_one_batch(task, net, splits, dtype)


def score_one_batch(task: Task[Any, Any], net: nn.Module, splits: Splits, dtype: torch.dtype) -> None:
    """Raises InputError if the config names a score or a term that this does not give."""
    config = task.config.train
    watched = {"train.monitor": task.ranked_by, "train.stop_monitor": config.stop_monitor}
    dataset = splits.val if splits.val_samples else splits.train
    draws = validation_draws(len(dataset), task.config.data.for_validation.batch_size)[0]
    evaluator = Evaluator(task, net, dtype, calibrate=False)
    scores = evaluator.scores([StepDataset(dataset, task.collate).__getitems__(draws)])
    for key, monitor in watched.items():
        if monitor and (name := monitor.partition(":")[2]) not in scores and splits.val_samples:
            raise InputError(f"{key} is {monitor}, but validation gives no {name!r}. {suggest_name(name, scores)}")
    terms = {name.lower() for name in evaluator.terms}
    of_recipe = type(config)(max_steps=1).loss_weights  # these may be of parts that this run leaves out
    for name in config.loss_weights.keys() - terms - of_recipe.keys():
        raise InputError(f"train.loss_weights: the loss has no term {name!r}. {suggest_name(name, terms)}")
    if not any(config.loss_weights.get(name, 1) for name in terms - set(task.gauges)):
        raise InputError("train.loss_weights: every term weighs 0, so nothing would be learned. Raise one.")
