"""The DataLoader arguments that keep a run a function of its config and step."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from unraster.configs.schema import Config
from unraster.configs.user_code import is_user_class
from unraster.dataloading.sampling import Draw, StepDataset, TrainingDraws, validation_draws
from unraster.errors import InputError, RunError
from unraster.runtime.distributed.collectives import rank, world_size
from unraster.runtime.distributed.signals import loader_fork_context

type Collate = Callable[[list[Any]], Any]


def training_options(dataset: Any, collate: Collate, config: Config, step: int) -> dict[str, Any]:
    """For this rank's endless loader, which starts after `step` steps."""
    data, parts = config.data, config.train.accumulate
    draws = TrainingDraws(len(dataset), data.batch_size, data.seed, step, parts, rank(), world_size())
    return _options(StepDataset(dataset, collate), draws, data.num_workers)


def validation_options(dataset: Any, collate: Collate, config: Config) -> dict[str, Any]:
    size = config.data.for_validation.batch_size
    samples = 0 if dataset is None else len(dataset)
    # Some of Ignite's own metrics wait for ever if one rank has never updated them.
    if is_user_class(config.task) and 0 < -(-samples // size) < world_size():
        size = samples // world_size()
    if not size:
        raise InputError(f"{world_size()} ranks cannot share {samples} validation sample(s). Start fewer ranks.")
    draws = validation_draws(samples, size, rank(), world_size())
    return _options(StepDataset(dataset, collate), draws, config.data.num_workers)


@contextmanager
def explain_worker_deaths(cure: str) -> Iterator[None]:
    """PyTorch reports a dead loader worker from a signal handler, and so with the traceback of any line at all."""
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
        reported = str(cause).split(". ")[0].strip(". ")
        raise RunError(
            f"A loader worker has died, which often means that memory ran out: {reported}. "
            f"{cure}, perhaps with a lower data.num_workers."
        ) from None


def _options(batches: StepDataset, draws: Iterable[list[Draw]], workers: int) -> dict[str, Any]:
    options = {
        "dataset": batches,
        "batch_sampler": draws,  # Ignite would reseed a plain sampler, and pad it with duplicates
        "collate_fn": _unchanged,
        "generator": torch.Generator(),  # or starting the loader would draw from the global generator
        "num_workers": workers,
        "pin_memory": workers > 0 and torch.cuda.is_available(),
    }
    if workers and sys.platform == "linux":
        # The default differs by launcher. Forked workers start at once and share the parent's memory.
        options["multiprocessing_context"] = loader_fork_context()
    return options


def _unchanged(batches: Any) -> Any:
    return batches
