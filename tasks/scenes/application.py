"""Scene graphs as the commands see them: photographs in, graphs and pictures out."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from PIL.Image import Image
from torch import nn

from unraster.dataloading.io.photos import as_seen, photo_of, photo_size, read_square
from unraster.dataloading.scenes.dataset import SceneBatch, SceneDataset
from unraster.dataloading.scenes.files import Scene
from unraster.errors import InputError
from unraster.graphs.formats import GraphKind, writable_suffixes
from unraster.graphs.graph import Graph
from unraster.graphs.plot import canvas_for, save
from unraster.graphs.writing import PICTURE
from unraster.metrics.differences import Mark, of_scenes
from unraster.metrics.triplet_recall import recalled
from unraster.models.common.onnx import ExportWrapper, OnnxSpec
from unraster.runtime.device import autocast
from unraster.tasks.application import Application, Example, FinalScores, ReportPanel, Request
from unraster.tasks.graph_prediction import predict_images, requested_images
from unraster.tasks.registries import APPLICATIONS
from unraster.tasks.scenes.plot import ScenePicture
from unraster.tasks.scenes.task import Described, SceneTask
from unraster.tasks.sharding import ReportProgress, map_over_ranks

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Photo(NamedTuple):
    path: Path | Image
    graph: Graph
    marks: Sequence[Mark] = ()

    def showing(self, graph: Graph) -> Photo:
        return self._replace(graph=graph)

    def picture(self, side: int) -> ScenePicture:
        square, fit = read_square(self.path, side)
        width, height = (fit.span * side).round().astype(int)
        return ScenePicture(
            as_seen(square)[:height, :width], (-0.5, fit.size[0] - 0.5, fit.size[1] - 0.5, -0.5), self.graph
        )

    def draw(self, axes: Axes) -> None:
        self.picture(640).draw(axes)

    def save_picture(self, stream: IO[bytes]) -> None:
        picture = self.picture(320)
        self.picture(640).draw(axes := canvas_for(np.moveaxis(picture.image, -1, 0)))
        save(axes, stream)


@APPLICATIONS.register("scenes")
class SceneApplication(Application):
    legend = "White boxes are the predicted objects. Arrows lead from subject to object, for the likeliest triplets."
    checks_outputs, estimates = True, ("scene",)
    task: SceneTask

    def predict(self, net: nn.Module, dtype: torch.dtype, request: Request) -> str:
        if request.pixel_size:
            raise InputError("A photograph is fitted to the model's size. Leave --pixel-size out.")

        def described(files: tuple[Path, ...], done: ReportProgress) -> Photo:
            photo = self._photo(net, dtype, files[0])
            done(1)
            return photo

        # All are fitted into one square, so each is as much work.
        return predict_images(
            request,
            (*writable_suffixes(GraphKind.SCENES), PICTURE),
            lambda files: bool(photo_size(files[0])),
            described,
        )

    def predict_graphs(self, net: nn.Module, dtype: torch.dtype, request: Request) -> Iterator[Photo]:
        for source in (
            [files[0] for files in requested_images(request)] if request.array is None else [photo_of(request.array)]
        ):
            yield self._photo(net, dtype, source)

    def _photo(self, net: nn.Module, dtype: torch.dtype, source: Path | Image) -> Photo:
        task = self.task
        square, fit = read_square(source, task.config.data.image_size)
        with torch.inference_mode(), autocast(task.device, dtype):
            (ranked,) = task.ranked(
                net(square[None].to(task.device)), [(source if isinstance(source, Path) else Path("array"), fit)]
            )
        return Photo(source, task.answer(ranked))

    def final_scores(self, net: nn.Module, dtype: torch.dtype, dataset: SceneDataset) -> FinalScores:
        from unraster.metrics import scoring

        def predict(scene: Scene, report: ReportProgress) -> tuple[Graph, Graph]:
            predicted = self._photo(net, dtype, scene.image).graph
            report(1)
            return predicted, scene.graph.described(source=str(scene.image))

        output, names = self.task.config.output, ["recall", "map"]
        graphs = map_over_ranks(predict, dataset.labelled, [1.0] * len(dataset.labelled))
        pairs = scoring.pairs_of(graphs, scoring.Settings())
        thresholds = {"node threshold": output.node_score, "edge threshold": output.edge_score}
        return FinalScores(scoring.scores(pairs, names), scoring.tolerances(pairs, names) | thresholds, graphs)

    def examples(self, predictions: list[Described], batch: SceneBatch) -> Iterator[Example]:
        for (ranked, truth), (scene, _) in zip(predictions, batch.sources, strict=True):
            found = recalled(ranked, truth).ranks < 20
            title = f"{scene.image.name}: {found.sum()} of {len(found)} triplets in the top 20"
            marks, labels = of_scenes(answer := self.task.answer(ranked), truth)
            faults = int((~found).sum()) + sum(true != given for true, given in labels)
            yield Example(title, faults, Photo(scene.image, answer, marks), labels)

    def labelled(self, batch: SceneBatch) -> Iterator[Example]:
        return (Example(scene.image.name, 0, Photo(*scene)) for scene, _ in batch.sources)

    def report_panel(self, picture: Photo) -> ReportPanel:
        shown = picture.picture(480)
        return ReportPanel([shown.image], shown.extent, picture.marks)

    def onnx_spec(self, net: Any, nodes: int) -> OnnxSpec:
        def scene(images: torch.Tensor) -> list[torch.Tensor]:
            found = net(images)
            return [found.boxes, found.labels, found.score_logits.sigmoid(), found.edge_logits.sigmoid()]

        side, facts = self.task.config.data.image_size, self.task.vocabulary._asdict()
        facts["input"] = f"(1, 3, {side}, {side}), normalised as for ImageNet; boxes run from 0 to 1"
        example = torch.randn(1, 3, side, side, generator=torch.Generator().manual_seed(0))
        return OnnxSpec(ExportWrapper(net, scene), example, ["boxes", "labels", "scores", "predicates"], facts, {})

    def draw(self, picture: Photo, axes: Axes) -> None:
        picture.picture(320).draw(axes)

    @staticmethod
    def demo(folder: Path) -> tuple[Mapping[str, object], Path]:
        from unraster.dataloading.scenes.synthetic import SIDE, write_scenes

        write_scenes(folder / "data", 2000, 0)
        write_scenes(folder / "unseen", 200, 1)
        settings = {"data.data_path": folder / "data", "data.image_size": SIDE, "data.max_val_samples": 100}
        settings |= {"model.backbone": "null", "model.stride": 4, "model.widths": "[32, 64]", "model.blocks": "[1, 2]"}
        settings |= {
            "model.queries": 12,
            "model.layers": 1,
            "model.token_width": 64,
            "augment.scale": 0,
            "train.base_lr": 6e-3,
        }
        settings |= {"train.max_minutes": 1.6, "train.warmup_epochs": 0.5, "train.val_interval": 100}
        return settings, folder / "unseen"
