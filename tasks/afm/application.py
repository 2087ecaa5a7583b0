"""The AFM task as the commands see it: files of stacks in, molecules and pictures out."""

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from unraster.configs.afm.elements import SYMBOLS
from unraster.dataloading.afm.dataset import DEMO_DATA
from unraster.dataloading.afm.frame import Frame
from unraster.dataloading.afm.heights import Wanted
from unraster.dataloading.afm.image_ops import normalise_slices
from unraster.dataloading.afm.readers.arrays import of_array
from unraster.dataloading.afm.readers.base import ReadOptions, StackFile
from unraster.dataloading.afm.readers.hdf5 import Hdf5Stacks
from unraster.dataloading.afm.readers.sources import Source, as_one_series, sources_at
from unraster.dataloading.afm.scans import Scans, assumed_windows
from unraster.errors import InputError, require_extra
from unraster.graphs.formats import GraphKind, writable_suffixes
from unraster.graphs.graph import Graph
from unraster.graphs.writing import NAME, PICTURE, graph_destinations, numbered
from unraster.metrics.differences import Mark, of_nodes
from unraster.metrics.graph_f1 import MOLECULE_RADIUS
from unraster.models.afm.onnx import final_molecule
from unraster.models.afm.propose_refine import EDGE_NEIGHBOURS, ProposeRefine
from unraster.models.common.onnx import ExportWrapper, OnnxSpec
from unraster.runtime.device import autocast
from unraster.tasks.afm.notes import Notes
from unraster.tasks.afm.plot import Overlay, draw_overlay
from unraster.tasks.afm.task import AfmBatch, AfmTask
from unraster.tasks.application import Application, Example, ReportPanel, Request
from unraster.tasks.graph_prediction import GraphPredictionRunner, GraphResult, to_graph_result
from unraster.tasks.prediction import Output, WorkItem
from unraster.tasks.registries import APPLICATIONS
from unraster.tasks.sharding import ReportProgress

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BATCH_PIXELS = {"cpu": 32 * 64 * 64, "cuda": 512 * 64 * 64}  # on a CPU, more would spill out of its cache


@APPLICATIONS.register("afm")
class AfmApplication(Application):
    legend = (
        "Each picture is the slice nearest to the sample. Discs and lines are the predicted atoms and bonds; rings "
        "are the true atoms that must be found. White is H, grey C, blue N, red O, green F and Cl, and brown Br."
    )
    demo_folders, checks_outputs = (), True
    task: AfmTask

    def predict(self, net: nn.Module, dtype: torch.dtype, request: Request) -> str:
        runner = GraphPredictionRunner(request, (*writable_suffixes(GraphKind.MOLECULES), PICTURE))
        notes = Notes(self.task)
        if request.options.simulate and request.out.suffix.lower() != PICTURE:
            raise InputError("--simulate adds to the picture, so end --out with .png.")
        open_source = lru_cache(maxsize=1)(
            lambda source: self._open(source.open(self._options(request)), request, notes)
        )

        def check(source: Source) -> list[WorkItem]:
            scans, indices = open_source(source)
            outputs = [
                Output(Path(name), index) for name, index in zip(_names(scans, indices), indices.tolist(), strict=True)
            ]
            return [WorkItem(source.path, float(scans.shapes[indices].prod(1).sum()), outputs, source)]

        def predict(job: WorkItem, done: ReportProgress) -> Iterator[tuple[Output, GraphResult] | InputError]:
            scans, indices = open_source(job.input)[0], np.array([output.part for output in job.outputs])
            overlays = self._overlays(net, dtype, scans, indices, notes, simulate=request.options.simulate)
            for output, overlay in zip(job.outputs, overlays, strict=True):
                yield overlay if isinstance(overlay, InputError) else to_graph_result(overlay, output)
                done(1 / len(indices))

        series = as_one_series(request.inputs)
        files = [series] if series else runner.checked(request.inputs, sources_at)
        jobs = runner.checked(runner.checked(files, Source.groups), check)
        notes.checked = True
        read = (path for source in files for path in source.slices or [source.path])
        return runner.deliver(_with_destinations(jobs, request, runner), predict, read, notes.repeats)

    def predict_graphs(self, net: nn.Module, dtype: torch.dtype, request: Request) -> Iterator[Overlay]:
        options, notes = self._options(request), Notes(self.task)
        if request.array is None:
            series = as_one_series(request.inputs)
            sources = [series] if series else [source for path in request.inputs for source in sources_at(path)]
            files: Iterable[StackFile] = (group.open(options) for source in sources for group in source.groups())
        else:
            files = [of_array(Path("array"), request.array, options)]
        for file in files:
            for overlay in self._overlays(net, dtype, *self._open(file, request, notes), notes, simulate=False):
                if isinstance(overlay, InputError):
                    raise overlay
                yield overlay

    def _given(self, request: Request, key: str) -> Any:
        """A flag's value, or an override's. The stored value of such a key tells of the training data only."""
        config = self.task.config
        given = request.pixel_size if key == "pixel_size" else getattr(request.options, key, None)
        return given or (getattr(config.data, key) if config.overrides(f"data.{key}") else None)

    def _options(self, request: Request) -> ReadOptions:
        return ReadOptions(self.task.config.data.tip, self._given(request, "axes"), self._given(request, "scan_pass"))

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

    def report_panel(self, picture: tuple[Overlay, list[Mark]]) -> ReportPanel:
        overlay, marks = picture
        (left, bottom), (right, top) = overlay.frame.to_world([[-0.5, -0.5], np.array(overlay.image.shape) - 0.5])
        return ReportPanel([each.T[::-1] for each in overlay.stack], (left, right, bottom, top), marks)

    def onnx_spec(self, net: Any, nodes: int) -> OnnxSpec:
        task, measured = self.task, self.task.measured
        if not isinstance(net, ProposeRefine):
            return super().onnx_spec(net, nodes)
        if nodes <= EDGE_NEIGHBOURS:
            raise InputError(f"--nodes is {nodes}, and an atom is compared with seven others. Give 8 or more.")
        net.fixed_queries = nodes
        module = ExportWrapper(net, lambda stacks: final_molecule(net(normalise_slices(stacks)), task.thresholds))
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
        return OnnxSpec(module, example, outputs, facts, dict.fromkeys((2, 3), net.encoder.multiple))

    def draw(self, picture: tuple[Overlay, list[Mark]], axes: Axes) -> None:
        draw_overlay(picture[0], axes, zoom=True)

    @staticmethod
    def demo(folder: Path) -> tuple[Mapping[str, object], Path]:
        settings = {"data.data_path": DEMO_DATA / "train.h5", "data.max_val_samples": 24, "train.max_minutes": 2}
        settings |= {"train.val_interval": 40}
        return settings, DEMO_DATA / "unseen.h5"

    def _open(self, file: StackFile, request: Request, told: Notes) -> tuple[Scans, NDArray[np.int64]]:
        path, measured, config, notes = file.path, self.task.measured, self.task.config, list(file.notes)
        data = config.data
        size, z_step, order = (self._given(request, key) for key in ("pixel_size", "z_step", "order"))
        if request.options.pixel_size_y and not size:
            raise InputError("--pixel-size-y goes with --pixel-size, which is then that along x. Give both.")
        sizes = size and (size, request.options.pixel_size_y or size)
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
        told.of_input(path, notes + scans.heights.notes)
        return scans, indices

    def _overlays(
        self,
        net: nn.Module,
        dtype: torch.dtype,
        scans: Scans,
        indices: NDArray[np.int64],
        notes: Notes,
        *,
        simulate: bool,
    ) -> Iterator[Overlay | InputError]:
        """One for each of `indices`: its molecule, or why it cannot be read."""
        task = self.task
        for batch, shape in _batches(scans, indices, _BATCH_PIXELS[task.device.type]):
            try:
                stacks = scans.read(batch, shape)
            except InputError as error:
                if len(batch) == 1:
                    yield error
                for alone in batch[:, None] if len(batch) > 1 else ():
                    yield from self._overlays(net, dtype, scans, alone, notes, simulate=simulate)
                continue
            with torch.inference_mode(), autocast(task.device, dtype):
                images = normalise_slices(stacks.to(task.device))
                found = task.candidates(net, images)
            for index, stack, candidates in zip(batch.tolist(), images.cpu().numpy(), found, strict=True):
                molecule = task.molecule(candidates)
                notes.of_molecule(scans.file.path, molecule)
                again = _simulated(molecule, stack.shape, scans.pixel_size) if simulate else None
                yield Overlay(stack, scans.frame[index], task.placed(molecule, scans, index), simulated=again)


def _names(scans: Scans, indices: NDArray[np.int64]) -> list[str]:
    """The file's or folder's, with each sample's index where there are several."""
    path = Path(os.path.abspath(scans.file.path))  # noqa: PTH100 (a link keeps its own name)
    name = path.name if path.is_dir() else f"{path.parent.stem}_{path.name}" if path.parent.is_file() else path.stem
    digits = len(str(len(scans) - 1))
    return [name if len(scans) == 1 else f"{name}_{index:0{digits}}" for index in indices]


def _with_destinations(jobs: list[WorkItem], request: Request, runner: GraphPredictionRunner) -> list[WorkItem]:
    """The outputs of `jobs` have their stacks' names as their paths. Without {name} in `--out`, stacks are numbered."""
    names = [str(output.path) for job in jobs for output in job.outputs]
    if NAME not in str(request.out):
        names = numbered(len(names))
    paths = graph_destinations(request.out, names)
    runner.numbered = NAME not in str(request.out) and len(set(paths)) > 1 and (len(jobs) > 1 or bool(request.indices))
    if runner.numbered and request.skip_existing:
        raise InputError(
            f"The files of {request.out} are numbered, and the numbers change with the inputs, so "
            f"--skip-existing cannot tell which are done. Put {NAME} in --out."
        )
    remaining = iter(paths)
    return [job._replace(outputs=[Output(next(remaining), each.part) for each in job.outputs]) for job in jobs]


def _simulated(molecule: Graph, shape: tuple[int, ...], pixel_size: float) -> NDArray[np.float32]:
    require_extra("simulate", "ppafm", "pyopencl")
    from unraster.dataloading.afm.simulate.microscope import Microscope, ScanSettings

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
