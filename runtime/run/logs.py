"""A run's log files: train.log, metrics.jsonl, validation.json and the TensorBoard events."""

import json
import os
import sys
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from torch import Tensor
from tqdm import tqdm

from unraster.runtime.files import write_bytes
from unraster.runtime.run.folder import RunFolder
from unraster.runtime.run.tensorboard import EventWriter
from unraster.runtime.score_text import describe_scoring, finite_or_none

type MetricsLine = Mapping[str, Any]  # one line of metrics.jsonl


class LogFiles:
    """The logs of a run that continues after `step`. Whatever an earlier try logged beyond that point is dropped.

    Everything is flushed at once, so a full disk or a lost lock stops the run there.
    """

    def __init__(self, folder: RunFolder, step: int, *, validation_due: bool) -> None:
        self._folder = folder
        self._last_scoring = ""
        with folder.writing():
            self._metrics = (folder.path / "metrics.jsonl").open("a+b")
            self._text = (folder.path / "train.log").open("a", encoding="utf-8", errors="backslashreplace")
            training_line = self._truncate_metrics(step, validation_due)
            # TensorBoard can only forget whole steps, so the training values of a step that lost its validation
            # are written again.
            self._events = EventWriter(folder.path, step if training_line else step + 1)
            if training_line:
                self._add_scalars(training_line)

    def write_message(self, message: str, *, show: bool = True) -> None:
        """Write a line to train.log and, with `show`, to the terminal above any progress bar."""
        if show:
            with suppress(OSError):  # a terminal that was closed must not cost the last save
                tqdm.write(message, file=sys.stderr)
        with self._folder.writing():
            self._text.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {message}\n")
            self._text.flush()

    def write_metrics(self, lines: Iterable[MetricsLine]) -> None:
        """Write lines to metrics.jsonl and to TensorBoard. A value that is not finite becomes null."""
        with self._folder.writing():
            for line in lines:
                finite = finite_or_none(line)
                self._metrics.write(json.dumps(finite).encode() + b"\n")
                self._add_scalars(finite)
            self._metrics.flush()
            self._events.file.flush()

    def write_validation(self, step: int, scores: Mapping[str, float], scored_on: Mapping[str, Any]) -> None:
        """Log a validation's scores. The terminal shows what they were scored on only when that changes."""
        self.write_metrics([{"step": step} | {f"val_{name}": value for name, value in scores.items()}])
        shown = (f"{name} {value:.4f}" for name, value in scores.items() if not name.startswith("loss_"))
        self.write_message(f"Step {step}, validation: {'  '.join(shown)}")
        scoring = describe_scoring(scored_on)
        self.write_message(scoring, show=scoring != self._last_scoring)
        self._last_scoring = scoring
        with self._folder.writing():
            contents = json.dumps({"step": step, **scored_on}, indent=2)
            write_bytes(self._folder.path / "validation.json", contents.encode())

    def write_picture(self, step: int, png: bytes) -> None:
        """Show a PNG of validation samples in TensorBoard."""
        with self._folder.writing():
            self._events.add_png(step, "val/samples", png)
            self._events.file.flush()

    def write_histograms(self, step: int, tensors: Mapping[str, Tensor]) -> None:
        """Show a histogram of each tensor in TensorBoard, under its name."""
        with self._folder.writing():
            self._events.add_histograms(step, tensors)
            self._events.file.flush()

    def sync(self) -> None:
        """Force the logs to the disk, so that no crash leaves a checkpoint whose steps are missing from them."""
        for file in (self._metrics, self._events.file):
            file.flush()
            os.fsync(file.fileno())

    def close(self) -> None:
        """Close all files."""
        for file in (self._metrics, self._events.file, self._text):
            with suppress(OSError):  # what a full disk has refused, it refuses again
                file.close()

    def _add_scalars(self, line: MetricsLine) -> None:
        scalars = {
            f"val/{name.removeprefix('val_')}" if name.startswith("val_") else f"train/{name}": value
            for name, value in line.items()
            if name != "step" and value is not None
        }
        self._events.add_scalars(line["step"], scalars)

    def _truncate_metrics(self, step: int, validation_due: bool) -> MetricsLine | None:
        """Cut metrics.jsonl back to `step`. If that removes the step's validation, return its training line."""
        self._metrics.seek(0)
        bytes_read = bytes_kept = 0
        previous = training_line = None
        for text in self._metrics:
            bytes_read += len(text)
            try:
                line = json.loads(text)
                logged_step = int(line["step"])
            except ValueError, KeyError, TypeError:  # torn by a crash, or not ours
                continue
            if logged_step == step and validation_due and "val_loss" in line:
                training_line = previous
                break
            if logged_step > step:
                break
            bytes_kept, previous = bytes_read, line
        self._metrics.seek(bytes_kept)
        self._metrics.truncate()
        return training_line
