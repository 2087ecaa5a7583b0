"""Scoring a trained model on labelled data."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from ignite.engine import Events
from torch.utils.data import DataLoader
from tqdm import tqdm

from unraster.dataloading.loaders import explain_worker_deaths, validation_loader_options
from unraster.dataloading.splits import close_dataset, describe_data_change, fingerprint
from unraster.errors import InputError
from unraster.evaluator import Evaluator
from unraster.graphs.writing import write_graph_pairs
from unraster.runtime.distributed.collectives import all_gather, rank
from unraster.runtime.distributed.launch import silence_ignite
from unraster.tasks.application import Example
from unraster.tasks.load import TrainedModel

_FIRST_EXAMPLES = 12
_WORST_EXAMPLES = 50


@dataclass
class ReportExamples:
    """The samples that a report shows, and the counts of its confusion matrix."""

    first: list[Example] = field(default_factory=list)  # of this rank
    worst: list[Example] = field(default_factory=list)  # the worst first, and none whose prediction is right
    label_pairs: Counter[tuple[str, str]] = field(default_factory=Counter)  # nodes by true and predicted label

    def update(self, examples: Iterable[Example]) -> None:
        """Take in the examples of one batch."""
        examples = list(examples)
        self.first += examples[: _FIRST_EXAMPLES - len(self.first)]
        self.worst = _select_worst(self.worst + examples)
        self.label_pairs.update(pair for example in examples for pair in example.labels)

    def gather(self) -> None:
        """Merge the worst examples and the label counts of all ranks, which must all call it."""
        worst_by_rank, pairs_by_rank = zip(*all_gather((self.worst, self.label_pairs)), strict=True)
        self.worst = _select_worst(example for worst in worst_by_rank for example in worst)
        self.label_pairs = sum(pairs_by_rank, Counter())


@dataclass(frozen=True)
class Evaluation:
    """The results of `evaluate`."""

    scores: dict[str, float]
    scored_on: dict[str, Any]  # the model, the data, the number of its samples, and the tolerances and thresholds
    examples: ReportExamples
    save_outputs: Callable[[Path], None]  # with `train.save_val`: writes all predictions to files named after a stem


def evaluate(
    model: TrainedModel, data: Path | None, labels: Path | None = None, *, examples: bool = False
) -> Evaluation:
    """Score a model on `data`, or else on its run's validation data. All ranks call it.

    The model's stored thresholds are used, so nothing is tuned on the data. `labels` are those of `data` where they lie
    apart from it. With `examples`, samples are collected for a report.
    """
    silence_ignite()
    task, application = model.task, model.application
    dataset = task.test_set_with_labels(data, labels) if data and labels else task.test_set(data)
    if data is None and model.val_fingerprint and describe_data_change(model.val_fingerprint, fingerprint(dataset)):
        # Splitting changed data anew would put samples that were trained on into the validation side.
        raise InputError(
            "The run's training or validation data has changed, or --override changes it. Name the data to score on."
        )
    loader = DataLoader(**validation_loader_options(dataset, task.collate, task.config))
    evaluator = Evaluator(task, model.net, model.dtype, calibrate=False, without=application.estimated_metrics)
    collected = ReportExamples()

    def collect_examples() -> None:
        for batch, predictions in evaluator.last_passes:
            collected.update(application.examples(predictions, batch))

    if examples:
        evaluator.add_event_handler(Events.ITERATION_COMPLETED, collect_examples)
    with (
        tqdm(total=len(loader), unit="batch", disable=True if rank() > 0 else None, delay=1, leave=False) as bar,
        explain_worker_deaths("Run the command again"),
    ):
        evaluator.add_event_handler(Events.ITERATION_COMPLETED, lambda: bar.update())
        scores = evaluator.score(loader)
    collected.gather()

    scored_on = task.describe_scored_data(len(dataset), data)
    save_outputs = partial(task.save_validation, evaluator.kept_predictions)
    if final := application.final_scores(model.net, model.dtype, dataset):
        scores |= final.scores
        scored_on = {"data": scored_on["data"], "samples": len(final.pairs), **final.settings}
        save_outputs = partial(write_graph_pairs, final.pairs)
    close_dataset(dataset)
    return Evaluation(scores, scored_on | {"model": str(model.path)}, collected, save_outputs)


def headline_scores(scores: dict[str, float]) -> dict[str, float]:
    """Return the scores without the loss and its terms, unless there are no others."""
    return {name: value for name, value in scores.items() if not name.startswith("loss")} or scores


def _select_worst(examples: Iterable[Example]) -> list[Example]:
    wrong = (example for example in examples if example.faults)
    return heapq.nlargest(_WORST_EXAMPLES, wrong, key=lambda example: example.faults)
