"""Scoring a trained model on labelled data."""

import heapq
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ignite.engine import Events
from torch.utils.data import DataLoader
from tqdm import tqdm

from unraster.dataloading.loaders import explain_worker_deaths, validation_options
from unraster.dataloading.splits import describe_data_change, fingerprint
from unraster.errors import InputError
from unraster.evaluator import Evaluator
from unraster.graphs.writing import write_pairs
from unraster.runtime.distributed.collectives import all_gather, rank
from unraster.runtime.distributed.launch import silence_ignite
from unraster.tasks.application import Example
from unraster.tasks.load import TrainedModel

_FIRST, _WORST = 12, 50


@dataclass(frozen=True)
class Evaluation:
    scores: dict[str, float]
    scored_on: dict[str, Any]  # the data, the number of its samples, and the tolerances and thresholds
    first: list[Example]
    worst: list[Example]  # only those with a fault
    labels: Counter[tuple[str, str]]  # of all nodes: the true and the predicted
    save_outputs: Callable[[Path], None]  # with `train.save_val`: writes all predictions to files named after a stem


def evaluate(
    model: TrainedModel, data: Path | None, labels: Path | None = None, *, examples: bool = False
) -> Evaluation:
    """With the thresholds that the model stores: nothing is chosen on `data`."""
    silence_ignite()
    task, application = model.task, model.application
    dataset = task.test_set_with_labels(data, labels) if data and labels else task.test_set(data)
    if data is None and model.validated_on and describe_data_change(model.validated_on, fingerprint(dataset)):
        # A split that is made again of other data holds samples that were trained on.
        raise InputError(
            "The run's training or validation data has changed, or --override changes it. Name the data to score on."
        )
    loader = DataLoader(**validation_options(dataset, task.collate, task.config))
    evaluator = Evaluator(task, model.net, model.dtype, calibrate=False, without=application.estimates)
    first, worst, pairs = list[Example](), list[Example](), Counter[tuple[str, str]]()

    def keep_examples() -> None:
        for scored in evaluator.last_passes:
            found = list(application.examples(scored.predictions, scored.batch))
            first.extend(found[: _FIRST - len(first)])
            pairs.update(pair for example in found for pair in example.labels)
            worst[:] = _worst(worst + found)

    if examples:
        evaluator.add_event_handler(Events.ITERATION_COMPLETED, keep_examples)
    with tqdm(total=len(loader), unit="batch", disable=rank() > 0 or None, delay=1, leave=False) as bar:
        evaluator.add_event_handler(Events.ITERATION_COMPLETED, lambda: bar.update())
        with explain_worker_deaths("Run the command again"):
            scores = evaluator.score(loader)
    shares = all_gather((worst, pairs))
    worst, pairs = _worst([each for some, _ in shares for each in some]), sum((some for _, some in shares), Counter())
    scored_on, save = task.scored_on(len(dataset), data), partial(task.save_validation, evaluator.kept_predictions)
    if final := application.final_scores(model.net, model.dtype, dataset):
        scores, save = scores | final.scores, partial(write_pairs, final.pairs)
        scored_on = {"data": scored_on["data"], "samples": len(final.pairs), **final.settings}
    return Evaluation(scores, scored_on | {"model": str(model.path)}, first, worst, pairs, save)


def _worst(examples: list[Example]) -> list[Example]:
    return heapq.nlargest(_WORST, (each for each in examples if each.faults), key=lambda each: each.faults)


def headline(scores: dict[str, float]) -> dict[str, float]:
    """The scores without the loss and its terms, unless there are no others."""
    return {name: value for name, value in scores.items() if not name.startswith("loss")} or scores
