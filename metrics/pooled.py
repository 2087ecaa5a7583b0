"""Ignite metrics for any score that follows from sums or means over samples."""

from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from ignite.metrics import Metric
from numpy.typing import NDArray

from unraster.runtime.distributed.collectives import all_gather

type Sums = NDArray[np.float64]


class Pooled(Metric):
    """`tally` gives a batch's sums, or None if it has nothing to add; `finish` the scores from those of all ranks."""

    def __init__(self, tally: Callable[[Any], Any], finish: Callable[[Sums], Mapping[str, float]]) -> None:
        self._tally, self._finish = tally, finish
        super().__init__()

    def reset(self) -> None:
        self._sums: Sums | None = None

    def update(self, output: Any) -> None:
        if (sums := self._tally(output)) is not None:
            self._sums = np.asarray(sums, np.float64) + (0 if self._sums is None else self._sums)

    def compute(self) -> dict[str, float]:
        shares = [each for each in all_gather(self._sums) if each is not None]
        with np.errstate(divide="ignore", invalid="ignore"):  # a score of nothing is NaN
            return {name: float(value) for name, value in self._finish(np.sum(shares, 0)).items()} if shares else {}


class Means(Metric):
    """Means over the items of lists, of the values that `measure` gives. Of one called `max_...`, the greatest."""

    def __init__(self, measure: Callable[[Any], Sequence[float]], *names: str) -> None:
        self._measure, self._names = measure, names
        super().__init__()

    def of(self, item: Any) -> dict[str, float]:
        return dict(zip(self._names, map(float, self._measure(item)), strict=True))

    def reset(self) -> None:
        self._items: list[dict[str, float]] = []

    def update(self, output: Any) -> None:
        self._items += map(self.of, output)

    def compute(self) -> dict[str, float]:
        items = [item for share in all_gather(self._items) for item in share]
        return {
            name: (max if name.startswith("max_") else fmean)([item[name] for item in items]) for name in self._names
        }
