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
from ..dataloading.rasters import close_files, open_image
from ..dataloading.sites import open_sites, open_splits
from ..errors import InputError
from ..graphs.graph import Graph
from ..graphs.network_drawing import NetworkPicture, canvas_for, save
from ..graphs.placement import METRES
from ..graphs.topology import contracted
from ..graphs.writing import IN_PIXELS, PICTURE
from ..runtime.hardware import autocast
from . import tiling
from .application import APPLICATIONS, Application, Example, Request
from .delivery import deliver, jobs_for
from .networks import NetworkTask, Seen

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SUFFIXES = (".json", ".jsonl", ".geojson", ".swc", ".vtp", *IN_PIXELS, PICTURE)
_LARGEST_PICTURE = {2: 2048, 3: 320}  # pixels along a side


@dataclass(frozen=True, eq=False)
class Traced:
    canvas: Canvas
    network: Graph  # in the pixels of `canvas`
    in_pixels: bool

    @property
    def graph(self) -> Graph:
        return self.canvas.placed(self.network, in_pixels=self.in_pixels)

    def save_picture(self, stream: IO[bytes]) -> None:
        canvas = self.canvas
        shrink = min(1, _LARGEST_PICTURE[len(canvas.size)] / canvas.size.max())
        small = Canvas(canvas.raster, canvas.zoom * shrink, canvas.own_levels, canvas.own_levels, canvas.channels)
        graph = self.network.mapped(lambda points: (points + 0.5) * small.size / canvas.size - 0.5)
        picture = NetworkPicture(small.in_colour(small.read(0 * small.size, small.size).values), graph)
        picture.draw(axes := canvas_for(picture.image))
        save(axes, stream)


class NetworkApplication(Application):
    legend = (
        "Orange lines are the predicted network, with red dots at its junctions and ends; blue is the true one. "
        "A volume is shown by its brightest voxels along z."
    )
    task: NetworkTask

    def predict(self, net: nn.Module, dtype: torch.dtype, request: Request) -> str:
        task, jobs, notes = self.task, jobs_for(request, SUFFIXES), list[str]()
        rasters = [open_image(job.files, task.config.data.bands) for job in jobs]
        for raster in rasters:
            task.sight.check(raster)
            if request.pixel_size and {raster.placement.unit, task.sight.unit} <= METRES.keys():
                raise InputError(f"{raster.path} records the size of its pixels. Leave --pixel-size out.")

        def answer(number: int, done: Callable[[float], object]) -> Traced:
            close_files()
            raster, said = rasters[number], len(notes)
            canvas = task.sight.canvas(raster, measure_levels(raster), request.pixel_size, notes)
            for note in notes[said:]:
                print(f"{raster.path}: {note}", file=sys.stderr)
            with torch.inference_mode(), autocast(task.device, dtype):
                candidates = self.candidates(net, canvas, done)
            close_files()
            return Traced(
                canvas,
                task.networks(candidates, canvas.size, [task.cutoffs])[0],
                request.out.suffix.lower() in IN_PIXELS,
            )

        return deliver(jobs, [float(raster.size.prod()) for raster in rasters], answer)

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
        faults = int(np.floor(10 * (1 - score)))  # in tenths
        yield Example(f"{predictions.site.name}: APLS {score:.2f}", faults, picture)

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
