"""The AFM task as the commands see it: files of stacks in, molecules and pictures out."""

import os
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from unraster.configs.afm.elements import SYMBOLS
from unraster.dataloading.afm.dataset import DEMO_DATA
from unraster.dataloading.afm.frame import Frame
from unraster.dataloading.afm.image_ops import normalise_slices
from unraster.dataloading.afm.measured import open_inputs
from unraster.dataloading.afm.readers.base import Source
from unraster.dataloading.afm.readers.hdf5 import Hdf5Stacks
from unraster.dataloading.afm.readers.sources import as_one_series, find_sources, open_source, split_into_groups
from unraster.dataloading.afm.scans import Scans
from unraster.errors import InputError
from unraster.graphs.formats import GraphKind, writable_suffixes
from unraster.graphs.graph import Graph
from unraster.graphs.writing import PICTURE_SUFFIX, name_graph_files
from unraster.metrics.differences import Mark, mark_node_differences
from unraster.metrics.graph_f1 import MOLECULE_RADIUS
from unraster.models.afm.base import AfmModel
from unraster.models.afm.onnx import PaddedMolecule, apply_thresholds
from unraster.models.common.onnx import ExportWrapper, OnnxSpec
from unraster.runtime.device import autocast
from unraster.runtime.output_names import NAME_PLACEHOLDER, make_numbered_names
from unraster.tasks.afm.inputs import InputOpener, OpenedInput
from unraster.tasks.afm.notes import InputNotes
from unraster.tasks.afm.plot import Comparison, Overlay, draw_overlay
from unraster.tasks.afm.task import AfmBatch, AfmTask, to_scan_frame
from unraster.tasks.application import Application, Example, ReportPanel, Request
from unraster.tasks.graph_prediction import GraphPredictionRunner, GraphResult, to_graph_result
from unraster.tasks.prediction import Output, WorkItem
from unraster.tasks.registries import APPLICATIONS
from unraster.tasks.sharding import ReportProgress

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_BATCH_PIXELS = {"cpu": 32 * 64 * 64, "cuda": 512 * 64 * 64}  # on a CPU, more would spill out of its cache


class AfmPicture(NamedTuple):
    """The picture of an `Example`."""

    overlay: Overlay
    marks: list[Mark]  # what is right and wrong in it


@APPLICATIONS.register("afm")
class AfmApplication(Application):
    """Prediction, pictures, ONNX export and the demo of the AFM task."""

    legend = (
        "Each picture is the slice nearest to the sample. Discs and lines are the predicted atoms and bonds; rings "
        "are the true atoms that must be found. White is H, grey C, blue N, red O, green F and Cl, and brown Br."
    )
    demo_folders = ()
    handles_existing_outputs = True
    task: AfmTask

    def predict(self, net: nn.Module, dtype: torch.dtype, request: Request) -> str:
        if request.options.simulate and request.out.suffix.lower() != PICTURE_SUFFIX:
            raise InputError(f"{request.option_name('simulate')} adds to the picture, so end --out with .png.")
        runner = GraphPredictionRunner(request, (*writable_suffixes(GraphKind.MOLECULES), PICTURE_SUFFIX))
        opener = InputOpener(self.task, request)
        notes = InputNotes(self.task.print_notes)

        @lru_cache(maxsize=1)  # a lone input is opened once, to be checked and predicted on
        def open_input(source: Source) -> OpenedInput:
            return opener.open(open_source(source, opener.read_options))

        def check(source: Source) -> list[WorkItem]:
            scans, indices, input_notes = open_input(source)
            notes.add(source.path, input_notes)
            names = _name_samples(scans, indices)
            outputs = [Output(Path(name), index) for name, index in zip(names, indices.tolist(), strict=True)]
            return [WorkItem(source.path, float(scans.shapes[indices].prod(1).sum()), outputs, source)]

        def predict_item(item: WorkItem, report: ReportProgress) -> Iterator[tuple[Output, GraphResult] | InputError]:
            scans = open_input(item.input).scans
            indices = np.array([output.part for output in item.outputs])
            overlays = self._predict_samples(net, dtype, scans, indices, notes, simulate=request.options.simulate)
            for output, overlay in zip(item.outputs, overlays, strict=True):
                yield overlay if isinstance(overlay, InputError) else to_graph_result(overlay, output)
                report(1 / len(indices))

        series = as_one_series(request.inputs)
        sources = [series] if series else runner.check_inputs(request.inputs, find_sources)
        items = runner.check_inputs(runner.check_inputs(sources, split_into_groups), check)
        items = _assign_output_paths(items, request, runner)
        input_files = (path for source in sources for path in source.slice_files or [source.path])
        return runner.run_and_summarise(items, predict_item, input_files, notes.summarise_repeats)

    def predict_graphs(self, net: nn.Module, dtype: torch.dtype, request: Request) -> Iterator[Overlay]:
        opener = InputOpener(self.task, request)
        notes = InputNotes(self.task.print_notes)
        files = open_inputs(request.inputs, request.array, opener.read_options)
        for scans, indices, input_notes in map(opener.open, files):
            notes.add(scans.file.path, input_notes)
            for overlay in self._predict_samples(net, dtype, scans, indices, notes, simulate=False):
                if isinstance(overlay, InputError):
                    raise overlay
                yield overlay

    def examples(self, predictions: list[tuple[Graph, Graph]], batch: AfmBatch) -> Iterator[Example]:
        stacks = batch.images.cpu().numpy()
        for index, stack, (candidates, truth) in zip(batch.indices.tolist(), stacks, predictions, strict=True):
            molecule = self.task.select_molecule(candidates)
            counts = self.task.count_matches(molecule, truth)
            faults = {
                "missed": counts.missed_nodes,
                "false": counts.false_nodes,
                "mislabelled": counts.mislabelled,
                "wrong bonds": counts.false_edges + counts.missed_edges,
            }
            summary = ", ".join(f"{count} {kind}" for kind, count in faults.items() if count) or "exact"
            required = self.task.required_atoms(truth)
            differences = mark_node_differences(molecule, truth, required, MOLECULE_RADIUS)
            overlay = Overlay(stack.copy(), self._batch_frame(), molecule, truth.subgraph(required))
            picture = AfmPicture(overlay, differences.marks)
            yield Example(f"{index}: {summary}", counts.faults, picture, differences.labels)

    def labelled(self, batch: AfmBatch) -> Iterator[Example]:
        truths = self.task.true_molecules(batch)
        for index, stack, truth in zip(batch.indices.tolist(), batch.images.numpy(), truths, strict=True):
            overlay = Overlay(stack, self._batch_frame(), truth.subgraph(self.task.required_atoms(truth)))
            yield Example(f"sample {index}", 0, AfmPicture(overlay, []))

    def report_panel(self, picture: AfmPicture) -> ReportPanel:
        overlay = picture.overlay
        return ReportPanel([image.T[::-1] for image in overlay.stack], overlay.extent, picture.marks)

    def draw(self, picture: AfmPicture, axes: Axes) -> None:
        draw_overlay(picture.overlay, axes, zoom=True)

    def onnx_spec(self, net: Any, nodes: int) -> OnnxSpec:
        task = self.task
        multiple = net.prepare_for_export(nodes) if isinstance(net, AfmModel) else None
        if multiple is None:
            return super().onnx_spec(net, nodes)
        module = ExportWrapper(net, lambda stacks: apply_thresholds(net(normalise_slices(stacks)), task.thresholds))
        facts = {
            "input": "(1, heights, x, y), the farthest first",
            "pixel_size": task.stats.pixel_size,
            "classes": task.class_names.tolist(),
        }
        example = _example_stack(task.stats.slices, multiple)
        return OnnxSpec(module, example, list(PaddedMolecule._fields), facts, dict.fromkeys((2, 3), multiple))

    @staticmethod
    def demo(folder: Path) -> tuple[Mapping[str, object], Path]:
        settings = {
            "data.data_path": DEMO_DATA / "train.h5",
            "data.max_val_samples": 24,
            "train.max_minutes": 2,
            "train.val_interval": 40,
        }
        return settings, DEMO_DATA / "unseen.h5"

    def _batch_frame(self) -> Frame:
        """The positions of a batch count from its first pixel."""
        return Frame(np.zeros(2), np.full(2, self.task.stats.pixel_size))

    def _predict_samples(
        self,
        net: nn.Module,
        dtype: torch.dtype,
        scans: Scans,
        indices: NDArray[np.int64],
        notes: InputNotes,
        *,
        simulate: bool,
    ) -> Iterator[Overlay | InputError]:
        """Yield, for each of `indices`, its molecule over its stack, or why it cannot be read."""
        task = self.task
        for batch, shape in _split_into_batches(scans, indices, _BATCH_PIXELS[task.device.type]):
            try:
                stacks = scans.read(batch, shape)
            except InputError as error:
                if len(batch) == 1:
                    yield error
                else:  # one by one, so that only the bad samples are lost
                    for single in batch[:, None]:
                        yield from self._predict_samples(net, dtype, scans, single, notes, simulate=simulate)
                continue
            with torch.inference_mode(), autocast(task.device, dtype):
                images = normalise_slices(stacks.to(task.device))
                graphs = task.find_candidates(net, images)
            for index, stack, candidates in zip(batch.tolist(), images.cpu().numpy(), graphs, strict=True):
                molecule = task.select_molecule(candidates)
                notes.warn_of_gaps(scans.file.path, molecule)
                comparison = _fit_to_stack(molecule, stack, scans, index, task) if simulate else None
                if simulate and comparison is None:
                    notes.add(scans.file.path, [f"{scans.file.path} has nothing to simulate, or too many atoms."])
                yield Overlay(
                    stack, scans.frame[index], to_scan_frame(molecule, scans.locate(index)), comparison=comparison
                )


def _name_samples(scans: Scans, indices: NDArray[np.int64]) -> list[str]:
    """Name each sample after its file or folder, with its index where there are several."""
    path = Path(os.path.abspath(scans.file.path))  # noqa: PTH100 (a link keeps its own name)
    if path.is_dir():
        name = path.name
    elif path.parent.is_file():  # a group in an HDF5 file
        name = f"{path.parent.stem}_{path.name}"
    else:
        name = path.stem
    digits = len(str(len(scans) - 1))
    return [name if len(scans) == 1 else f"{name}_{index:0{digits}}" for index in indices]


def _assign_output_paths(items: list[WorkItem], request: Request, runner: GraphPredictionRunner) -> list[WorkItem]:
    """Replace the samples' names in the outputs by their paths. Without {name} in `--out`, samples are numbered."""
    names = [str(output.path) for item in items for output in item.outputs]
    uses_names = NAME_PLACEHOLDER in str(request.out)
    paths = name_graph_files(request.out, names if uses_names else make_numbered_names(len(names)))
    runner.has_numbered_outputs = not uses_names and len(set(paths)) > 1 and (len(items) > 1 or bool(request.indices))
    if runner.has_numbered_outputs and request.skip_existing:
        raise InputError(
            f"The files of {request.out} are numbered, and the numbers change with the inputs, so "
            f"--skip-existing cannot tell which are done. Put {NAME_PLACEHOLDER} in --out."
        )
    remaining = iter(paths)
    return [item._replace(outputs=[Output(next(remaining), output.part) for output in item.outputs]) for item in items]


def _split_into_batches(
    scans: Scans, indices: NDArray[np.int64], max_pixels: int
) -> Iterator[tuple[NDArray[np.int64], tuple[int, int]]]:
    """Yield each batch's indices and shape. Only scans of one shape share a batch, so that none is padded."""
    shape_changes = 1 + np.flatnonzero(np.diff(scans.shapes[indices], axis=0).any(1))
    for same_shape in np.split(indices, shape_changes):
        rows, columns = scans.shapes[same_shape[0]].tolist()
        size = max(1, max_pixels // (rows * columns))
        for start in range(0, len(same_shape), size):
            yield same_shape[start : start + size], (rows, columns)


def _fit_to_stack(
    molecule: Graph, stack: NDArray[np.float32], scans: Scans, index: int, task: AfmTask
) -> Comparison | None:
    """Fit the simulation of a predicted molecule to its stack of (heights, x, y). None if that cannot be done."""
    from unraster.dataloading.afm.fit.fitting import fit_in_place  # numba and RDKit are slow to import
    from unraster.dataloading.afm.fit.ranking import MAX_ATOMS
    from unraster.dataloading.afm.fit.target import prepare_target
    from unraster.dataloading.afm.simulate.sites import TIPS
    from unraster.dataloading.afm.simulate.structures import complete_geometry

    heights = scans.heights.model_heights(index)
    is_measured = np.append(True, np.diff(heights) < 0)  # and not a repeat of the slice before
    frame = Frame(np.zeros(2), np.full(2, scans.pixel_size))
    target = prepare_target(stack[is_measured], heights[is_measured], frame)
    if target is None or not 0 < len(molecule.positions) <= MAX_ATOMS:
        return None
    target = target.around(molecule.positions[:, :2].astype(float))
    numbers = np.array([SYMBOLS.index(label) for label in molecule.labels])
    fit = fit_in_place(
        complete_geometry(molecule.positions.astype(float), numbers), target, TIPS[task.config.simulation.tip]
    )
    return Comparison(
        target.contrast, target.match_contrast(fit.images), np.flatnonzero(is_measured)[target.slice_numbers], fit.score
    )


def _example_stack(slices: int, multiple: int) -> Tensor:
    """Return a demo stack of (1, slices, x, y) to trace and check an export with. Its sides divide by `multiple`."""
    file = Hdf5Stacks(DEMO_DATA / "unseen.h5")
    stack = file.pixels(np.arange(1))[..., np.linspace(0, file.slices - 1, slices).astype(int)]
    example = torch.from_numpy(stack).permute(0, 3, 1, 2).float().contiguous()
    if any(side % multiple for side in file.shape):
        return nn.functional.interpolate(example, [16 * multiple] * 2, mode="bilinear")
    return example
