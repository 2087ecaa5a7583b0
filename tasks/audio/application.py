"""The audio task as the commands see it: recordings of any length in, a row for each window out."""

import csv
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import nn

from unraster.array_types import Floats
from unraster.dataloading.audio.clip_table import SILENCE
from unraster.dataloading.audio.dataset import ClipBatch, context_start, window
from unraster.dataloading.audio.recordings import Recording, open_recordings, recordings_in
from unraster.graphs.writing import destinations
from unraster.metrics.differences import NOTHING
from unraster.runtime.device import autocast
from unraster.runtime.distributed import collectives
from unraster.runtime.files import atomic_write
from unraster.runtime.spreadsheets import as_text
from unraster.tasks.application import Application, Example, Request
from unraster.tasks.audio.task import AudioTask, Heard
from unraster.tasks.prediction import Output, PredictionRunner, WorkItem, check_output_suffix
from unraster.tasks.registries import APPLICATIONS
from unraster.tasks.sharding import ReportProgress

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SAMPLES_AT_ONCE = 1 << 20


class Window(NamedTuple):
    path: Path
    start: float
    end: float
    chances: Floats


@APPLICATIONS.register("audio")
class AudioApplication(Application):
    legend = "Each picture is what the model hears: time runs to the right, and pitch upwards."
    checks_outputs = True
    task: AudioTask

    def predict(self, net: nn.Module, dtype: torch.dtype, request: Request) -> str:
        check_output_suffix(request, (".csv", ".jsonl"))
        runner, windows = PredictionRunner(request, shared=True), 0

        def check(job: WorkItem) -> list[WorkItem]:
            (recording,) = open_recordings([job.source])
            return [job._replace(size=recording.seconds, input=recording)]

        def predict(job: WorkItem, done: ReportProgress) -> list[tuple[Output, list[Window]]]:
            nonlocal windows
            found = list(self._windows(net, dtype, job.input, done))
            windows += len(found)
            return [(job.outputs[0], found)]

        files = runner.checked(request.inputs, lambda path: recordings_in([path]))
        paths = destinations(request.out, [file.stem for file in files], shareable=True)
        planned = [WorkItem(file, 0, [Output(path)]) for file, path in zip(files, paths, strict=True)]
        runner.run(runner.checked(planned, check), predict, self._write)
        return runner.summary(f"{sum(collectives.all_gather(windows))} window(s) of {len(runner.written)} recording(s)")

    def _windows(
        self, net: nn.Module, dtype: torch.dtype, recording: Recording, done: Callable[[float], object]
    ) -> Iterator[Window]:
        """Pieces lie end to end. The last is moved back to end with the recording, unless hardly anything is left."""
        task, (_, rate, piece, _) = self.task, self.task.hearing
        whole, lengths = recording.length(rate), [piece * each for each in task.config.output.contexts]
        ends = [min(end, whole) for end in range(piece, max(whole - piece // 100, 1) + piece, piece)]
        for first in range(0, len(ends), step := max(1, _SAMPLES_AT_ONCE // sum(lengths))):
            some = ends[first : first + step]
            starts = np.array([[context_start(recording, rate, end, piece, each) for each in lengths] for end in some])
            wave = recording.read(rate, low := int(starts.min()), int((starts + lengths).max()))
            crops = [
                np.concatenate([window(wave, *each) for each in zip(row, lengths, strict=True)]) for row in starts - low
            ]
            with torch.inference_mode(), autocast(task.device, dtype):
                chances = task.in_contexts(net, torch.from_numpy(np.stack(crops)).to(task.device)).sigmoid()
            for end, row in zip(some, chances.cpu().numpy(), strict=True):
                yield Window(recording.path, max(0, end - piece) / rate, end / rate, row)
            done(len(some) / len(ends))

    def _names(self, chances: Floats) -> list[str]:
        return [
            self.task.hearing.classes[each] for each in np.argsort(-chances) if chances[each] >= self.task.threshold
        ]

    def _write(self, recordings: Iterable[list[Window]], out: Path) -> None:
        classes, suffix = self.task.hearing.classes, out.suffix.lower()
        # As `read_clips` takes them: under `labels`, a space parts two names.
        column, between = ("label", "; ") if any(" " in name for name in classes) else ("labels", " ")
        with atomic_write(out) as partial, partial.open("w", encoding="utf-8", errors="replace", newline="") as file:
            table = csv.writer(file, lineterminator="\n")
            if suffix == ".csv":
                table.writerow(["filename", "start", "seconds", column, "best", "score"])
            for path, *times, chances in chain.from_iterable(recordings):
                (start, end), names = (round(each, 3) for each in times), self._names(chances)
                if suffix == ".csv":
                    texts = map(as_text, (between.join(names) or SILENCE, classes[chances.argmax()]))
                    name = str(path) if path.is_absolute() else os.path.relpath(path, out.parent)
                    table.writerow([as_text(name), start, end, *texts, f"{chances.max():.4f}"])
                else:
                    scores = dict(zip(classes, chances.astype(float).round(4).tolist(), strict=True))
                    line = {"source": str(path), "start": start, "end": end, "labels": names, "scores": scores}
                    file.write(json.dumps(line) + "\n")

    def examples(self, predictions: Heard, batch: ClipBatch) -> Iterator[Example]:
        for chances, clip, wave in zip(*predictions, batch.waves, strict=True):
            names = self._names(chances)
            heard, true = (" ".join(each) or SILENCE for each in (names, clip.labels))
            place = clip.recording.path.name + (f" to {clip.span[1]:g} s" if clip.span else "")
            title = f"{place}: {heard}" + ("" if set(names) == set(clip.labels) else f", not {true}")
            best = self.task.hearing.classes[chances.argmax()] if names else NOTHING
            labels = [(name, name if name in names else best) for name in clip.labels or [NOTHING] * bool(names)]
            yield Example(title, len(set(names) ^ set(clip.labels)), wave.clone(), labels)

    def labelled(self, batch: ClipBatch) -> Iterator[Example]:
        for clip, wave in zip(batch.clips, batch.waves, strict=True):
            yield Example(f"{clip.recording.path.name}: {' '.join(clip.labels) or SILENCE}", 0, wave)

    def draw(self, picture: torch.Tensor, axes: Axes) -> None:
        pieces = self.task.mel(picture[None].to(self.task.device))[0]
        axes.imshow(torch.cat(list(pieces), 1).cpu().numpy(), "magma", origin="lower", aspect="auto")
        axes.set_axis_off()

    @staticmethod
    def demo(folder: Path) -> tuple[Mapping[str, object], Path]:
        from unraster.dataloading.audio.synthetic import write_clips, write_soundscapes

        write_clips(folder / "data", 400, 0)
        write_soundscapes(folder / "unseen", 4, 1)
        settings = {"data.data_path": folder / "data", "data.piece_seconds": 1, "data.max_val_samples": 64}
        settings |= {"model.backbone": "resnet10t", "model.pretrained": False, "mel.bands": 32, "mel.hop": 160}
        return settings | {"train.max_minutes": 1.2}, folder / "unseen"
