"""Which samples make which batch: a function of the seed and the step, whatever the ranks and loader workers."""

import itertools
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import Dataset

from unraster.errors import InputError
from unraster.runtime.seeding import Stream, derive_seeds, seed_host


@dataclass(frozen=True, eq=False)
class Draw:
    """The samples of one batch, and the seed from which each takes all its randomness."""

    indices: NDArray[np.int64]
    seeds: NDArray[np.uint64]


class BatchDataset(Dataset[Any], ABC):
    """A dataset that reads a whole batch at once, with no Python loop over samples and no collate function."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, draw: Draw) -> Any: ...


def steps_per_epoch(samples: int, batch_size: int) -> int:
    """The samples left over sit this epoch out. A set smaller than a batch is repeated to fill one."""
    return max(1, samples // batch_size)


@dataclass(frozen=True)
class TrainingDraws:
    """This rank's part of every step from `first_step` on, without end: a list of `parts` draws a step."""

    samples: int
    batch_size: int  # over all ranks
    seed: int
    first_step: int = 0
    parts: int = 1
    rank: int = 0
    ranks: int = 1

    def __iter__(self) -> Iterator[list[Draw]]:
        steps = steps_per_epoch(self.samples, self.batch_size)
        first_epoch, skipped = divmod(self.first_step, steps)
        for epoch in itertools.count(first_epoch):
            # A repeated sample has a ticket of its own, and so another augmentation.
            tickets = np.arange(max(self.samples, self.batch_size))
            order = np.argsort(derive_seeds(self.seed, Stream.ORDER, epoch, tickets), kind="stable")
            order = order[: steps * self.batch_size]
            mine = order.reshape(steps, self.ranks, self.parts, -1)[skipped:, self.rank]
            for step, seeds in zip(mine, derive_seeds(self.seed, Stream.SAMPLE, epoch, mine), strict=True):
                yield [Draw(part % self.samples, own) for part, own in zip(step, seeds, strict=True)]
            skipped = 0


def validation_draws(samples: int, batch_size: int, rank: int = 0, ranks: int = 1) -> list[list[Draw]]:
    """Each sample once. Whole batches are dealt to the ranks, so their number changes no sample's batch."""
    batches = [np.arange(start, min(start + batch_size, samples)) for start in range(0, samples, batch_size)]
    return [[Draw(indices, derive_seeds(Stream.SAMPLE, indices))] for indices in batches[rank::ranks]]


class LoadedStep(NamedTuple):
    """What a loader over `StepDataset` gives for a step."""

    batches: list[Any]
    samples: list[int]  # of all those batches, as indices into the dataset
    error: str = ""  # raised in a loader worker, it would reach the user wrapped in a traceback

    def unwrap(self) -> list[Any]:
        if self.error:
            raise InputError(self.error)
        return self.batches


class StepDataset(Dataset[Any]):
    """Lets a DataLoader turn a step's draws into its batches, from either kind of dataset."""

    def __init__(self, dataset: Any, collate: Callable[[list[Any]], Any]) -> None:
        self._dataset = dataset
        self._collate = collate

    def __getitems__(self, draws: Sequence[Draw]) -> LoadedStep:
        samples = [index for draw in draws for index in draw.indices.tolist()]
        try:
            return LoadedStep([self._read(draw) for draw in draws], samples)
        except InputError as error:
            return LoadedStep([], samples, str(error))

    def _read(self, draw: Draw) -> Any:
        if isinstance(self._dataset, BatchDataset):
            return self._dataset.read(draw)
        samples = []
        for index, seed in zip(draw.indices.tolist(), draw.seeds.tolist(), strict=True):
            seed_host(seed)
            try:
                samples.append(self._dataset[index])
            except InputError:
                raise
            except Exception as error:  # the dataset may be anyone's, and its readers raise what they like
                place = traceback.extract_tb(error.__traceback__)[:2][-1]
                raise InputError(
                    f"Cannot read {describe_sample(self._dataset, index)}: {type(error).__name__}: {error} "
                    f"({place.filename}, line {place.lineno}). Mend it, and go on with --resume auto."
                ) from None
        return self._collate(samples)


def describe_sample(dataset: Any, index: int) -> str:
    """A sample as its user would find it. A dataset can say that itself, with a method `describe_sample(index)`."""
    return dataset.describe_sample(index) if hasattr(dataset, "describe_sample") else f"sample {index}"
