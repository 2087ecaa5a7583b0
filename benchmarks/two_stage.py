"""The two-stage way of AFM tools, as a baseline: a 3D U-Net's heat map, its peaks, and bonds by distance.

It is `unraster` with one more model, `two_stage`, and so has the same data, augmentation, trainer and scores:

    python benchmarks/two_stage.py train --config afm --override model.name two_stage data.data_path train.h5
"""

import itertools
import sys
from typing import NamedTuple

import numpy as np
import torch
from monai.networks.nets import UNet
from torch import Tensor
from torch.nn import functional

from unraster.commands import main
from unraster.configs.afm.elements import BOND_RADII
from unraster.configs.schema import ModelConfig
from unraster.dataloading.afm.bonds import find_bonds
from unraster.graphs.graph import Graph
from unraster.losses.afm.base import AfmLoss
from unraster.models.afm.base import MODELS, AfmModel

SIGMA = 0.25  # angstrom, of an atom on the heat map, as in Graph-AFM
DEPTHS = (-1.5, 0.3)  # of the first and the last layer of voxels; there are as many as the stack has heights


class TwoStageConfig(ModelConfig):
    channels: tuple[int, ...] = (16, 32, 64)
    units: int = 2


class Maps(NamedTuple):
    logits: Tensor  # (B, 1 + classes, x, y, z): heat, then the element
    axes: list[Tensor]  # the voxels' places along each

    def candidates(self, class_names: np.ndarray) -> list[Graph]:
        return [self._graph(logits[0].sigmoid(), logits[1:], class_names) for logits in self.logits]

    def _graph(self, heat: Tensor, elements: Tensor, class_names: np.ndarray) -> Graph:
        peaks = ((heat == functional.max_pool3d(heat[None], 5, 1, 2)[0]) & (heat > 0.2)).nonzero()
        peaks = peaks[heat[*peaks.T].argsort(descending=True)[:100]]
        # Between voxels: the top of a parabola through the logarithms, which is exact for a Gaussian.
        positions, logs = [], heat.clamp(min=1e-9).log()
        for axis, places in enumerate(self.axes):
            middle, step = peaks.clone(), torch.eye(3, dtype=torch.long, device=heat.device)[axis]
            middle[:, axis].clamp_(1, len(places) - 2)
            below, at, above = (logs[*(middle + side * step).T] for side in (-1, 0, 1))
            shift = ((above - below) / (2 * (2 * at - below - above)).clamp(min=1e-6)).clamp(-1, 1)
            positions.append(places[middle[:, axis]] + shift * (places[1] - places[0]))
        found, labels = torch.stack(positions, 1).cpu(), class_names[elements[:, *peaks.T].argmax(0).cpu().numpy()]
        radii = torch.tensor([BOND_RADII[label] for label in labels])
        edges = find_bonds(found[None], radii[None])[0].triu().nonzero().numpy()
        return Graph(found.numpy(), labels, edges, heat[*peaks.T].cpu().numpy(), np.ones(len(edges)))


class HeatMapLoss(AfmLoss):
    def counts(self, truth):
        return dict.fromkeys(("heat", "label"), truth.mask.sum())

    def __call__(self, output: Maps, truth):
        heat, elements = output.logits[:, 0], output.logits[:, 1:]
        x, y, z = (
            (-((places - truth.positions[..., axis, None]) ** 2) / (2 * SIGMA**2)).exp()
            for axis, places in enumerate(output.axes)
        )
        x = x * truth.mask[..., None]
        target = (x.mT @ (y[..., None] * z[:, :, None]).flatten(2)).view_as(heat).clamp(max=1)
        # The element is taught at each atom's own voxel and the six beside it.
        own = torch.stack([each.argmax(-1) for each in (x, y, z)], -1)[:, :, None]
        steps = torch.eye(3, dtype=torch.long, device=heat.device)
        voxels = (
            (own + torch.cat([steps[:1] * 0, steps, -steps])).clamp(min=0).minimum(own.new_tensor(heat.shape[1:]) - 1)
        )
        images = torch.arange(len(heat), device=heat.device)[:, None, None]
        logits = elements.movedim(1, -1)[images, *voxels.unbind(-1)].movedim(-1, 1)
        labels = functional.cross_entropy(logits, truth.labels[..., None].expand(-1, -1, 7), reduction="none")
        return {
            "heat": functional.binary_cross_entropy_with_logits(heat, target, reduction="sum"),
            "label": 3 * (labels.mean(-1) * truth.mask).sum(),
        }


@MODELS.register("two_stage")
class TwoStage(AfmModel):
    Config = TwoStageConfig
    Loss = HeatMapLoss

    def __init__(self, config: TwoStageConfig, spec) -> None:
        super().__init__(config, spec)
        self.pixel_size, width = spec.pixel_size, config.channels[0]
        strides = list(itertools.repeat((2, 2, 1), len(config.channels) - 1))
        self.net = UNet(3, 1, width, config.channels, strides, num_res_units=config.units, norm="batch")
        self.head = torch.nn.Linear(width, 1 + spec.classes)
        # Convolutions cannot tell the layers apart, and the first means something else than the last.
        self.layer_code = torch.nn.Parameter(torch.zeros(spec.channels, 1 + spec.classes))
        self.head.bias.data[0] = -5
        self.net.to(memory_format=torch.channels_last_3d)

    def decode(self, output: Maps, class_names: np.ndarray) -> list[Graph]:
        return output.candidates(class_names)

    def forward(self, images: Tensor) -> Maps:
        volumes = images.movedim(1, -1)[:, None].contiguous(memory_format=torch.channels_last_3d)
        features = self.net(volumes).movedim(1, -1).float()
        with torch.autocast(images.device.type, enabled=False):  # in 16 bits, neighbours would tie for a peak
            logits = (self.head(features) + self.layer_code).movedim(-1, 1)
        axes = [torch.arange(side, device=images.device) * self.pixel_size for side in images.shape[2:]]
        return Maps(logits, [*axes, torch.linspace(*DEPTHS, images.shape[1], device=images.device)])


if __name__ == "__main__":
    sys.exit(main())
