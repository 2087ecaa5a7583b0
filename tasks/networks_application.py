"""Roads and vessels as the commands see them: image files in, graphs in their coordinates out."""

import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np
import torch
from torch import nn

from ..dataloading.canvas import Canvas, measure_levels
from ..dataloading.line_targets import PatchBatch
from ..dataloading.patches import Windows
from ..dataloading.rasters import ArrayRaster, Raster, close_files, open_image
from ..dataloading.sites import open_sites, open_splits
from ..errors import InputError
from ..graphs.graph import Graph
from ..graphs.network_drawing import NetworkPicture, canvas_for, save
from ..graphs.placement import METRES
from ..graphs.topology import contracted
from ..graphs.writing import IN_PIXELS, PICTURE
from ..metrics.differences import of_curves
from ..models.portable import Calling, Portable
from ..runtime.hardware import autocast
from . import tiling
from .application import APPLICATIONS, Application, Example, Request, Sheet
from .delivery import deliver, images_of, jobs_for
from .networks import NetworkTask, Seen

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SUFFIXES = (".json", ".jsonl", ".geojson", ".swc", ".vtp", *IN_PIXELS, PICTURE)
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

    def picture(self) -> NetworkPicture:
        canvas = self.canvas
        shrink = min(1, _LARGEST_PICTURE[len(canvas.size)] / canvas.size.max())
        small = Canvas(canvas.raster, canvas.zoom * shrink, canvas.own_levels, canvas.own_levels, canvas.channels)
        graph = self.network.mapped(lambda points: (points + 0.5) * small.size / canvas.size - 0.5)
        return NetworkPicture(small.in_colour(small.read(0 * small.size, small.size).values), graph)

    def draw(self, axes: "Axes") -> None:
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
    task: NetworkTask

    def predict(self, net: nn.Module, dtype: torch.dtype, request: Request) -> str:
        jobs, notes = jobs_for(request, SUFFIXES), list[str]()
        rasters = [self._checked(open_image(job.files, self.task.config.data.bands), request) for job in jobs]
        sizes = [float(raster.size.prod()) for raster in rasters]
        return deliver(
            jobs, sizes, lambda number, done: self._traced(net, dtype, rasters[number], request, notes, done)
        )

    def answers(self, net: nn.Module, dtype: torch.dtype, request: Request) -> Iterator[Traced]:
        rasters = (open_image(files, self.task.config.data.bands) for files in images_of(request))
        for raster in rasters if request.array is None else [ArrayRaster(request.array, self.task.sight.axes)]:
            yield self._traced(net, dtype, self._checked(raster, request), request, [], lambda _: None)

    def _checked(self, raster: Raster, request: Request) -> Raster:
        self.task.sight.check(raster)
        if request.pixel_size and {raster.placement.unit, self.task.sight.unit} <= METRES.keys():
            raise InputError(f"{raster.path} records the size of its pixels. Leave --pixel-size out.")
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
        close_files()
        task, said = self.task, len(notes)
        given = task.config.data.image_pixel_size if task.config.overrides("data.image_pixel_size") else None
        canvas = task.sight.canvas(raster, measure_levels(raster), request.pixel_size or given, notes)
        for note in notes[said:]:
            print(f"{raster.path}: {note}", file=sys.stderr)
        with torch.inference_mode(), autocast(task.device, dtype):
            candidates = self.candidates(net, canvas, done)
        close_files()
        (network,) = task.networks(candidates, canvas.size, [task.cutoffs])
        return Traced(canvas, network, request.out.suffix.lower() in IN_PIXELS)

    def candidates(self, net: Any, canvas: Canvas, done: Callable[[float], object]) -> Graph:
        return tiling.candidates(net, canvas, self.task.cutoffs, done)

    def test_set(self, path: Path | None, labels: Path | None) -> Windows:
        config, notes = self.task.config, list[str]()
        if path is None:
            windows = self.task.windows(open_splits(config.data, self.task.sight).val, config.data.max_val_samples)
            if windows.checksums() != self.task.val_checksums:
                raise InputError("The run's training or validation data has changed. Name the data to score on.")
            return windows
        sites = open_sites(path, labels, config.data, self.task.sight, notes)
        for note in notes:
            print(note, file=sys.stderr)
        return self.task.windows(sites, None)

    def examples(self, predictions: Seen, batch: PatchBatch) -> Iterator[Example]:
        score = self.task.judge(predictions, [self.task.cutoffs])[0].get("apls", 1.0)
        (network,) = self.task.networks(predictions.candidates, predictions.site.size, [self.task.cutoffs])
        picture = NetworkPicture(
            predictions.site.canvas.in_colour(batch.images[0].cpu().numpy()), network, contracted(predictions.truth)
        )
        faults = round(1 - score, 2) * (score < 0.95)
        yield Example(f"{predictions.site.name}: APLS {score:.2f}", faults, picture)

    def labelled(self, batch: PatchBatch) -> Iterator[Example]:
        site = batch.site
        assert site is not None
        picture = NetworkPicture(
            site.canvas.in_colour(batch.images[0].numpy()), contracted(site.graph.moved(-site.low))
        )
        yield Example(site.name, 0, picture)

    def sheet(self, picture: NetworkPicture) -> Sheet:
        """A volume's slider goes through slabs of it, and ends at the brightest voxels of all."""
        image, truth = picture.image, picture.truth
        assert truth is not None
        slabs = [*np.array_split(image, min(image.shape[1], _SLABS), 1), image] if image.ndim == 4 else [image[:, None]]
        frames = [np.moveaxis(each.max(1)[:3], 0, -1) if len(each) >= 3 else each[0].max(0) for each in slabs]
        extent = (-0.5, image.shape[-1] - 0.5, image.shape[-2] - 0.5, -0.5)
        return Sheet(frames, extent, of_curves(picture.graph, truth, self.task.tolerances[0]).marks)

    def portable(self, net: Any, nodes: int) -> Portable:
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
        return Portable(Calling(net, lambda images: [net.maps(images).dense]), example, ["maps"], facts, free)

    def draw(self, picture: NetworkPicture, axes: "Axes") -> None:
        picture.draw(axes)


@APPLICATIONS.register("roads")
class RoadApplication(NetworkApplication):
    @staticmethod
    def demo(folder: Path) -> tuple[Mapping[str, object], Path]:
        from ..dataloading.generated.roads import write_roads

        return _demo(write_roads, folder, 30)


@APPLICATIONS.register("vessels")
class VesselApplication(NetworkApplication):
    @staticmethod
    def demo(folder: Path) -> tuple[Mapping[str, object], Path]:
        from ..dataloading.generated.vessels import write_vessels

        return _demo(write_vessels, folder, 20)


def _demo(write: Callable[[Path, int, int], None], folder: Path, count: int) -> tuple[Mapping[str, object], Path]:
    write(folder / "data", count, 0)
    write(folder / "unseen", 8, 1)
    settings = {"data.data_path": folder / "data", "train.max_minutes": 1.6, "train.val_interval": 100}
    return settings, folder / "unseen"
