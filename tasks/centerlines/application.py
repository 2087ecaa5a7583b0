"""Roads and vessels as the commands see them: image files in, graphs in their coordinates out."""

import math
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np
import torch
from torch import nn

from unraster.array_types import Floats
from unraster.dataloading.centerlines.case import Case
from unraster.dataloading.centerlines.resampled_image import ResampledImage, measure_intensity
from unraster.dataloading.centerlines.targets import PatchBatch
from unraster.dataloading.centerlines.windows import WindowDataset
from unraster.dataloading.io.masks import remove_ignored_parts
from unraster.dataloading.io.rasters import ArrayRaster, Raster, close_files, open_image
from unraster.errors import InputError
from unraster.graphs.coordinates.transforms import to_common_frame
from unraster.graphs.formats import GraphKind, graph_format, writable_suffixes
from unraster.graphs.graph import Graph
from unraster.graphs.plot import axes_for_image, save_png
from unraster.graphs.topology import clip_to_box, contract_chains
from unraster.graphs.writing import PICTURE_SUFFIX
from unraster.metrics.differences import mark_curve_differences
from unraster.models.common.onnx import ExportWrapper, OnnxSpec
from unraster.runtime.device import autocast
from unraster.tasks.application import Application, Example, FinalScores, ReportPanel, Request
from unraster.tasks.centerlines import tiling
from unraster.tasks.centerlines.plot import CenterlinePicture
from unraster.tasks.centerlines.task import CenterlineTask, WindowPrediction
from unraster.tasks.graph_prediction import predict_images, requested_images
from unraster.tasks.registries import APPLICATIONS
from unraster.tasks.sharding import ReportProgress, map_over_ranks

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_REPORT_SLABS = 12
_MAX_PICTURE_SIDE = {2: 2048, 3: 320}  # pixels, by the number of axes
_FAULTLESS_APLS = 0.95  # a window with this score is not listed among the worst


@dataclass(frozen=True, eq=False)
class CenterlinePrediction:
    """The centre lines that were found in an image."""

    image: ResampledImage
    centerlines: Graph  # in the pixels of `image`
    in_pixels: bool  # whether `graph` is wanted in stored pixels, and not in the raster's coordinates

    @property
    def graph(self) -> Graph:
        """The centre lines as they are written to a file."""
        return self.image.to_world(self.centerlines, in_pixels=self.in_pixels)

    def with_graph(self, graph: Graph) -> CenterlinePrediction:
        """Return the same image with another graph, which is in the coordinates of `self.graph`."""
        return replace(self, centerlines=self.image.from_stored(self.image.raster.affine.map_to_image_frame(graph)))

    def draw(self, axes: Axes) -> None:
        """Draw the centre lines over the image."""
        self._make_picture().draw(axes)

    def save_picture(self, stream: IO[bytes]) -> None:
        """Write what `draw` draws as a PNG."""
        picture = self._make_picture()
        axes = axes_for_image(picture.image)
        picture.draw(axes)
        save_png(axes, stream)

    def _make_picture(self) -> CenterlinePicture:
        image = self.image
        shrink = min(1, _MAX_PICTURE_SIDE[len(image.size)] / image.size.max())
        small = ResampledImage(image.raster, image.zoom * shrink, image.stats, image.stats, image.channels)
        graph = self.centerlines.map_points(lambda points: (points + 0.5) * small.size / image.size - 0.5)
        return CenterlinePicture(small.denormalise(small.read_whole().values), graph)


class CenterlineApplication(Application):
    """Prediction, scores of whole images, pictures and export, which are the same for roads and vessels."""

    legend = (
        "Orange lines are the predicted network, with red dots at its junctions and ends; blue is the true one. "
        "A volume is shown by its brightest voxels along z."
    )
    handles_existing_outputs = True
    estimated_metrics = ("network",)
    task: CenterlineTask

    def predict(self, net: nn.Module, dtype: torch.dtype, request: Request) -> str:
        notes: list[str] = []

        def count_pixels(files: tuple[Path, ...]) -> int:
            return math.prod(self._open_raster(files, request).size.tolist())

        def predict_files(files: tuple[Path, ...], report: ReportProgress) -> CenterlinePrediction:
            return self._predict_raster(net, dtype, self._open_raster(files, request), request, notes, report)

        return predict_images(
            request, (*writable_suffixes(GraphKind.CURVES), PICTURE_SUFFIX), count_pixels, predict_files
        )

    def predict_graphs(self, net: nn.Module, dtype: torch.dtype, request: Request) -> Iterator[CenterlinePrediction]:
        def predict_raster(raster: Raster) -> CenterlinePrediction:
            return self._predict_raster(net, dtype, raster, request, notes=[], report=lambda _: None)

        if request.array is not None:
            yield predict_raster(ArrayRaster(request.array, self.task.preprocessing.axes))
        else:
            for files in requested_images(request):
                yield predict_raster(self._open_raster(files, request))

    def predict_candidates(self, net: Any, image: ResampledImage, report: ReportProgress) -> Graph:
        """Return what `task.trace` takes for a whole image: its candidate nodes and scored links, in its pixels."""
        return tiling.predict_candidates(net, image, self.task.cutoffs, self.task.device, report)

    def _given_pixel_size(self, request: Request) -> float | None:
        """The run's `data.image_pixel_size` describes its training files, so it counts only if it is given again."""
        config = self.task.config
        if not request.pixel_size and config.is_overridden("data.image_pixel_size"):
            return config.data.image_pixel_size
        return request.pixel_size

    def _open_raster(self, files: tuple[Path, ...], request: Request) -> Raster:
        preprocessing = self.task.preprocessing
        raster = open_image(files, self.task.config.data.bands)
        if request.pixel_size and preprocessing.uses_recorded_size(raster):
            raise InputError(
                f"{raster.path} records the size of its pixels. Leave {request.option_name('pixel_size')} out."
            )
        preprocessing.require_readable(raster, self._given_pixel_size(request), request.option_name)
        return raster

    def _predict_raster(
        self,
        net: nn.Module,
        dtype: torch.dtype,
        raster: Raster,
        request: Request,
        notes: list[str],
        report: ReportProgress,
    ) -> CenterlinePrediction:
        """`notes` holds what has been printed for earlier rasters, and is not printed again."""
        printed = len(notes)
        stats, pixel_size = measure_intensity(raster), self._given_pixel_size(request)
        image = self.task.preprocessing.resample(raster, stats, pixel_size, notes, request.option_name)
        for note in notes[printed:]:
            print(f"{raster.path}: {note}", file=sys.stderr)
        centerlines = self._find_centerlines(net, dtype, image, report)
        return CenterlinePrediction(image, centerlines, in_pixels=graph_format(request.out).pixels_only)

    def _find_centerlines(
        self, net: nn.Module, dtype: torch.dtype, image: ResampledImage, report: ReportProgress
    ) -> Graph:
        with torch.inference_mode(), autocast(self.task.device, dtype):
            candidates = self.predict_candidates(net, image, report)
        close_files()
        return self.task.trace(candidates, image.size)

    def final_scores(self, net: nn.Module, dtype: torch.dtype, dataset: WindowDataset) -> FinalScores:
        from unraster.metrics import graph_pairs, scoring

        def predict_case(case: Case, report: ReportProgress) -> tuple[Graph, Graph]:
            predicted = self._find_centerlines(net, dtype, case.image, report)
            if not case.is_whole_image:  # the rest of the image may have been trained on
                predicted = contract_chains(clip_to_box(predicted, case.low - 0.5, case.high - 0.5))
            return _labelled_part_in_world(predicted, case), _labelled_part_in_world(contract_chains(case.graph), case)

        config, cases = self.task.config, dataset.cases
        graphs = map_over_ranks(predict_case, cases, [float(case.image.size.prod()) for case in cases])
        # The keys of `score` are in the model's unit, but a graph of an image that records no size is in its pixels.
        _, first_truth = graphs[0]
        resampled_pixel_size = first_truth.attributes.get("pixel_size", 1) / np.median(cases[0].image.zoom)
        scale = resampled_pixel_size / self.task.preprocessing.pixel_size
        snap, spacing = (
            None if length is None else float(length * scale) for length in (config.score.snap, config.score.spacing)
        )
        settings = graph_pairs.ScoreSettings(snap, spacing, crop=config.data.crop_to_labels)
        pairs = graph_pairs.prepare_pairs((to_common_frame(predicted, truth) for predicted, truth in graphs), settings)
        names = scoring.curve_metric_names(pairs)
        tolerances = scoring.describe_tolerances(pairs, names)
        return FinalScores(scoring.compute_scores(pairs, names), tolerances | self.task.cutoff_settings(), graphs)

    def examples(self, predictions: WindowPrediction, batch: PatchBatch) -> Iterator[Example]:
        candidates, truth, window = predictions
        (scores,) = self.task.score_window(predictions, [self.task.cutoffs])
        apls = scores.get("apls", 1.0)
        image = window.image.denormalise(batch.images[0].cpu().numpy())
        picture = CenterlinePicture(image, self.task.trace(candidates, window.size), contract_chains(truth))
        faults = round(1 - apls, 2) if apls < _FAULTLESS_APLS else 0.0
        yield Example(f"{window.name}: window APLS {apls:.2f}", faults, picture)

    def labelled(self, batch: PatchBatch) -> Iterator[Example]:
        window = batch.window
        assert window is not None
        image = window.image.denormalise(batch.images[0].numpy())
        yield Example(window.name, 0, CenterlinePicture(image, contract_chains(window.graph.translate(-window.low))))

    def report_panel(self, picture: CenterlinePicture) -> ReportPanel:
        """A volume's slider goes through slabs of it, and ends at the maximum projection of all."""
        image, truth = picture.image, picture.truth
        assert truth is not None
        if self.task.preprocessing.axes == 3:
            slabs = [*np.array_split(image, min(image.shape[1], _REPORT_SLABS), 1), image]
            frames = [_to_frame(slab.max(1)) for slab in slabs]
        else:
            frames = [_to_frame(image)]
        height, width = image.shape[-2:]
        snap, _ = self.task.tolerances
        return ReportPanel(
            frames, (-0.5, width - 0.5, height - 0.5, -0.5), mark_curve_differences(picture.graph, truth, snap).marks
        )

    def onnx_spec(self, net: Any, nodes: int) -> OnnxSpec:
        """Export only the dense map, as sampling, linking and tracing are done in NumPy."""
        preprocessing, multiple = self.task.preprocessing, net.size_multiple
        facts = {
            "input": "(1, channels, [z,] y, x), standardised",
            "pixel_size": preprocessing.pixel_size,
            "unit": preprocessing.unit,
            "stride": self.task.stride,
            "maps": "(1, *cells, 2 + axes): heat logit, log radius, step to the line; in cells",
        }
        sides = [6 * multiple] * preprocessing.axes
        example = torch.randn(1, preprocessing.channels, *sides, generator=torch.Generator().manual_seed(0))
        free_axes = dict.fromkeys(range(2, example.dim()), multiple)
        return OnnxSpec(ExportWrapper(net, lambda images: [net(images).dense]), example, ["maps"], facts, free_axes)

    def draw(self, picture: CenterlinePicture, axes: Axes) -> None:
        picture.draw(axes)


@APPLICATIONS.register("roads")
class RoadApplication(CenterlineApplication):
    """Adds a demo on generated towns."""

    @staticmethod
    def demo(folder: Path) -> tuple[Mapping[str, object], Path]:
        from unraster.dataloading.centerlines.synthetic.roads import write_roads

        return _prepare_demo(write_roads, folder, count=30)


@APPLICATIONS.register("vessels")
class VesselApplication(CenterlineApplication):
    """Adds a demo on generated vessel trees."""

    @staticmethod
    def demo(folder: Path) -> tuple[Mapping[str, object], Path]:
        from unraster.dataloading.centerlines.synthetic.vessels import write_vessels

        return _prepare_demo(write_vessels, folder, count=20)


def _prepare_demo(write: Callable[..., None], folder: Path, count: int) -> tuple[Mapping[str, object], Path]:
    write(folder / "data", count=count, seed=0)
    write(folder / "unseen", count=8, seed=1)
    settings = {"data.data_path": folder / "data", "train.max_minutes": 1.6, "train.val_interval": 100}
    return settings, folder / "unseen"


def _labelled_part_in_world(graph: Graph, case: Case) -> Graph:
    return remove_ignored_parts(case.image.to_world(graph), case.ignored, case.image.raster.affine)


def _to_frame(image: Floats) -> Floats:
    """From (C, y, x) to RGB (y, x, 3), or to grey (y, x) if there are fewer than three channels."""
    return np.moveaxis(image[:3], 0, -1) if len(image) >= 3 else image[0]
