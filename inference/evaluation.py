"""Scoring a trained model on labelled data."""

import heapq
import json
import math
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ignite.engine import Events
from torch.utils.data import DataLoader
from tqdm import tqdm

from ..dataloading.loaders import validation_options
from ..errors import InputError
from ..evaluator import Evaluator
from ..runtime.collectives import gather, rank
from ..runtime.launch import quiet_ignite
from ..tasks.application import Example
from ..tasks.base import fingerprint
from ..tasks.trained import TrainedModel

_FIRST, _WORST = 12, 50


@dataclass(frozen=True)
class Evaluation:
    scores: dict[str, float]
    samples: int
    first: list[Example]
    worst: list[Example]  # only those with a fault
    labels: Counter[tuple[str, str]]  # of all nodes: the true and the predicted
    kept: list[Any]  # with `train.save_val`: all predictions


def evaluate(
    model: TrainedModel, data: Path | None, labels: Path | None = None, *, examples: bool = False
) -> Evaluation:
    """With the thresholds that the model stores: nothing is chosen on `data`."""
    quiet_ignite()
    task, application = model.task, model.application
    dataset = application.test_set(data, labels)
    if data is None and model.validated_on and model.validated_on != fingerprint(dataset):
        # A split that is made again of other data holds samples that were trained on.
        raise InputError(
            "The run's training or validation data has changed, or --override changes it. Name the data to score on."
        )
    loader = DataLoader(**validation_options(dataset, task.collate, task.config))
    evaluator = Evaluator(task, model.net, model.dtype, calibrate=False)
    first, worst, pairs = list[Example](), list[Example](), Counter[tuple[str, str]]()

    def keep_examples() -> None:
        assert isinstance(evaluator.state.output, list)
        for scored in evaluator.state.output:
            found = list(application.examples(scored.predictions, scored.batch))
            first.extend(found[: _FIRST - len(first)])
            pairs.update(pair for example in found for pair in example.labels)
            worst[:] = _worst(worst + found)

    if examples:
        evaluator.add_event_handler(Events.ITERATION_COMPLETED, keep_examples)
    with tqdm(total=len(loader), unit="batch", disable=rank() > 0 or None, delay=1, leave=False) as bar:
        evaluator.add_event_handler(Events.ITERATION_COMPLETED, lambda: bar.update())
        scores = evaluator.scores(loader)
    shares = gather((worst, pairs))
    worst, pairs = _worst([each for some, _ in shares for each in some]), sum((some for _, some in shares), Counter())
    return Evaluation(scores, len(dataset), first, worst, pairs, evaluator.kept)


def _worst(examples: list[Example]) -> list[Example]:
    return heapq.nlargest(_WORST, (each for each in examples if each.faults), key=lambda each: each.faults)


def headline(scores: dict[str, float]) -> dict[str, float]:
    """The scores without the loss and its terms, unless there are no others."""
    return {name: value for name, value in scores.items() if not name.startswith("loss")} or scores


def as_json(scores: dict[str, float], indent: int | None = None) -> str:
    """A score that the data gives no ground for is null, as JSON has no NaN."""
    return json.dumps({name: value if math.isfinite(value) else None for name, value in scores.items()}, indent=indent)
