"""What people use today: a U-Net gives a mask, and its skeleton is the graph.

It has unraster's encoder, patches, optimizer and schedule, and its mask-to-graph step. Each validation chooses among
40 settings of that step, and unraster's among 18.
Run it as the `unraster` command, with `--override task unet_skeleton`.
"""

import sys
from dataclasses import replace

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from unraster.commands import main
from unraster.configs.centerlines import NetworkConfig
from unraster.configs.schema import SCHEMAS
from unraster.dataloading.centerlines.patches import Patches
from unraster.dataloading.centerlines.resampled_image import Canvas, Levels
from unraster.dataloading.centerlines.targets import PatchBatch
from unraster.dataloading.io.rasters import open_raster
from unraster.graphs.vectorize.skeleton import mask_to_graph
from unraster.models.centerlines.tracing import Cutoffs
from unraster.models.common.timm_backbones import build_encoder
from unraster.tasks.base import APPLICATIONS
from unraster.tasks.centerlines.application import RoadApplication
from unraster.tasks.centerlines.task import CenterlineTask, Seen
from unraster.tasks.registries import TASKS

SCHEMAS.register("unet_skeleton")(NetworkConfig)


class MaskedPatches(Patches):
    """The mask is cut and turned with the image, as one more layer."""

    def __init__(self, sites, *arguments):
        super().__init__(sites, *arguments)
        self._masks = {}
        for site in sites:
            (path,) = (site.labels.parents[1] / "masks").glob(f"{site.labels.stem}.*")
            levels = Levels([0.0], [255.0], eight_bit=True)
            self._masks[site] = Canvas(open_raster(path), site.canvas.zoom, levels, levels, 1)
            self._masks[site].hold()

    def _layers(self, site, low, high):
        layers = super()._layers(site, low, high)
        return torch.cat([layers[:-1], torch.from_numpy(self._masks[site].read(low, high).values), layers[-1:]])

    def read(self, draw):
        layers = torch.stack([patch for patch, _, _ in self._patches(draw)])
        return [PatchBatch(layers[:, :-2], layers[:, -1] > 0.99, None, layers[:, -2], None, None, None)]


class UNet(nn.Module):
    """Each cell's features give the logits of all its pixels."""

    def __init__(self, config, axes, channels, fetch):
        super().__init__()
        self.axes, self.stride = axes, config.stride
        self.encoder = build_encoder(config, axes, channels, fetch=fetch)
        self.head = nn.Linear(config.widths[0], config.stride**axes)
        nn.init.constant_(self.head.bias, -3.0)

    def forward(self, images):
        cells = self.head(self.encoder(self.encoder.padded(images))[0]).float()
        split = cells.unflatten(-1, [self.stride] * self.axes)
        pixels = split.permute(0, *(axis for n in range(1, self.axes + 1) for axis in (n, n + self.axes)))
        return pixels.reshape(len(images), *(self.stride * side for side in cells.shape[1:-1]))[
            :, *map(slice, images.shape[2:])
        ]


@TASKS.register("unet_skeleton")
class UNetSkeleton(CenterlineTask):
    patches = MaskedPatches
    # The three fields serve as the threshold, the radius of a closing, and the shortest spur or speck in pixels.
    choices = tuple(
        Cutoffs(level, closing, spur)
        for level in (0.5, 0.25, 0.08, 0.02, 0.005)
        for closing in (0, 2)
        for spur in (6, 10, 15, 30)
    )

    def build_model(self):
        return UNet(self.levels, self.sight.axes, self.sight.channels, fetch=not self.restored)

    def forward(self, model, batch):
        return model(batch.images)

    def counts(self, batch):
        return {"entropy": batch.taught.sum(), "dice": 1}

    def losses(self, logits, batch):
        if batch.site is not None:
            return {}
        mask, taught = batch.radii, batch.taught.float()
        chances = logits.sigmoid() * taught
        return {
            "entropy": functional.binary_cross_entropy_with_logits(logits, mask, taught, reduction="sum"),
            "dice": 1 - (2 * (chances * mask).sum() + 1) / (chances.sum() + (mask * taught).sum() + 1),
        }

    def predictions(self, logits, batch):
        return Seen(logits[0].sigmoid(), batch.site.graph.moved(-batch.site.low), batch.site)

    def networks(self, chances, size, choices):
        graphs = []
        for level, closing, spur in choices:
            mask = (chances > level).cpu().numpy()
            for change in (np.logical_or, np.logical_and) if closing else ():
                for axis in [*range(mask.ndim)] * int(closing):
                    before = np.moveaxis(mask.copy(), axis, 0)
                    view = np.moveaxis(mask, axis, 0)
                    change(view[1:], before[:-1], out=view[1:])
                    change(view[:-1], before[1:], out=view[:-1])
            graph = mask_to_graph(mask, shortest_spur=spur)
            graphs.append(replace(graph, edge_scores=np.ones(len(graph.edges))))
        return graphs


@APPLICATIONS.register("unet_skeleton")
class UNetApplication(RoadApplication):
    def candidates(self, net, canvas, done):
        """The benchmark's images need no tiles."""
        return net(torch.from_numpy(canvas.read(0 * canvas.size, canvas.size).values).to(self.task.device)[None])[
            0
        ].sigmoid()


if __name__ == "__main__":
    sys.exit(main())
