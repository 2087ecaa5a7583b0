"""Batch sampling that depends only on the seed and the step, and not on the number of ranks or loader workers."""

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

type Collate = Callable[[list[Any]], Any]  # joins samples into a batch


@dataclass(frozen=True, eq=False)
class BatchDraw:
    """The samples that were drawn for one batch, and for each the seed of all its random augmentation."""

    indices: NDArray[np.int64]  # (B,) into the dataset
    seeds: NDArray[np.uint64]  # (B,)


class BatchDataset(Dataset[Any], ABC):
    """A dataset that reads a whole batch at once, with no Python loop over samples and no collate function."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, draw: BatchDraw) -> Any:
        """Return the batch of `draw.indices`. All that is random in a sample must follow from its seed."""


def steps_per_epoch(samples: int, batch_size: int) -> int:
    """Return the number of full batches in a dataset. One that is smaller than a batch is repeated to fill one."""
    return max(1, samples // batch_size)


@dataclass(frozen=True)
class TrainingBatchSampler:
    """An endless batch sampler. For each step from `first_step` on, it yields this rank's list of `parts` draws."""

    samples: int  # in the dataset
    batch_size: int  # over all ranks and parts
    seed: int
    first_step: int = 0
    parts: int = 1  # micro-batches whose gradients are accumulated
    rank: int = 0
    ranks: int = 1

    def __iter__(self) -> Iterator[list[BatchDraw]]:
        steps = steps_per_epoch(self.samples, self.batch_size)
        first_epoch, steps_done = divmod(self.first_step, steps)
        # Slot i holds sample i % samples. Seeds go by slot, so a repeated sample gets another augmentation.
        all_slots = np.arange(max(self.samples, self.batch_size))
        for epoch in itertools.count(first_epoch):
            shuffled = np.argsort(derive_seeds(self.seed, Stream.ORDER, epoch, all_slots), kind="stable")
            by_step = shuffled[: steps * self.batch_size].reshape(steps, self.ranks, self.parts, -1)
            slots = by_step[steps_done:, self.rank]  # (steps, parts, samples of a micro-batch)
            seeds = derive_seeds(self.seed, Stream.SAMPLE, epoch, slots)
            for step_indices, step_seeds in zip(slots % self.samples, seeds, strict=True):
                yield [BatchDraw(step_indices[part], step_seeds[part]) for part in range(self.parts)]
            steps_done = 0


def validation_draws(samples: int, batch_size: int, rank: int = 0, ranks: int = 1) -> list[list[BatchDraw]]:
    """Return this rank's validation steps, each a list of one draw. Over all ranks, every sample comes once.

    Whole batches are dealt to the ranks in turn, so the number of ranks changes no sample's batch.
    """
    batches = [np.arange(start, min(start + batch_size, samples)) for start in range(0, samples, batch_size)]
    return [[BatchDraw(indices, derive_seeds(Stream.SAMPLE, indices))] for indices in batches[rank::ranks]]


class LoadedStep(NamedTuple):
    """What a loader over `StepDataset` yields for one step."""

    batches: list[Any]  # one for each draw
    samples: list[int]  # the dataset indices of all those batches
    error: str = ""  # an InputError's message; raised in a loader worker, it would reach the user inside a traceback

    def unwrap(self) -> list[Any]:
        """Return the batches, or raise the InputError that reading them met."""
        if self.error:
            raise InputError(self.error)
        return self.batches


class StepDataset(Dataset[Any]):
    """Lets a DataLoader turn a step's draws into its batches, from a map-style dataset or a `BatchDataset`."""

    def __init__(self, dataset: Any, collate: Collate) -> None:
        self._dataset = dataset
        self._collate = collate

    def __getitems__(self, draws: Sequence[BatchDraw]) -> LoadedStep:
        samples = [index for draw in draws for index in draw.indices.tolist()]
        try:
            return LoadedStep([self._read_batch(draw) for draw in draws], samples)
        except InputError as error:
            return LoadedStep([], samples, str(error))

    def _read_batch(self, draw: BatchDraw) -> Any:
        if isinstance(self._dataset, BatchDataset):
            return self._dataset.read(draw)
        pairs = zip(draw.indices.tolist(), draw.seeds.tolist(), strict=True)
        return self._collate([self._read_sample(index, seed) for index, seed in pairs])

    def _read_sample(self, index: int, seed: int) -> Any:
        seed_host(seed)
        try:
            return self._dataset[index]
        except InputError:
            raise
        except Exception as error:  # the dataset may be a user's, whose readers may raise anything
            frame = traceback.extract_tb(error.__traceback__)[:2][-1]  # the dataset's own, if it is written in Python
            raise InputError(
                f"Cannot read {describe_sample(self._dataset, index)}: {type(error).__name__}: {error} "
                f"({frame.filename}, line {frame.lineno}). Mend it, and go on with --resume auto."
            ) from None


def describe_sample(dataset: Any, index: int) -> str:
    """Name a sample for a message, with the dataset's own `describe_sample(index)` if it has that method."""
    return dataset.describe_sample(index) if hasattr(dataset, "describe_sample") else f"sample {index}"
