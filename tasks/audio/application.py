"""`predict`, the report's pictures and the demo of the audio task."""

import csv
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import batched, chain
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TextIO

import numpy as np
import torch
from torch import nn

from unraster.array_types import Floats
from unraster.dataloading.audio.clip_table import NO_CALL
from unraster.dataloading.audio.dataset import AudioBatch, context_start, cyclic_slice
from unraster.dataloading.audio.recordings import Recording, list_recordings, open_recordings
from unraster.metrics.audio import AudioPrediction
from unraster.metrics.differences import NO_LABEL
from unraster.runtime.device import autocast
from unraster.runtime.distributed import collectives
from unraster.runtime.files import atomic_write
from unraster.runtime.output_names import name_output_files
from unraster.runtime.spreadsheets import escape_formula
from unraster.tasks.application import Application, Example, Request
from unraster.tasks.audio.task import AudioTask
from unraster.tasks.prediction import Output, PredictionRunner, WorkItem, check_output_suffix
from unraster.tasks.registries import APPLICATIONS
from unraster.tasks.sharding import ReportProgress

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SAMPLES_PER_BATCH = 1 << 20


class WindowPrediction(NamedTuple):
    """What a model predicts for one window of a recording."""

    path: Path
    start: float  # in seconds, to the millisecond
    end: float
    probs: Floats  # (classes,)


@APPLICATIONS.register("audio")
class AudioApplication(Application):
    """Labels each window of recordings of any length, and writes a row for it to a .csv or a .jsonl."""

    legend = "Each picture is what the model hears: time runs to the right, and pitch upwards."
    handles_existing_outputs = True
    task: AudioTask

    def predict(self, net: nn.Module, dtype: torch.dtype, request: Request) -> str:
        check_output_suffix(request, (".csv", ".jsonl"))
        runner = PredictionRunner(request, shared=True)
        num_windows = 0

        def open_input(item: WorkItem) -> list[WorkItem]:
            (recording,) = open_recordings([item.source])
            return [item._replace(size=recording.seconds, input=recording)]

        def predict_file(item: WorkItem, report: ReportProgress) -> list[tuple[Output, list[WindowPrediction]]]:
            nonlocal num_windows
            windows = list(self._predict_windows(net, dtype, item.input, report))
            num_windows += len(windows)
            return [(item.outputs[0], windows)]

        files = runner.check_inputs(request.inputs, list_recordings)
        paths = name_output_files(request.out, [file.stem for file in files], shareable=True)
        items = [WorkItem(file, 0, [Output(path)]) for file, path in zip(files, paths, strict=True)]
        runner.run(runner.check_inputs(items, open_input), predict_file, self._write)
        total = sum(collectives.all_gather(num_windows))
        return runner.summarise(f"{total} window(s) of {len(runner.written_paths)} recording(s)")

    def _predict_windows(
        self, net: nn.Module, dtype: torch.dtype, recording: Recording, report: ReportProgress
    ) -> Iterator[WindowPrediction]:
        """Windows lie end to end. The last is moved back to end with the recording, unless hardly anything is left."""
        task, spec = self.task, self.task.audio_spec
        rate, piece = spec.sample_rate, spec.piece_samples
        total = recording.length(rate)
        all_ends = [min(start + piece, total) for start in range(0, max(total - spec.slack_samples, 1), piece)]
        lengths = [context * piece for context in task.config.output.contexts]
        for ends in batched(all_ends, max(1, _SAMPLES_PER_BATCH // sum(lengths))):  # noqa: B911 (`strict` is too new)
            starts = np.array([[context_start(end, piece, length, total) for length in lengths] for end in ends])
            offset = int(starts.min())
            wave = recording.read(rate, offset, int((starts + lengths).max()))
            crops = [
                cyclic_slice(wave, start, length)
                for window_starts in (starts - offset).tolist()
                for start, length in zip(window_starts, lengths, strict=True)
            ]
            waves = torch.from_numpy(np.concatenate(crops)).view(len(ends), -1)
            with torch.inference_mode(), autocast(task.device, dtype):
                probs = task.forward_contexts(net, waves.to(task.device)).sigmoid()
            for end, row in zip(ends, probs.cpu().numpy(), strict=True):
                yield WindowPrediction(recording.path, round(max(0, end - piece) / rate, 3), round(end / rate, 3), row)
            report(len(ends) / len(all_ends))

    def _predicted_labels(self, probs: Floats) -> list[str]:
        """Return the classes that reach the threshold, the likeliest first."""
        classes = self.task.audio_spec.classes
        return [classes[class_id] for class_id in np.argsort(-probs) if probs[class_id] >= self.task.threshold]

    def _write(self, recordings: Iterable[list[WindowPrediction]], out: Path) -> None:
        windows = chain.from_iterable(recordings)
        with atomic_write(out) as partial, partial.open("w", encoding="utf-8", errors="replace", newline="") as file:
            if out.suffix.lower() == ".csv":
                self._write_csv(windows, file, out.parent)
            else:
                self._write_jsonl(windows, file)

    def _write_csv(self, windows: Iterable[WindowPrediction], file: TextIO, folder: Path) -> None:
        """Write a table that `read_clips` reads back. It splits a cell at spaces only in the column `labels`."""
        classes = self.task.audio_spec.classes
        column, separator = ("label", "; ") if any(" " in name for name in classes) else ("labels", " ")
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["filename", "start", "seconds", column, "best", "score"])
        for path, start, end, probs in windows:
            filename = str(path) if path.is_absolute() else os.path.relpath(path, folder)
            labels = separator.join(self._predicted_labels(probs)) or NO_CALL
            best = classes[probs.argmax()]
            writer.writerow(
                [
                    escape_formula(filename),
                    start,
                    end,
                    escape_formula(labels),
                    escape_formula(best),
                    f"{probs.max():.4f}",
                ]
            )

    def _write_jsonl(self, windows: Iterable[WindowPrediction], file: TextIO) -> None:
        for path, start, end, probs in windows:
            labels = self._predicted_labels(probs)
            scores = dict(zip(self.task.audio_spec.classes, probs.astype(float).round(4).tolist(), strict=True))
            record = {"source": str(path), "start": start, "end": end, "labels": labels, "scores": scores}
            file.write(json.dumps(record) + "\n")

    def examples(self, predictions: AudioPrediction, batch: AudioBatch) -> Iterator[Example]:
        for probs, clip, wave in zip(predictions.probs, predictions.clips, batch.waves, strict=True):
            predicted = self._predicted_labels(probs)
            num_errors = len(set(predicted) ^ set(clip.labels))
            title = clip.recording.path.name
            if clip.span:
                title += f" to {clip.span[1]:g} s"
            title += f": {_format_labels(predicted)}"
            if num_errors:
                title += f", not {_format_labels(clip.labels)}"

            best = self.task.audio_spec.classes[probs.argmax()] if predicted else NO_LABEL
            label_pairs = [(label, label if label in predicted else best) for label in clip.labels]
            if predicted and not clip.labels:
                label_pairs = [(NO_LABEL, best)]
            yield Example(title, num_errors, wave.clone(), label_pairs)

    def labelled(self, batch: AudioBatch) -> Iterator[Example]:
        for clip, wave in zip(batch.clips, batch.waves, strict=True):
            yield Example(f"{clip.recording.path.name}: {_format_labels(clip.labels)}", 0, wave)

    def draw(self, picture: torch.Tensor, axes: Axes) -> None:
        pieces = self.task.mel(picture[None].to(self.task.device))[0]
        axes.imshow(torch.cat(list(pieces), 1).cpu().numpy(), "magma", origin="lower", aspect="auto")
        axes.set_axis_off()

    @staticmethod
    def demo(folder: Path) -> tuple[Mapping[str, object], Path]:
        from unraster.dataloading.audio.synthetic import write_clips, write_soundscapes

        write_clips(folder / "data", count=400, seed=0)
        write_soundscapes(folder / "unseen", count=4, seed=1)
        settings = {
            "data.data_path": folder / "data",
            "data.piece_seconds": 1,
            "data.max_val_samples": 64,
            "model.backbone": "resnet10t",
            "model.pretrained": False,
            "mel.bands": 32,
            "mel.hop": 160,
            "train.max_minutes": 1.2,
        }
        return settings, folder / "unseen"


def _format_labels(labels: Iterable[str]) -> str:
    return " ".join(labels) or NO_CALL
