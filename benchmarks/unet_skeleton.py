"""What people use today: a U-Net gives a mask, and its skeleton is the graph.

It has unraster's encoder, patches, optimizer and schedule, and its mask-to-graph step. Each validation chooses among
40 settings of that step, and unraster's among 18.
Run it as the `unraster` command, with `--override task unet_skeleton`.

The U-Net and its loss are written as a user's would be. The task only supplies masks, and skeletonises in place of
tracing links.
"""

import sys
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from unraster.commands import main
from unraster.configs.centerlines import CenterlineConfig, UNetLinkerConfig
from unraster.configs.schema import SCHEMAS, Section
from unraster.dataloading.centerlines.patches import PatchDataset
from unraster.dataloading.centerlines.resampled_image import IntensityStats, ResampledImage
from unraster.dataloading.io.rasters import open_raster
from unraster.graphs.vectorize.skeleton import mask_to_graph
from unraster.losses.centerlines import CenterlineLoss
from unraster.models.centerlines.base import MODELS, CenterlineModel
from unraster.models.centerlines.tracing import Cutoffs
from unraster.models.common.timm_backbones import build_encoder
from unraster.tasks.centerlines.application import RoadApplication
from unraster.tasks.centerlines.task import CenterlineTask, WindowPrediction
from unraster.tasks.registries import APPLICATIONS, TASKS


class MaskBatch(NamedTuple):
    images: torch.Tensor
    masks: torch.Tensor  # (B, *size) from 0 to 1
    loss_mask: torch.Tensor  # (B, *size) bool
    window: None = None  # as in a training `PatchBatch`


class MaskLoss(CenterlineLoss):
    """Cross-entropy and Dice. Validation windows have no masks, and so no loss."""

    Config = Section

    def counts(self, batch):
        return {"entropy": batch.loss_mask.sum(), "dice": 1}

    def __call__(self, logits, batch):
        if batch.window is not None:
            return {}
        masks, weights = batch.masks, batch.loss_mask.float()
        probs = logits.sigmoid() * weights
        return {
            "entropy": functional.binary_cross_entropy_with_logits(logits, masks, weights, reduction="sum"),
            "dice": 1 - (2 * (probs * masks).sum() + 1) / (probs.sum() + (masks * weights).sum() + 1),
        }


class UNetConfig(UNetLinkerConfig):
    name: str = "unet"


@MODELS.register("unet")
class UNet(CenterlineModel):
    """Each cell's features give the logits of all its pixels."""

    Config = UNetConfig
    Loss = MaskLoss

    def __init__(self, config, spec):
        super().__init__(config, spec)
        self.encoder = build_encoder(spec.encoder, spec.axes, spec.channels, fetch=spec.fetch_pretrained)
        self.head = nn.Linear(spec.encoder.widths[0], spec.stride**spec.axes)
        nn.init.constant_(self.head.bias, -3.0)

    def forward(self, images):
        axes, stride = self.spec.axes, self.spec.stride
        cells = self.head(self.encoder(self.encoder.pad_input(images))[0]).float()
        interleaved = [axis for n in range(1, axes + 1) for axis in (n, n + axes)]
        pixels = cells.unflatten(-1, [stride] * axes).permute(0, *interleaved)
        logits = pixels.reshape(len(images), *(stride * side for side in cells.shape[1:-1]))
        return logits[:, *map(slice, images.shape[2:])]

    def decode(self, logits):
        return logits[0].sigmoid()

    def compile_for_training(self, mode):
        self.encoder.compile_for_training(mode)

    def optimize_for_inference(self):
        self.encoder.fold_batch_norm()


class MaskPatches(PatchDataset):
    """The mask is cut and rotated with the image, as one more layer."""

    def __init__(self, cases, *arguments):
        super().__init__(cases, *arguments)
        self._masks = {}
        to_unit_range = IntensityStats([0.0], [255.0], eight_bit=True)
        for case in cases:
            (path,) = (case.label_path.parents[1] / "masks").glob(f"{case.label_path.stem}.*")
            self._masks[case] = ResampledImage(open_raster(path), case.image.zoom, to_unit_range, to_unit_range, 1)
            self._masks[case].cache()

    def _read_layers(self, case, low, high):
        layers = case.read_layers(low, high)
        return torch.cat([layers[:-1], torch.from_numpy(self._masks[case].read(low, high).values), layers[-1:]])

    def read(self, draw):
        layers = torch.stack([patch for patch, _, _ in self._cut_patches(draw)])
        return [MaskBatch(layers[:, :-2], layers[:, -2], layers[:, -1] > 0.99)]


def close_mask(mask, radius):
    """Dilate and then erode a mask in place, with a square or a cube."""
    for combine in (np.logical_or, np.logical_and):
        for axis in [*range(mask.ndim)] * radius:
            before = np.moveaxis(mask.copy(), axis, 0)
            view = np.moveaxis(mask, axis, 0)
            combine(view[1:], before[:-1], out=view[1:])
            combine(view[:-1], before[1:], out=view[:-1])


@SCHEMAS.register("unet_skeleton")
class UNetSkeletonConfig(CenterlineConfig):
    model: UNetConfig
    loss: Section


@TASKS.register("unet_skeleton")
class UNetSkeletonTask(CenterlineTask):
    patch_dataset_class = MaskPatches
    # The three fields serve as the threshold, the radius of a closing, and the shortest spur or speck in pixels.
    cutoff_choices = tuple(
        Cutoffs(threshold, closing_radius, shortest_spur)
        for threshold in (0.5, 0.25, 0.08, 0.02, 0.005)
        for closing_radius in (0, 2)
        for shortest_spur in (6, 10, 15, 30)
    )

    def predictions(self, outputs, batch):
        return WindowPrediction(outputs.candidates, batch.window.graph.translate(-batch.window.low), batch.window)

    def trace_with_each(self, probs, size, choices):
        graphs = []
        for threshold, closing_radius, shortest_spur in choices:
            mask = (probs > threshold).cpu().numpy()
            close_mask(mask, closing_radius)
            graph = mask_to_graph(mask, shortest_spur=shortest_spur)
            graphs.append(replace(graph, edge_scores=np.ones(len(graph.edges))))
        return graphs


@APPLICATIONS.register("unet_skeleton")
class UNetSkeletonApplication(RoadApplication):
    def predict_candidates(self, net, image, report):
        """The benchmark's images need no tiles."""
        return net.decode(net(torch.from_numpy(image.read_whole().values).to(self.task.device)[None]))


if __name__ == "__main__":
    sys.exit(main())
