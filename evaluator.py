"""The validation engine: a task's loss and metrics over a dataset, with each sample counted once."""

from collections import Counter
from collections.abc import Callable
from itertools import zip_longest
from typing import Any, NamedTuple

import torch
from ignite.engine import Engine, Events
from torch import nn

from .dataloading.sampling import Loaded
from .runtime import collectives
from .runtime.hardware import autocast, to_device
from .runtime.seeding import Stream, seed_all
from .tasks.base import Task


class Scored(NamedTuple):
    """One pass of a validation batch. The engine's output is a list of these."""

    batch: Any
    predictions: Any


class Evaluator(Engine):
    """`net` is the bare model: a wrapper for several ranks would wait for those that have fewer batches."""

    def __init__(self, task: Task[Any, Any], net: nn.Module, dtype: torch.dtype, *, calibrate: bool) -> None:
        super().__init__(self._step)
        self._task, self._net, self._dtype = task, net, dtype
        self._metrics = task.metrics(calibrate=calibrate)
        self._keeps = calibrate and task.config.train.save_val
        self.kept: list[Any] = []  # with `train.save_val`: the predictions of all ranks, batch by batch
        self._sums: Counter[str] = Counter()
        self._counts: Counter[str] = Counter()
        self.add_event_handler(Events.ITERATION_COMPLETED, self._update_metrics)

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
        return None if any(collectives.gather(cut_short)) else self._reduce()

    def _run_share(self, loader: Any) -> None:
        collectives.share_buffers(self._net)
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
            rounds = zip_longest(*collectives.gather(self.kept), fillvalue=[])
            self.kept = [predictions for batches in rounds for batch in batches for predictions in batch]
        scores = self._mean_losses()
        for name, metric in self._metrics.items():
            value = metric.compute()
            scores |= value if isinstance(value, dict) else {name: value}
        return {name: float(value) for name, value in scores.items()}

    @torch.no_grad()
    def _step(self, _: Engine, loaded: Loaded) -> list[Scored]:
        task, scored = self._task, []
        (whole,) = loaded.received()
        seed_all(task.device, task.config.data.seed, Stream.VALIDATION, loaded.samples[0])
        for batch in task.passes(to_device(whole, task.device), None):
            with autocast(task.device, self._dtype):
                outputs = task.forward(self._net, batch)
            self._sums.update({name: float(total) for name, total in task.losses(outputs, batch).items()})
            self._counts.update({name: float(count) for name, count in task.counts(batch).items()})
            scored.append(Scored(batch, task.predictions(outputs, batch)))
        if self._keeps:
            self.kept.append(to_device([each.predictions for each in scored], torch.device("cpu")))
        return scored

    def _update_metrics(self) -> None:
        assert isinstance(self.state.output, list)
        for scored in self.state.output:
            for metric in self._metrics.values():
                metric.update(scored.predictions)

    def _mean_losses(self) -> dict[str, float]:
        sums: Counter[str] = Counter()
        counts: Counter[str] = Counter()
        for own_sums, own_counts in collectives.gather((self._sums, self._counts)):
            sums.update(own_sums)
            counts.update(own_counts)
        terms = {f"loss_{name}": total / max(counts[name], 1) for name, total in sums.items()}
        return {"loss": self._task.total(terms), **terms}
