"""Grasps as the commands see them: clouds and meshes in, hand poses and pictures out."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import nn

from unraster.dataloading.grasps.dataset import CloudBatch, collate
from unraster.dataloading.grasps.files import Thing, object_files, object_name, read_things
from unraster.errors import InputError
from unraster.graphs.writing import destinations
from unraster.metrics.grasps import SHALLOW
from unraster.runtime.device import autocast, to_device
from unraster.runtime.distributed import collectives
from unraster.runtime.files import write_bytes
from unraster.tasks.application import Application, Example, Request
from unraster.tasks.grasps.task import Grasped, GraspTask
from unraster.tasks.prediction import Output, PredictionRunner, WorkItem, check_output_suffix
from unraster.tasks.registries import APPLICATIONS
from unraster.tasks.sharding import ReportProgress

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_DRAWN = 32


@APPLICATIONS.register("grasps")
class GraspApplication(Application):
    legend = "The object is grey. Each small picture is one of its grasps, seen from the side of the hand."
    checks_outputs = True
    task: GraspTask

    def predict(self, net: nn.Module, dtype: torch.dtype, request: Request) -> str:
        task, drawn = self.task, check_output_suffix(request, (".json", ".png")) == ".png"
        runner, objects = PredictionRunner(request, shared=True), 0

        def read(file: Path) -> list[Thing]:
            things = read_things([file], task.config.data, task.joint_names or (), labelled=False)
            return [thing._replace(poses=np.zeros(0)) for thing in things]

        def predict(job: WorkItem, done: ReportProgress) -> list[tuple[Output, list[Any]]]:
            nonlocal objects
            found = list(self._grasps(net, dtype, read(job.source), done))
            objects += len(found)
            # Of the objects, only a picture needs the points again.
            return [(job.outputs[0], found if drawn else [task.result(each) for each in found])]

        def write(files: Iterable[list[Any]], out: Path) -> None:
            found = list(chain.from_iterable(files))
            write_bytes(out, self.contact_sheet([*map(self._example, found)]) if drawn else json.dumps(found).encode())

        files = runner.checked(request.inputs, object_files)
        paths = destinations(request.out, [object_name(file) for file in files], shareable=True)
        planned = [WorkItem(file, 0, [Output(path)]) for file, path in zip(files, paths, strict=True)]
        jobs = runner.checked(planned, lambda job: [job._replace(size=len(read(job.source)))])
        counts = Counter[Path]()
        for job in jobs:
            counts[job.outputs[0].path] += int(job.size)
        if drawn and (most := max(counts.values(), default=0)) > _MOST_DRAWN:
            raise InputError(f"A picture shows {_MOST_DRAWN} objects at most, and these are {most}. Write a .json.")
        runner.run(jobs, predict, write)
        return runner.summary(
            f"{task.config.model.queries} grasps for each of {sum(collectives.all_gather(objects))} object(s)"
        )

    def _grasps(
        self, net: nn.Module, dtype: torch.dtype, things: list[Thing], done: ReportProgress
    ) -> Iterator[Grasped]:
        task = self.task
        dataset, size = task.dataset(things), task.config.data.for_validation.batch_size
        for start in range(0, len(things), size):
            batch = collate([dataset[index] for index in range(start, min(start + size, len(things)))])
            batch = to_device(batch, task.device)
            with torch.no_grad(), autocast(task.device, dtype):
                found = task.predictions(task.forward(net, batch), batch)
            yield from to_device(found, torch.device("cpu"))
            done(len(found) / len(things))

    def examples(self, predictions: list[Grasped], batch: CloudBatch) -> Iterator[Example]:
        return map(self._example, predictions)

    def labelled(self, batch: CloudBatch) -> Iterator[Example]:
        for number, thing in enumerate(batch.things):
            yield self._example(Grasped(thing, batch.true.at((number, slice(min(len(thing.poses), 16))))))

    def _example(self, grasped: Grasped) -> Example:
        thing, depths = grasped.thing, self.task.penetrations(grasped)
        title = f"{thing.code[:20]} x {thing.scale:g}: {1000 * depths.mean():.1f} mm deep"
        return Example(title, float(depths.mean()) * (depths.mean() > SHALLOW), grasped)

    def draw(self, picture: Grasped, axes: Axes) -> None:
        frames, points = self.task.posed(picture)
        hands, cloud = (
            self.task.hand.dense(frames).cpu().numpy()[:, ::2],
            points.cpu().numpy()[:: max(1, len(points) // 600)],
        )
        side, gap = int(np.ceil(len(hands) ** 0.5)), 1.5 * max(np.abs(hands).max(), np.abs(cloud).max())
        colours = np.repeat([[0.95, 0.5, 0.1], [0.55, 0.55, 0.55]], [hands.shape[1], len(cloud)], 0)
        for number, (hand, rotation) in enumerate(zip(hands, picture.grasps.rotation.cpu().numpy(), strict=True)):
            depth, up, right = (np.concatenate([hand, cloud]) @ rotation).T
            order, shade = depth.argsort(), 0.65 + 0.35 * (depth - depth.min()) / np.ptp(depth)
            x, y = right + gap * (number % side), up - gap * (number // side)
            axes.scatter(x[order], y[order], s=16 / side**2, c=(colours * shade[:, None])[order], lw=0)
        axes.set_aspect("equal")
        axes.set_axis_off()

    @staticmethod
    def demo(folder: Path) -> tuple[Mapping[str, object], Path]:
        from unraster.dataloading.grasps.synthetic import write_solids

        write_solids(folder / "data", 60, 0)
        write_solids(folder / "unseen", 8, 1)
        settings = {"data.data_path": folder / "data", "data.max_val_samples": 8, "data.points": 512}
        return settings | {"train.max_minutes": 1.2, "train.validation": "at_end"}, folder / "unseen"
