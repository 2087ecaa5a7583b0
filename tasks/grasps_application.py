"""Grasps as the commands see them: clouds and meshes in, hand poses and pictures out."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import nn

from ..dataloading.clouds import CloudBatch, collate
from ..dataloading.grasp_files import read_things
from ..errors import InputError
from ..metrics.grasps import SHALLOW
from ..runtime import collectives
from ..runtime.files import replacing
from ..runtime.hardware import autocast, to_device
from .application import APPLICATIONS, Application, Example, Request
from .delivery import checked_out, shared_out
from .grasps import Grasped, GraspTask

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_DRAWN = 32


@APPLICATIONS.register("grasps")
class GraspApplication(Application):
    legend = "The object is grey. Each small picture is one of its grasps, seen from the side of the hand."
    task: GraspTask

    def predict(self, net: nn.Module, dtype: torch.dtype, request: Request) -> str:
        task, suffix = self.task, checked_out(request, (".json", ".png"), request.inputs)
        things = read_things(request.inputs, task.config.data, task.joint_names or (), labelled=False)
        if suffix == ".png" and len(things) > _MOST_DRAWN:
            raise InputError(
                f"A picture shows {_MOST_DRAWN} objects at most, and these are {len(things)}. Write a .json."
            )
        dataset, size = (
            task.dataset([thing._replace(poses=np.zeros(0)) for thing in things]),
            task.config.data.for_validation.batch_size,
        )
        batches, own = [range(start, min(start + size, len(things))) for start in range(0, len(things), size)], {}
        with shared_out([len(each) for each in batches]) as (mine, advance):
            for number in mine:
                batch = to_device(collate([dataset[index] for index in batches[number]]), task.device)
                with torch.no_grad(), autocast(task.device, dtype):
                    own[number] = to_device(task.predictions(task.forward(net, batch), batch), torch.device("cpu"))
                advance(number)(1)
        parts = {number: each for share in collectives.gather(own) for number, each in share.items()}
        found = [each for number in sorted(parts) for each in parts[number]]
        if collectives.rank() == 0:
            with replacing(request.out) as partial:
                drawn = self.contact_sheet([*map(self._example, found)]) if suffix == ".png" else None
                partial.write_bytes(drawn or json.dumps([task.result(each) for each in found]).encode())
        return f"Wrote {task.config.model.queries} grasps for each of {len(found)} object(s) to {request.out}"

    def examples(self, predictions: list[Grasped], batch: CloudBatch) -> Iterator[Example]:
        return map(self._example, predictions)

    def labelled(self, batch: CloudBatch) -> Iterator[Example]:
        for number, thing in enumerate(batch.things):
            yield self._example(Grasped(thing, batch.true.at((number, slice(min(len(thing.poses), 16))))))

    def _example(self, grasped: Grasped) -> Example:
        thing, depths = grasped.thing, self.task.penetrations(grasped)
        title = f"{thing.code[:20]} x {thing.scale:g}: {1000 * depths.mean():.1f} mm deep"
        return Example(title, float(depths.mean()) * (depths.mean() > SHALLOW), grasped)

    def draw(self, picture: Grasped, axes: "Axes") -> None:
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
        from ..dataloading.generated.solids import write_solids

        write_solids(folder / "data", 60, 0)
        write_solids(folder / "unseen", 8, 1)
        settings = {"data.data_path": folder / "data", "data.max_val_samples": 8, "data.points": 512}
        return settings | {"train.max_minutes": 1.2, "train.validation": "at_end"}, folder / "unseen"
