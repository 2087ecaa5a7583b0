"""The arguments of the DataLoaders, chosen so that a batch depends only on the config and the step."""

import math
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from unraster.configs.schema import Config
from unraster.configs.user_code import is_user_class
from unraster.dataloading.sampling import BatchDraw, Collate, StepDataset, TrainingBatchSampler, validation_draws
from unraster.errors import InputError, RunError
from unraster.runtime.distributed.collectives import rank, world_size
from unraster.runtime.distributed.signals import loader_fork_context


def training_loader_options(dataset: Any, collate: Collate, config: Config, step: int) -> dict[str, Any]:
    """Return the DataLoader arguments of this rank's endless training loader, which starts after `step` steps."""
    data = config.data
    draws = TrainingBatchSampler(
        len(dataset), data.batch_size, data.seed, step, config.train.accumulate, rank(), world_size()
    )
    return _loader_options(StepDataset(dataset, collate), draws, data.num_workers)


def validation_loader_options(dataset: Any, collate: Collate, config: Config) -> dict[str, Any]:
    """Return the DataLoader arguments of this rank's share of `dataset`, which is None in a run without validation."""
    batch_size = config.data.for_validation.batch_size
    samples = 0 if dataset is None else len(dataset)
    # Give every rank a batch: some of Ignite's own metrics wait for ever if one rank has never updated them.
    if is_user_class(config.task) and 0 < math.ceil(samples / batch_size) < world_size():
        batch_size = samples // world_size()
    if not batch_size:
        raise InputError(f"{world_size()} ranks cannot share {samples} validation sample(s). Start fewer ranks.")
    draws = validation_draws(samples, batch_size, rank(), world_size())
    return _loader_options(StepDataset(dataset, collate), draws, config.data.num_workers)


@contextmanager
def explain_worker_deaths(cure: str) -> Iterator[None]:
    """Turn the death of a loader worker during the block into a RunError that ends with the advice `cure`.

    PyTorch reports it from a signal handler, so its own error has the traceback of an unrelated line.
    """
    try:
        try:
            yield
        except ConnectionError, EOFError, FileNotFoundError:
            time.sleep(1)  # the connection to a worker breaks just before the signal of its death arrives
            raise
    except Exception as error:
        cause: BaseException | None = error
        while cause and not (isinstance(cause, RuntimeError) and str(cause).startswith("DataLoader worker (pid")):
            cause = cause.__context__
        if cause is None:
            raise
        first_sentence = str(cause).split(". ")[0].strip(". ")
        raise RunError(
            f"A loader worker has died, which often means that memory ran out: {first_sentence}. "
            f"{cure}, perhaps with a lower data.num_workers."
        ) from None


def _loader_options(dataset: StepDataset, draws: Iterable[list[BatchDraw]], workers: int) -> dict[str, Any]:
    options = {
        "dataset": dataset,
        "batch_sampler": draws,  # Ignite would reseed a plain sampler, and pad it with duplicates
        "collate_fn": _identity,  # `StepDataset` has collated already
        "generator": torch.Generator(),  # or starting the loader would draw from the global generator
        "num_workers": workers,
        "pin_memory": workers > 0 and torch.cuda.is_available(),
    }
    if workers and sys.platform == "linux":
        # The default differs by launcher. Forked workers start at once and share the parent's memory.
        options["multiprocessing_context"] = loader_fork_context()
    return options


def _identity(batches: Any) -> Any:
    return batches
