"""`predict`, the report's pictures and the demo of the grasp task."""

import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import nn

from unraster.dataloading.grasps.dataset import GraspBatch, collate
from unraster.dataloading.grasps.objects import GraspObject, list_object_files, object_name, read_objects
from unraster.errors import InputError
from unraster.metrics.grasps import MAX_VALID_PENETRATION, GraspPrediction, max_penetrations
from unraster.runtime.device import autocast, to_device
from unraster.runtime.distributed import collectives
from unraster.runtime.files import write_bytes
from unraster.runtime.output_names import name_output_files
from unraster.tasks.application import Application, Example, Request
from unraster.tasks.grasps.task import GraspTask
from unraster.tasks.prediction import Output, PredictionRunner, WorkItem, check_output_suffix
from unraster.tasks.registries import APPLICATIONS
from unraster.tasks.sharding import ReportProgress

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_DRAWN_OBJECTS = 32
_MAX_DRAWN_TRUE_GRASPS = 16
_DRAWN_OBJECT_POINTS = 600
_HAND_COLOUR = (0.95, 0.5, 0.1)
_OBJECT_COLOUR = (0.55, 0.55, 0.55)


@APPLICATIONS.register("grasps")
class GraspApplication(Application):
    """Predicts grasps for point clouds and meshes, and writes them as .json or draws them as .png."""

    legend = "The object is grey. Each small picture is one of its grasps, seen from the side of the hand."
    handles_existing_outputs = True
    task: GraspTask

    def predict(self, net: nn.Module, dtype: torch.dtype, request: Request) -> str:
        task = self.task
        is_picture = check_output_suffix(request, (".json", ".png")) == ".png"
        runner = PredictionRunner(request, shared=True)
        num_objects = 0

        def read(item: WorkItem) -> list[GraspObject]:
            return read_objects(item.source, task.config.data, task.joint_names, labelled=False)

        def predict_file(item: WorkItem, report: ReportProgress) -> list[tuple[Output, list[Any]]]:
            nonlocal num_objects
            predictions = list(self._predict_objects(net, dtype, read(item), report))
            num_objects += len(predictions)
            # A record drops the object's points, which only a picture needs again.
            return [(item.outputs[0], predictions if is_picture else list(map(task.to_record, predictions)))]

        def write(results_by_file: Iterable[list[Any]], out: Path) -> None:
            results = list(chain.from_iterable(results_by_file))
            if is_picture:
                write_bytes(out, self.draw_contact_sheet(list(map(self._make_example, results))))
            else:
                write_bytes(out, json.dumps(results).encode())

        files = runner.check_inputs(request.inputs, list_object_files)
        paths = name_output_files(request.out, [object_name(file) for file in files], shareable=True)
        items = [WorkItem(file, 0, [Output(path)]) for file, path in zip(files, paths, strict=True)]
        items = runner.check_inputs(items, lambda item: [item._replace(size=len(read(item)))])
        if is_picture:
            _check_picture_sizes(items)
        runner.run(items, predict_file, write)
        total = sum(collectives.all_gather(num_objects))
        return runner.summarise(f"{task.config.model.queries} grasps for each of {total} object(s)")

    def _predict_objects(
        self, net: nn.Module, dtype: torch.dtype, objects: list[GraspObject], report: ReportProgress
    ) -> Iterator[GraspPrediction]:
        task = self.task
        dataset = task.build_dataset(objects)
        batch_size = task.config.data.for_validation.batch_size
        for start in range(0, len(objects), batch_size):
            samples = [dataset[index] for index in range(start, min(start + batch_size, len(objects)))]
            batch = to_device(collate(samples), task.device)
            with torch.no_grad(), autocast(task.device, dtype):
                predictions = task.predictions(task.forward(net, batch), batch)
            yield from to_device(predictions, torch.device("cpu"))
            report(len(predictions) / len(objects))

    def examples(self, predictions: list[GraspPrediction], batch: GraspBatch) -> Iterator[Example]:
        return map(self._make_example, predictions)

    def labelled(self, batch: GraspBatch) -> Iterator[Example]:
        for index, obj in enumerate(batch.objects):
            first_grasps = slice(min(len(obj.poses), _MAX_DRAWN_TRUE_GRASPS))
            yield self._make_example(GraspPrediction(obj, batch.targets.select((index, first_grasps))))

    def _make_example(self, prediction: GraspPrediction) -> Example:
        obj, hand = prediction.object, self.task.hand
        depth = max_penetrations(hand, *prediction.pose(hand)).mean()
        title = f"{obj.code[:20]} x {obj.scale:g}: {1000 * depth:.1f} mm deep"
        return Example(title, float(depth) if depth > MAX_VALID_PENETRATION else 0.0, prediction)

    def draw(self, picture: GraspPrediction, axes: Axes) -> None:
        frames, all_points = picture.pose(self.task.hand)
        hands = self.task.hand.dense_points(frames).cpu().numpy()[:, ::2]
        cloud = all_points.cpu().numpy()[:: max(1, len(all_points) // _DRAWN_OBJECT_POINTS)]
        columns = math.ceil(math.sqrt(len(hands)))
        spacing = 1.5 * max(np.abs(hands).max(), np.abs(cloud).max())
        colours = np.repeat([_HAND_COLOUR, _OBJECT_COLOUR], [hands.shape[1], len(cloud)], 0)
        for index, (hand, rotation) in enumerate(zip(hands, picture.grasps.rotation.cpu().numpy(), strict=True)):
            depth, up, right = (np.concatenate([hand, cloud]) @ rotation).T  # along the hand's own axes
            brightness = 0.65 + 0.35 * (depth - depth.min()) / np.ptp(depth)
            row, column = divmod(index, columns)
            x, y = right + spacing * column, up - spacing * row
            order = depth.argsort()  # near points are drawn over far ones
            axes.scatter(x[order], y[order], s=16 / columns**2, c=(colours * brightness[:, None])[order], lw=0)
        axes.set_aspect("equal")
        axes.set_axis_off()

    @staticmethod
    def demo(folder: Path) -> tuple[Mapping[str, object], Path]:
        from unraster.dataloading.grasps.synthetic import write_solids

        write_solids(folder / "data", count=60, seed=0)
        write_solids(folder / "unseen", count=8, seed=1)
        settings = {
            "data.data_path": folder / "data",
            "data.max_val_samples": 8,
            "data.points": 512,
            "train.max_minutes": 1.2,
            "train.validation": "at_end",
        }
        return settings, folder / "unseen"


def _check_picture_sizes(items: list[WorkItem]) -> None:
    objects_by_output: Counter[Path] = Counter()
    for item in items:
        objects_by_output[item.outputs[0].path] += int(item.size)
    largest = max(objects_by_output.values(), default=0)
    if largest > _MAX_DRAWN_OBJECTS:
        raise InputError(
            f"A picture shows {_MAX_DRAWN_OBJECTS} objects at most, and these are {largest}. Write a .json."
        )
