"""Ignite metrics for any score that follows from sums or means over the samples of all ranks."""

from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from ignite.metrics import Metric
from numpy.typing import NDArray

from unraster.runtime.distributed.collectives import all_gather

type Sums = NDArray[np.float64]


class SumMetric(Metric):
    """Scores that follow from sums over all batches.

    `batch_sums` takes the evaluator's output and returns an array of sums, or None if it has nothing to add.
    `to_scores` turns the total of those arrays into scores by name.
    """

    def __init__(self, batch_sums: Callable[[Any], Any], to_scores: Callable[[Sums], Mapping[str, float]]) -> None:
        self._batch_sums = batch_sums
        self._to_scores = to_scores
        super().__init__()

    def reset(self) -> None:
        self._sums: Sums | None = None

    def update(self, output: Any) -> None:
        if (sums := self._batch_sums(output)) is not None:
            self._sums = np.asarray(sums, np.float64) + (0 if self._sums is None else self._sums)

    def compute(self) -> dict[str, float]:
        sums_by_rank = [sums for sums in all_gather(self._sums) if sums is not None]
        if not sums_by_rank:
            return {}
        with np.errstate(divide="ignore", invalid="ignore"):  # a score of nothing is NaN
            return {name: float(value) for name, value in self._to_scores(np.sum(sums_by_rank, 0)).items()}


class MeanMetric(Metric):
    """Means over the samples in the evaluator's output, which is a list.

    `measure` returns a sample's value for each of `names`. A name that begins with `max_` gets the maximum instead.
    """

    def __init__(self, measure: Callable[[Any], Sequence[float]], *names: str) -> None:
        self._measure = measure
        self._names = names
        super().__init__()

    def measure_sample(self, sample: Any) -> dict[str, float]:
        """Return one sample's values by name, without adding them to the metric."""
        return dict(zip(self._names, map(float, self._measure(sample)), strict=True))

    def reset(self) -> None:
        self._samples: list[dict[str, float]] = []

    def update(self, output: Any) -> None:
        self._samples += [self.measure_sample(sample) for sample in output]

    def compute(self) -> dict[str, float]:
        samples = [sample for rank_samples in all_gather(self._samples) for sample in rank_samples]
        scores = {}
        for name in self._names:
            values = [sample[name] for sample in samples]
            scores[name] = max(values) if name.startswith("max_") else fmean(values)
        return scores
