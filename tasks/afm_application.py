"""The AFM task as the commands see it: files of stacks in, molecules and pictures out."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from tqdm import tqdm

from ..configs.elements import SYMBOLS
from ..dataloading.afm import DEMO_DATA, AfmDataset, LabelledFile, checksum, open_splits
from ..dataloading.heights import Wanted
from ..dataloading.images import normalise_slices
from ..dataloading.scans import Scans, assumed_windows
from ..dataloading.stack_arrays import of_array
from ..dataloading.stack_file import StackFile
from ..dataloading.stack_hdf5 import Hdf5Stacks
from ..dataloading.stack_layouts import open_inputs
from ..errors import InputError, require_extra
from ..graphs.drawing import Overlay, draw_overlay
from ..graphs.frame import Frame
from ..graphs.graph import Graph
from ..graphs.writing import NAME, PICTURE, checked_suffix, destinations, numbered, summary, write_answers
from ..metrics.differences import Mark, of_nodes
from ..metrics.graph_scores import MOLECULE_RADIUS
from ..models.portable import Calling, Portable, final_molecule
from ..runtime.collectives import from_first_rank
from ..runtime.hardware import autocast
from .afm import AfmBatch, AfmTask
from .application import APPLICATIONS, Application, Example, Request, Sheet

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BATCH_PIXELS = {"cpu": 32 * 64 * 64, "cuda": 512 * 64 * 64}  # on a CPU, more would spill out of its cache


@APPLICATIONS.register("afm")
class AfmApplication(Application):
    legend = (
        "Each picture is the slice nearest to the sample. Discs and lines are the predicted atoms and bonds; rings "
        "are the true atoms that must be found. White is H, grey C, blue N, red O, green F and Cl, and brown Br."
    )
    demo_folders = ()
    task: AfmTask

    def predict(self, net: nn.Module, dtype: torch.dtype, request: Request) -> str:
        if checked_suffix(request.out, (".json", ".jsonl", ".xyz", ".sdf", PICTURE)) != PICTURE and request.simulate:
            raise InputError("--simulate adds to the picture, so end --out with .png.")
        return from_first_rank(lambda: self._predict(net, dtype, request))  # a stack takes a millisecond

    def _predict(self, net: nn.Module, dtype: torch.dtype, request: Request) -> str:
        jobs = self._jobs(request)
        count = sum(len(indices) for _, indices in jobs)
        read = [file for path in request.inputs for file in (path.iterdir() if path.is_dir() else [path])]
        names = [name for job in jobs for name in _names(*job)] if NAME in str(request.out) else numbered(count)
        paths = destinations(request.out, names, read)
        overlays = (each for job in jobs for each in self._overlays(net, dtype, *job, simulate=request.simulate))
        with tqdm(overlays, total=count, unit="stack", disable=None, delay=1, leave=False) as counted:
            write_answers(counted, paths)
        return summary(paths)

    def answers(self, net: nn.Module, dtype: torch.dtype, request: Request) -> Iterator[Overlay]:
        for job in self._jobs(request):
            yield from self._overlays(net, dtype, *job, simulate=request.simulate)

    def _jobs(self, request: Request) -> list[tuple[Scans, NDArray[np.int64]]]:
        tip, array = self.task.config.data.tip, request.array
        files = open_inputs(request.inputs, tip) if array is None else [of_array(Path("array"), array, tip)]
        return [self._open(file, request) for file in files]

    def test_set(self, path: Path | None, labels: Path | None) -> AfmDataset:
        if labels:
            raise InputError(f"The labels of stacks are in their own file, {path}. Leave --labels out.")
        config, data, measured = self.task.config, self.task.config.data, self.task.measured
        if path is None:
            train, val, _ = open_splits(data)
            if checksum(train, val) != measured.checksum:
                raise InputError("The run's training or validation data has changed. Name the data to score on.")
        else:
            of_run = path.absolute() in (data.data_path, data.val_path)
            inherited = [
                key
                for key in ("z_step", "order", "pixel_size", "origin")
                if not (of_run or config.overrides(f"data.{key}"))
            ]
            file = LabelledFile(
                path, data, measured.pixel_size, measured.slices, self.task.z_steps, ("test", "val"), inherited
            )
            self.task.require_size(file.scans)
            self.task.say(file.notes)
            val = AfmDataset(file)
        self.task.scored = val
        return val

    def examples(self, predictions: list[tuple[Graph, Graph]], batch: AfmBatch) -> Iterator[Example]:
        frame = Frame(np.zeros(2), np.full(2, self.task.measured.pixel_size))
        for index, image, (candidates, truth) in zip(
            batch.indices.tolist(), batch.images.cpu().numpy(), predictions, strict=True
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
            differences = of_nodes(molecule, truth, required := self.task.required(truth), MOLECULE_RADIUS)
            picture = Overlay(image.copy(), frame, molecule, truth.subgraph(required)), differences.marks
            yield Example(f"{index}: {verdict}", tally.faults, picture, differences.labels)

    def labelled(self, batch: AfmBatch) -> Iterator[Example]:
        frame, truths = Frame(np.zeros(2), np.full(2, self.task.measured.pixel_size)), self.task.truths(batch)
        for index, stack, truth in zip(batch.indices.tolist(), batch.images.numpy(), truths, strict=True):
            yield Example(f"sample {index}", 0, (Overlay(stack, frame, truth.subgraph(self.task.required(truth))), []))

    def sheet(self, picture: tuple[Overlay, list[Mark]]) -> Sheet:
        overlay, marks = picture
        (left, bottom), (right, top) = overlay.frame.to_world([[-0.5, -0.5], np.array(overlay.image.shape) - 0.5])
        return Sheet([each.T[::-1] for each in overlay.stack], (left, right, bottom, top), marks)

    def portable(self, net: Any, nodes: int) -> Portable:
        task, measured = self.task, self.task.measured
        if net.fixed_size:
            return super().portable(net, nodes)
        net.fixed_queries = nodes
        module = Calling(net, lambda stacks: final_molecule(net(normalise_slices(stacks)), task.thresholds))
        stack = Hdf5Stacks(DEMO_DATA / "unseen.h5").pixels(np.arange(1))[
            ..., np.linspace(0, 9, measured.slices).astype(int)
        ]
        facts = {
            "input": "(1, heights, x, y), the farthest first",
            "pixel_size": measured.pixel_size,
            "classes": task.class_names.tolist(),
        }
        example = torch.from_numpy(stack).permute(0, 3, 1, 2).float().contiguous()
        example = (
            nn.functional.interpolate(example, [16 * net.encoder.multiple] * 2, mode="bilinear")
            if 48 % net.encoder.multiple
            else example
        )
        outputs = ["kept", "positions", "labels", "scores", "bonds"]
        return Portable(module, example, outputs, facts, dict.fromkeys((2, 3), net.encoder.multiple))

    def draw(self, picture: tuple[Overlay, list[Mark]], axes: "Axes") -> None:
        draw_overlay(picture[0], axes, zoom=True)

    @staticmethod
    def demo(folder: Path) -> tuple[Mapping[str, object], Path]:
        settings = {"data.data_path": DEMO_DATA / "train.h5", "data.max_val_samples": 24, "train.max_minutes": 2}
        settings |= {"train.val_interval": 40}
        return settings, DEMO_DATA / "unseen.h5"

    def _open(self, file: StackFile, request: Request) -> tuple[Scans, NDArray[np.int64]]:
        path, measured, config, notes = file.path, self.task.measured, self.task.config, []
        data = config.data
        # The stored values of these keys tell of the training data, and not of this file.
        size, z_step, order = (
            getattr(request, key) or (getattr(data, key) if config.overrides(f"data.{key}") else None)
            for key in ("pixel_size", "z_step", "order")
        )
        if request.pixel_size_y and not size:
            raise InputError("--pixel-size-y goes with --pixel-size, which is then that along x. Give both.")
        sizes = size and (size, request.pixel_size_y or size)
        if (windows := file.windows()) is None:
            like_training = file.shape == measured.stored_shape and isinstance(file, Hdf5Stacks)
            if not size and (usual := file.usual_window):
                notes.append(
                    f"{path} records no pixel size, so Graph-AFM's is taken: {usual.spacing[0]:.4f} (--pixel-size)."
                )
            elif not size and like_training and not data.model_pixel_size:
                sizes = measured.pixel_size
                notes.append(
                    f"{path} records no scan window, but is shaped like the training stacks: its pixels are taken "
                    f"to be theirs, {sizes:g} angstrom. If they are not, give --pixel-size."
                )
            elif not size:
                raise InputError(f"{path} does not record how large its pixels are. Give --pixel-size, in angstrom.")
            windows = assumed_windows(file, sizes, data.origin, inherited=not config.overrides("data.origin"))
        elif sizes and not windows.has_pixel_size(sizes):
            raise InputError(f"{path} records a scan size that --pixel-size contradicts. Leave the flag out.")
        indices = np.arange(file.samples) if request.indices is None else np.array(request.indices)
        if not 0 <= indices.min() <= indices.max() < file.samples:
            raise InputError(f"{path} has {file.samples} samples, so --index takes 0 to {file.samples - 1}.")
        wanted = Wanted(measured.slices, self.task.z_steps, z_step, order)
        self.task.require_size(scans := Scans(file, windows, measured.pixel_size, wanted))
        self.task.say(notes + scans.heights.notes)
        return scans, indices

    def _overlays(
        self, net: nn.Module, dtype: torch.dtype, scans: Scans, indices: NDArray[np.int64], *, simulate: bool
    ) -> Iterator[Overlay]:
        task = self.task
        for batch, shape in _batches(scans, indices, _BATCH_PIXELS[task.device.type]):
            with torch.inference_mode(), autocast(task.device, dtype):
                images = normalise_slices(scans.read(batch, shape).to(task.device))
                found = task.candidates(net, images)
            for index, stack, candidates in zip(batch.tolist(), images.cpu().numpy(), found, strict=True):
                molecule = task.molecule(candidates)
                again = _simulated(molecule, stack.shape, scans.pixel_size) if simulate else None
                yield Overlay(stack, scans.frame[index], task.placed(molecule, scans, index), simulated=again)


def _names(scans: Scans, indices: NDArray[np.int64]) -> list[str]:
    """The file's or folder's, with each sample's index where there are several."""
    path = scans.file.path.resolve()
    name = path.name if path.is_dir() else f"{path.parent.stem}_{path.name}" if path.parent.is_file() else path.stem
    return (
        [name] * len(indices)
        if len(scans) == 1
        else [f"{name}_{index:0{len(str(len(scans) - 1))}}" for index in indices]
    )


def _simulated(molecule: Graph, shape: tuple[int, ...], pixel_size: float) -> NDArray[np.float32]:
    require_extra("simulate", "ppafm", "pyopencl")
    from ..dataloading.microscope import Microscope, ScanSettings

    if not len(molecule.positions):
        return np.zeros(shape, np.float32)
    microscope = Microscope(ScanSettings(max(shape[1:]), pixel_size, shape[0]))
    numbers = np.array([SYMBOLS.index(label) for label in molecule.labels])
    return np.moveaxis(microscope.image(molecule.positions.astype(float), numbers), -1, 0)[:, : shape[1], : shape[2]]


def _batches(
    scans: Scans, indices: NDArray[np.int64], pixels: int
) -> Iterator[tuple[NDArray[np.int64], tuple[int, int]]]:
    """Only scans of one shape share a batch, so that none is padded to fit another."""
    for alike in np.split(indices, 1 + np.flatnonzero(np.diff(scans.shapes[indices], axis=0).any(1))):
        rows, columns = scans.shapes[alike[0]].tolist()
        size = max(1, pixels // (rows * columns))
        for start in range(0, len(alike), size):
            yield alike[start : start + size], (rows, columns)
