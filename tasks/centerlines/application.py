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

from unraster.dataloading.centerlines.case import Site
from unraster.dataloading.centerlines.patches import Windows
from unraster.dataloading.centerlines.resampled_image import Canvas, measure_levels
from unraster.dataloading.centerlines.targets import PatchBatch
from unraster.dataloading.io.masks import labelled_part
from unraster.dataloading.io.rasters import ArrayRaster, Raster, close_files, open_image
from unraster.errors import InputError
from unraster.graphs.coordinates.affine import METRES
from unraster.graphs.coordinates.transforms import comparable
from unraster.graphs.formats import GraphKind, graph_format, writable_suffixes
from unraster.graphs.graph import Graph
from unraster.graphs.plot import canvas_for, save
from unraster.graphs.topology import clipped, contracted
from unraster.graphs.writing import PICTURE
from unraster.metrics.differences import of_curves
from unraster.models.common.onnx import ExportWrapper, OnnxSpec
from unraster.runtime.device import autocast
from unraster.tasks.application import Application, Example, FinalScores, ReportPanel, Request
from unraster.tasks.centerlines import tiling
from unraster.tasks.centerlines.plot import NetworkPicture
from unraster.tasks.centerlines.task import CenterlineTask, Seen
from unraster.tasks.graph_prediction import predict_images, requested_images
from unraster.tasks.registries import APPLICATIONS
from unraster.tasks.sharding import map_over_ranks

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SLABS = 12
_LARGEST_PICTURE = {2: 2048, 3: 320}  # pixels along a side


@dataclass(frozen=True, eq=False)
class Traced:
    canvas: Canvas
    network: Graph  # in the pixels of `canvas`
    in_pixels: bool

    @property
    def graph(self) -> Graph:
        return self.canvas.placed(self.network, in_pixels=self.in_pixels)

    def showing(self, graph: Graph) -> Traced:
        return replace(self, network=self.canvas.from_stored(self.canvas.raster.affine.located(graph)))

    def picture(self) -> NetworkPicture:
        canvas = self.canvas
        shrink = min(1, _LARGEST_PICTURE[len(canvas.size)] / canvas.size.max())
        small = Canvas(canvas.raster, canvas.zoom * shrink, canvas.own_levels, canvas.own_levels, canvas.channels)
        graph = self.network.mapped(lambda points: (points + 0.5) * small.size / canvas.size - 0.5)
        return NetworkPicture(small.in_colour(small.read(0 * small.size, small.size).values), graph)

    def draw(self, axes: Axes) -> None:
        self.picture().draw(axes)

    def save_picture(self, stream: IO[bytes]) -> None:
        picture = self.picture()
        picture.draw(axes := canvas_for(picture.image))
        save(axes, stream)


class NetworkApplication(Application):
    legend = (
        "Orange lines are the predicted network, with red dots at its junctions and ends; blue is the true one. "
        "A volume is shown by its brightest voxels along z."
    )
    checks_outputs, estimates = True, ("network",)
    task: CenterlineTask

    def predict(self, net: nn.Module, dtype: torch.dtype, request: Request) -> str:
        notes: list[str] = []
        return predict_images(
            request,
            (*writable_suffixes(GraphKind.CURVES), PICTURE),
            lambda files: math.prod(self._opened(files, request).size.tolist()),
            lambda files, done: self._traced(net, dtype, self._opened(files, request), request, notes, done),
        )

    def predict_graphs(self, net: nn.Module, dtype: torch.dtype, request: Request) -> Iterator[Traced]:
        rasters = (self._opened(files, request) for files in requested_images(request))
        for raster in rasters if request.array is None else [ArrayRaster(request.array, self.task.sight.axes)]:
            yield self._traced(net, dtype, raster, request, [], lambda _: None)

    def _pixel_size(self, request: Request) -> float | None:
        config = self.task.config
        return request.pixel_size or (
            config.data.image_pixel_size if config.overrides("data.image_pixel_size") else None
        )

    def _opened(self, files: tuple[Path, ...], request: Request) -> Raster:
        raster = open_image(files, self.task.config.data.bands)
        if request.pixel_size and {raster.affine.unit, self.task.sight.unit} <= METRES.keys():
            raise InputError(f"{raster.path} records the size of its pixels. Leave --pixel-size out.")
        self.task.sight.check(raster, self._pixel_size(request))
        return raster

    def _traced(
        self,
        net: nn.Module,
        dtype: torch.dtype,
        raster: Raster,
        request: Request,
        notes: list[str],
        done: Callable[[float], object],
    ) -> Traced:
        said = len(notes)
        canvas = self.task.sight.canvas(raster, measure_levels(raster), self._pixel_size(request), notes)
        for note in notes[said:]:
            print(f"{raster.path}: {note}", file=sys.stderr)
        return Traced(canvas, self._network(net, dtype, canvas, done), graph_format(request.out).pixels_only)

    def _network(self, net: nn.Module, dtype: torch.dtype, canvas: Canvas, done: Callable[[float], object]) -> Graph:
        """The final answer, in the pixels of `canvas`."""
        with torch.inference_mode(), autocast(self.task.device, dtype):
            candidates = self.candidates(net, canvas, done)
        close_files()
        return self.task.networks(candidates, canvas.size, [self.task.cutoffs])[0]

    def candidates(self, net: Any, canvas: Canvas, done: Callable[[float], object]) -> Graph:
        return tiling.candidates(net, canvas, self.task.cutoffs, done)

    def final_scores(self, net: nn.Module, dtype: torch.dtype, dataset: Windows) -> FinalScores:
        from unraster.metrics import scoring

        config, sites = self.task.config, dataset.sites
        sizes = [float(site.canvas.size.prod()) for site in sites]
        graphs = map_over_ranks(lambda site, report: self._final_pair(net, dtype, site, report), sites, sizes)
        # The keys are in the model's unit. A graph of an image that records no size is in its pixels.
        to_graph = (
            graphs[0][1].attributes.get("pixel_size", 1) / np.median(sites[0].canvas.zoom) / self.task.sight.pixel_size
        )
        snap, spacing = (each and float(each * to_graph) for each in (config.score.snap, config.score.spacing))
        wanted = scoring.Settings(snap, spacing, crop=config.data.crop_to_labels)
        pairs = scoring.pairs_of((comparable(*each) for each in graphs), wanted)
        names = scoring.curve_metrics(pairs)
        settings = scoring.tolerances(pairs, names) | self.task.cutoff_settings()
        return FinalScores(scoring.scores(pairs, names), settings, graphs)

    def _final_pair(
        self, net: nn.Module, dtype: torch.dtype, site: Site, done: Callable[[float], object]
    ) -> tuple[Graph, Graph]:
        """The predicted and the true graph, in the image's own coordinates."""
        canvas, network = site.canvas, self._network(net, dtype, site.canvas, done)
        if (site.size != canvas.size).any():  # the rest of the image may have been trained on
            network = contracted(clipped(network, site.low - 0.5, site.high - 0.5))
        predicted, truth = (
            labelled_part(canvas.placed(graph), site.ignored, canvas.raster.affine)
            for graph in (network, contracted(site.graph))
        )
        return predicted, truth

    def examples(self, predictions: Seen, batch: PatchBatch) -> Iterator[Example]:
        score = self.task.judge(predictions, [self.task.cutoffs])[0].get("apls", 1.0)
        (network,) = self.task.networks(predictions.candidates, predictions.site.size, [self.task.cutoffs])
        picture = NetworkPicture(
            predictions.site.canvas.in_colour(batch.images[0].cpu().numpy()), network, contracted(predictions.truth)
        )
        faults = round(1 - score, 2) * (score < 0.95)
        yield Example(f"{predictions.site.name}: window APLS {score:.2f}", faults, picture)

    def labelled(self, batch: PatchBatch) -> Iterator[Example]:
        site = batch.site
        assert site is not None
        picture = NetworkPicture(
            site.canvas.in_colour(batch.images[0].numpy()), contracted(site.graph.moved(-site.low))
        )
        yield Example(site.name, 0, picture)

    def report_panel(self, picture: NetworkPicture) -> ReportPanel:
        """A volume's slider goes through slabs of it, and ends at the brightest voxels of all."""
        image, truth = picture.image, picture.truth
        assert truth is not None
        slabs = [*np.array_split(image, min(image.shape[1], _SLABS), 1), image] if image.ndim == 4 else [image[:, None]]
        frames = [np.moveaxis(each.max(1)[:3], 0, -1) if len(each) >= 3 else each[0].max(0) for each in slabs]
        extent = (-0.5, image.shape[-1] - 0.5, image.shape[-2] - 0.5, -0.5)
        return ReportPanel(frames, extent, of_curves(picture.graph, truth, self.task.tolerances[0]).marks)

    def onnx_spec(self, net: Any, nodes: int) -> OnnxSpec:
        """Only the map: sampling, linking and tracing are done on the host."""
        sight, multiple = self.task.sight, net.encoder.multiple
        facts = {"input": "(1, channels, [z,] y, x), standardised", "pixel_size": sight.pixel_size, "unit": sight.unit}
        facts |= {
            "stride": net.stride,
            "maps": "(1, *cells, 2 + axes): heat logit, log radius, step to the line; in cells",
        }
        example = torch.randn(
            1, sight.channels, *[6 * multiple] * sight.axes, generator=torch.Generator().manual_seed(0)
        )
        free = dict.fromkeys(range(2, 2 + sight.axes), multiple)
        return OnnxSpec(ExportWrapper(net, lambda images: [net.maps(images).dense]), example, ["maps"], facts, free)

    def draw(self, picture: NetworkPicture, axes: Axes) -> None:
        picture.draw(axes)


@APPLICATIONS.register("roads")
class RoadApplication(NetworkApplication):
    @staticmethod
    def demo(folder: Path) -> tuple[Mapping[str, object], Path]:
        from unraster.dataloading.centerlines.synthetic.roads import write_roads

        return _demo(write_roads, folder, 30)


@APPLICATIONS.register("vessels")
class VesselApplication(NetworkApplication):
    @staticmethod
    def demo(folder: Path) -> tuple[Mapping[str, object], Path]:
        from unraster.dataloading.centerlines.synthetic.vessels import write_vessels

        return _demo(write_vessels, folder, 20)


def _demo(write: Callable[[Path, int, int], None], folder: Path, count: int) -> tuple[Mapping[str, object], Path]:
    write(folder / "data", count, 0)
    write(folder / "unseen", 8, 1)
    settings = {"data.data_path": folder / "data", "train.max_minutes": 1.6, "train.val_interval": 100}
    return settings, folder / "unseen"
