"""Scoring a trained model on labelled data."""

import heapq
import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ignite.engine import Events
from torch.utils.data import DataLoader
from tqdm import tqdm

from ..dataloading.loaders import validation_options
from ..errors import InputError
from ..evaluator import Evaluator
from ..runtime.collectives import rank
from ..runtime.launch import quiet_ignite
from ..tasks.application import Example
from ..tasks.base import fingerprint
from ..tasks.trained import TrainedModel

SHOWN = 12


@dataclass(frozen=True)
class Evaluation:
    scores: dict[str, float]
    samples: int
    first: list[Example]
    worst: list[Example]  # only those with a fault
    kept: list[Any]  # with `train.save_val`: all predictions


def evaluate(
    model: TrainedModel, data: Path | None, labels: Path | None = None, *, examples: bool = False
) -> Evaluation:
    """With the thresholds that the model stores: nothing is chosen on `data`. Each rank has its own examples."""
    quiet_ignite()
    task, application = model.task, model.application
    dataset = application.test_set(data, labels)
    if data is None and model.validated_on and model.validated_on != fingerprint(dataset):
        # A split that is made again of other data holds samples that were trained on.
        raise InputError("The run's training or validation data has changed. Name the data to score on.")
    loader = DataLoader(**validation_options(dataset, task.collate, task.config))
    evaluator = Evaluator(task, model.net, model.dtype, calibrate=False)
    first: list[Example] = []
    worst: list[Example] = []

    def keep_examples() -> None:
        assert isinstance(evaluator.state.output, list)
        for scored in evaluator.state.output:
            found = list(application.examples(scored.predictions, scored.batch))
            first.extend(found[: SHOWN - len(first)])
            faulty = worst + [example for example in found if example.faults]
            worst[:] = heapq.nlargest(SHOWN, faulty, key=lambda example: example.faults)

    if examples:
        evaluator.add_event_handler(Events.ITERATION_COMPLETED, keep_examples)
    with tqdm(total=len(loader), unit="batch", disable=rank() > 0 or None, delay=1, leave=False) as bar:
        evaluator.add_event_handler(Events.ITERATION_COMPLETED, lambda: bar.update())
        scores = evaluator.scores(loader)
    return Evaluation(scores, len(dataset), first, worst, evaluator.kept)


def headline(scores: dict[str, float]) -> dict[str, float]:
    """The scores without the loss and its terms, unless there are no others."""
    return {name: value for name, value in scores.items() if not name.startswith("loss")} or scores


def as_json(scores: dict[str, float], indent: int | None = None) -> str:
    """A score that the data gives no ground for is null, as JSON has no NaN."""
    return json.dumps({name: value if math.isfinite(value) else None for name, value in scores.items()}, indent=indent)
