"""Scene graphs as the commands see them: photographs in, graphs and pictures out."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from PIL.Image import Image
from torch import nn

from unraster.dataloading.io.photos import denormalise_photo, photo_from_array, photo_size, read_letterboxed
from unraster.dataloading.scenes.dataset import SceneBatch, SceneDataset
from unraster.dataloading.scenes.files import Scene
from unraster.errors import InputError
from unraster.graphs.formats import GraphKind, writable_suffixes
from unraster.graphs.graph import Graph
from unraster.graphs.plot import axes_for_image, save_png
from unraster.graphs.writing import PICTURE_SUFFIX
from unraster.metrics.differences import Mark, mark_scene_differences
from unraster.metrics.triplet_recall import rank_triplets
from unraster.models.common.onnx import ExportWrapper, OnnxSpec
from unraster.runtime.device import autocast
from unraster.tasks.application import Application, Example, FinalScores, ReportPanel, Request
from unraster.tasks.graph_prediction import predict_images, requested_images
from unraster.tasks.registries import APPLICATIONS
from unraster.tasks.scenes.plot import ScenePicture
from unraster.tasks.scenes.task import ScenePair, SceneTask
from unraster.tasks.sharding import ReportProgress, map_over_ranks

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_EXAMPLE_RANK = 20  # a true triplet that is not among so many best candidates is a fault of its example
# The longer side of a photograph as it is drawn, in pixels.
_THUMBNAIL_SIDE = 320
_REPORT_SIDE = 480
_PICTURE_SIDE = 640


class ScenePrediction(NamedTuple):
    """A scene graph with its photograph."""

    photo: Path | Image
    graph: Graph  # in the photograph's pixels
    marks: Sequence[Mark] = ()  # for a report: what is right and wrong in the graph

    def with_graph(self, graph: Graph) -> ScenePrediction:
        """Return the same photograph with another graph."""
        return self._replace(graph=graph)

    def make_picture(self, side: int) -> ScenePicture:
        """Read the photograph, scaled so that its longer side has `side` pixels."""
        square, fit = read_letterboxed(self.photo, side)
        width, height = (fit.span * side).round().astype(int)
        extent = (-0.5, fit.size[0] - 0.5, fit.size[1] - 0.5, -0.5)
        return ScenePicture(denormalise_photo(square)[:height, :width], extent, self.graph)

    def draw(self, axes: Axes) -> None:
        """Draw the graph over the photograph."""
        self.make_picture(_PICTURE_SIDE).draw(axes)

    def save_picture(self, stream: IO[bytes]) -> None:
        """Write what `draw` draws as a PNG."""
        thumbnail = self.make_picture(_THUMBNAIL_SIDE).image  # it sets the figure's size, and so that of the text
        axes = axes_for_image(np.moveaxis(thumbnail, -1, 0))
        self.draw(axes)
        save_png(axes, stream)


@APPLICATIONS.register("scenes")
class SceneApplication(Application):
    """Prediction, scores after the thresholds, pictures, export, and a demo on generated shapes."""

    legend = "White boxes are the predicted objects. Arrows lead from subject to object, for the likeliest triplets."
    handles_existing_outputs = True
    estimated_metrics = ("scene",)
    task: SceneTask

    def predict(self, net: nn.Module, dtype: torch.dtype, request: Request) -> str:
        if request.pixel_size:
            raise InputError(
                f"A photograph is fitted to the model's size. Leave {request.option_name('pixel_size')} out."
            )

        def check_files(files: tuple[Path, ...]) -> float:
            photo_size(files[0])  # raises if the header is bad
            return 1.0  # all are fitted into one square, so each is as much work

        def predict_files(files: tuple[Path, ...], report: ReportProgress) -> ScenePrediction:
            prediction = self._predict_photo(net, dtype, files[0])
            report(1)
            return prediction

        return predict_images(
            request, (*writable_suffixes(GraphKind.SCENES), PICTURE_SUFFIX), check_files, predict_files
        )

    def predict_graphs(self, net: nn.Module, dtype: torch.dtype, request: Request) -> Iterator[ScenePrediction]:
        if request.array is not None:
            yield self._predict_photo(net, dtype, photo_from_array(request.array))
        else:
            for files in requested_images(request):
                yield self._predict_photo(net, dtype, files[0])

    def _predict_photo(self, net: nn.Module, dtype: torch.dtype, photo: Path | Image) -> ScenePrediction:
        task = self.task
        square, fit = read_letterboxed(photo, task.config.data.image_size)
        source = photo if isinstance(photo, Path) else Path("array")
        with torch.inference_mode(), autocast(task.device, dtype):
            (candidates,) = task.decode(net(square[None].to(task.device)), [(source, fit)])
        return ScenePrediction(photo, task.apply_thresholds(candidates))

    def final_scores(self, net: nn.Module, dtype: torch.dtype, dataset: SceneDataset) -> FinalScores:
        from unraster.metrics import graph_pairs, scoring

        def predict_scene(scene: Scene, report: ReportProgress) -> tuple[Graph, Graph]:
            predicted = self._predict_photo(net, dtype, scene.image).graph
            report(1)
            return predicted, scene.graph.with_attributes(source=str(scene.image))

        graphs = map_over_ranks(predict_scene, dataset.full_scenes, [1.0] * len(dataset))
        pairs = graph_pairs.prepare_pairs(graphs, graph_pairs.ScoreSettings())
        names = ["recall", "map"]
        output = self.task.config.output
        thresholds = {"node threshold": output.node_score, "edge threshold": output.edge_score}
        return FinalScores(
            scoring.compute_scores(pairs, names), scoring.describe_tolerances(pairs, names) | thresholds, graphs
        )

    def examples(self, predictions: list[ScenePair], batch: SceneBatch) -> Iterator[Example]:
        for (candidates, truth), (scene, _) in zip(predictions, batch.sources, strict=True):
            is_recalled = rank_triplets(candidates, truth).ranks < _EXAMPLE_RANK
            title = f"{scene.image.name}: {is_recalled.sum()} of {len(is_recalled)} triplets in the top {_EXAMPLE_RANK}"
            graph = self.task.apply_thresholds(candidates)
            marks, labels = mark_scene_differences(graph, truth)
            faults = int((~is_recalled).sum()) + sum(true != predicted for true, predicted in labels)
            yield Example(title, faults, ScenePrediction(scene.image, graph, marks), labels)

    def labelled(self, batch: SceneBatch) -> Iterator[Example]:
        for scene, _ in batch.sources:
            yield Example(scene.image.name, 0, ScenePrediction(scene.image, scene.graph))

    def report_panel(self, picture: ScenePrediction) -> ReportPanel:
        scaled = picture.make_picture(_REPORT_SIDE)
        return ReportPanel([scaled.image], scaled.extent, picture.marks)

    def onnx_spec(self, net: Any, nodes: int) -> OnnxSpec:
        def predict_queries(images: torch.Tensor) -> list[torch.Tensor]:
            output = net(images)
            return [output.boxes, output.labels, output.score_logits.sigmoid(), output.edge_logits.sigmoid()]

        side = self.task.config.data.image_size
        facts = self.task.vocabulary._asdict()
        facts["input"] = f"(1, 3, {side}, {side}), normalised as for ImageNet; boxes run from 0 to 1"
        example = torch.randn(1, 3, side, side, generator=torch.Generator().manual_seed(0))
        output_names = ["boxes", "labels", "scores", "predicates"]
        return OnnxSpec(ExportWrapper(net, predict_queries), example, output_names, facts, {})

    def draw(self, picture: ScenePrediction, axes: Axes) -> None:
        picture.make_picture(_THUMBNAIL_SIDE).draw(axes)

    @staticmethod
    def demo(folder: Path) -> tuple[Mapping[str, object], Path]:
        from unraster.dataloading.scenes.synthetic import SIDE, write_scenes

        write_scenes(folder / "data", count=2000, seed=0)
        write_scenes(folder / "unseen", count=200, seed=1)
        settings = {
            "data.data_path": folder / "data",
            "data.image_size": SIDE,
            "data.max_val_samples": 100,
            "model.backbone": "null",
            "model.stride": 4,
            "model.widths": "[32, 64]",
            "model.blocks": "[1, 2]",
            "model.queries": 12,
            "model.layers": 1,
            "model.token_width": 64,
            "augment.scale": 0,
            "train.base_lr": 6e-3,
            "train.max_minutes": 1.6,
            "train.warmup_epochs": 0.5,
            "train.val_interval": 100,
        }
        return settings, folder / "unseen"
