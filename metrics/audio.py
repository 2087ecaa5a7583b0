"""The scores of the audio task: BirdCLEF's row-wise F1, and top-1 accuracy."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from unraster.array_types import Floats, Mask
from unraster.dataloading.audio.clip_table import Clip
from unraster.metrics.multilabel_f1 import row_f1

if TYPE_CHECKING:
    from ignite.metrics import Metric


class AudioPrediction(NamedTuple):
    """What a model predicts for a batch of clips."""

    probs: Floats  # (B, classes)
    clips: list[Clip]


def multi_hot(clips: Sequence[Clip], classes: Sequence[str]) -> Mask:
    """Return the clips' labels as a mask of (clips, classes)."""
    return np.array([np.isin(classes, clip.labels) for clip in clips])


def build_audio_metric(
    classes: Sequence[str], thresholds: Sequence[float], on_best_threshold: Callable[[float], None]
) -> Metric:
    """Return a metric that gives `accuracy`, and `f1` at the best of `thresholds`. Of equals, the first is best."""
    from unraster.metrics.pooled import SumMetric  # Ignite is slow to import, and prediction does without

    def sum_batch(prediction: AudioPrediction) -> Floats:
        probs, clips = prediction
        true = multi_hot(clips, classes)
        num_labels = np.array([len(clip.labels) for clip in clips])
        f1_sums = [row_f1(probs >= threshold, true, num_labels - true.sum(1)).sum() for threshold in thresholds]
        if len(classes) == 1:  # a binary detector can also be right about a row without a label
            num_correct = ((probs >= 0.5) == true).sum()
            num_accuracy_rows = len(clips)
        else:
            num_correct = true[np.arange(len(clips)), probs.argmax(1)].sum()
            num_accuracy_rows = int((num_labels > 0).sum())
        return np.array([len(clips), num_accuracy_rows, num_correct, *f1_sums])

    def compute_scores(sums: Floats) -> dict[str, float]:
        num_rows, num_accuracy_rows, num_correct, *f1_sums = sums
        best = int(np.round(f1_sums, 9).argmax())  # rounded, so that the order of the sums breaks no tie
        on_best_threshold(thresholds[best])
        return {"f1": f1_sums[best] / num_rows, "accuracy": num_correct / num_accuracy_rows}

    return SumMetric(sum_batch, compute_scores)
