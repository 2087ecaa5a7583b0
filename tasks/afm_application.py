"""The AFM task as the commands see it: files of stacks in, molecules and pictures out."""

import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from tqdm import tqdm

from ..dataloading.afm import DEMO_DATA, AfmDataset, LabelledFile, checksum, open_splits
from ..dataloading.images import normalise_slices
from ..dataloading.scans import Scans, uniform_windows
from ..dataloading.stack_file import StackFile
from ..errors import InputError
from ..graphs.drawing import Overlay, draw_overlay
from ..graphs.frame import Frame
from ..graphs.graph import Graph
from ..graphs.writing import PICTURE, checked_suffix, destinations, numbered, summary, write_answers
from ..runtime.collectives import from_first_rank
from ..runtime.hardware import autocast
from .afm import AfmBatch, AfmTask
from .application import APPLICATIONS, Application, Example, Request

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BATCH_PIXELS = {"cpu": 32 * 64 * 64, "cuda": 512 * 64 * 64}  # on a CPU, more would spill out of its cache


@APPLICATIONS.register("afm")
class AfmApplication(Application):
    legend = (
        "Each picture is the slice nearest to the sample. Discs and lines are the predicted atoms and bonds; rings "
        "are the true atoms that must be found. White is H, grey C, blue N, red O and green F."
    )
    demo_folders = ()
    task: AfmTask

    def predict(self, net: nn.Module, dtype: torch.dtype, request: Request) -> str:
        checked_suffix(request.out, (".json", ".jsonl", ".xyz", ".sdf", PICTURE))
        return from_first_rank(lambda: self._predict(net, dtype, request))  # a stack takes a millisecond

    def _predict(self, net: nn.Module, dtype: torch.dtype, request: Request) -> str:
        jobs = [self._open(path, request) for path in request.inputs]
        count = sum(len(indices) for _, indices in jobs)
        overlays = (overlay for scans, indices in jobs for overlay in self._overlays(net, dtype, scans, indices))
        with tqdm(overlays, total=count, unit="stack", disable=None, delay=1, leave=False) as counted:
            write_answers(counted, paths := destinations(request.out, numbered(count)))
        return summary(paths)

    def test_set(self, path: Path | None, labels: Path | None) -> AfmDataset:
        if labels:
            raise InputError(f"The labels of stacks are in their own file, {path}. Leave --labels out.")
        data, measured = self.task.config.data, self.task.measured
        if path is None:
            train, val, _ = open_splits(data)
            if checksum(train, val) != measured.checksum:
                raise InputError("The run's training or validation data has changed. Name the data to score on.")
            return val
        file = LabelledFile(path, data, measured.pixel_size)
        file.scans.file.require_slices(measured.slices)
        self.task.require_size(file.scans)
        for note in file.notes:
            print(note, file=sys.stderr)
        return AfmDataset(file)

    def examples(self, predictions: list[tuple[Graph, Graph]], batch: AfmBatch) -> Iterator[Example]:
        frame = Frame(np.zeros(2), np.full(2, self.task.measured.pixel_size))
        for index, image, (candidates, truth) in zip(
            batch.indices.tolist(), _nearest(batch.images), predictions, strict=True
        ):
            molecule = self.task.molecule(candidates)
            tally = self.task.judge(molecule, truth)
            faults = {
                "missed": tally.missed_nodes,
                "false": tally.false_nodes,
                "mislabelled": tally.mislabelled,
                "wrong bonds": tally.false_edges + tally.missed_edges,
            }
            verdict = ", ".join(f"{count} {kind}" for kind, count in faults.items() if count) or "exact"
            picture = Overlay(image.copy(), frame, molecule, truth.subgraph(self.task.required(truth)))
            yield Example(f"{index}: {verdict}", tally.faults, picture)

    def draw(self, picture: Overlay, axes: "Axes") -> None:
        draw_overlay(picture, axes, zoom=True)

    @staticmethod
    def demo(folder: Path) -> tuple[Mapping[str, object], Path]:
        settings = {"data.data_path": DEMO_DATA / "train.h5", "data.max_val_samples": 24, "train.max_minutes": 2}
        settings |= {"train.val_interval": 40}
        return settings, DEMO_DATA / "unseen.h5"

    def _open(self, path: Path, request: Request) -> tuple[Scans, NDArray[np.int64]]:
        file, measured = StackFile(path), self.task.measured
        file.require_slices(measured.slices)
        if (windows := file.windows()) is None:
            if request.pixel_size is None and file.shape != measured.stored_shape:
                raise InputError(f"{path} records no scan window (sw). Give its --pixel-size, in angstrom.")
            if request.pixel_size is None:
                print(
                    f"{path} records no scan window, but is shaped like the training stacks: its pixels are taken "
                    f"to be theirs, {measured.pixel_size:g} angstrom. If they are not, give --pixel-size.",
                    file=sys.stderr,
                )
            origin = self.task.config.data.origin
            windows = uniform_windows(file.samples, request.pixel_size or measured.pixel_size, origin)
        elif request.pixel_size and not windows.has_pixel_size(request.pixel_size):
            raise InputError(f"{path} records scan windows (sw) that --pixel-size contradicts. Leave the flag out.")
        indices = np.arange(file.samples) if request.indices is None else np.array(request.indices)
        if indices.max() >= file.samples:
            raise InputError(f"{path} has {file.samples} samples, so --index takes 0 to {file.samples - 1}.")
        scans = Scans(file, windows, measured.pixel_size)
        self.task.require_size(scans)
        return scans, indices

    def _overlays(
        self, net: nn.Module, dtype: torch.dtype, scans: Scans, indices: NDArray[np.int64]
    ) -> Iterator[Overlay]:
        task = self.task
        for batch, shape in _batches(scans, indices, _BATCH_PIXELS[task.device.type]):
            with torch.inference_mode(), autocast(task.device, dtype):
                images = normalise_slices(scans.read(batch, shape).to(task.device))
                found = net(images).candidates(task.class_names)
            for index, image, candidates in zip(batch.tolist(), _nearest(images), found, strict=True):
                yield Overlay(image, scans.frame[index], task.placed(task.molecule(candidates), scans, index))


def _batches(
    scans: Scans, indices: NDArray[np.int64], pixels: int
) -> Iterator[tuple[NDArray[np.int64], tuple[int, int]]]:
    """Only scans of one shape share a batch, so that none is padded to fit another."""
    for alike in np.split(indices, 1 + np.flatnonzero(np.diff(scans.shapes[indices], axis=0).any(1))):
        rows, columns = scans.shapes[alike[0]].tolist()
        size = max(1, pixels // (rows * columns))
        for start in range(0, len(alike), size):
            yield alike[start : start + size], (rows, columns)


def _nearest(stacks: Tensor) -> NDArray[np.float32]:
    """The slice nearest to the sample, which shows the most."""
    return stacks[:, -1].cpu().numpy()
