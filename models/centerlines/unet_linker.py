"""The default model for roads and vessels: a U-Net predicts the dense map, and a learned head scores the links."""

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from unraster.configs.centerlines import UNetLinkerConfig
from unraster.losses.centerlines import HEAT, CenterlineOutput, LinkLoss
from unraster.models.centerlines.base import MODELS, CenterlineModel, CenterlineSpec, LinkSamples
from unraster.models.centerlines.node_sampling import MIN_HEAT
from unraster.models.common.timm_backbones import build_encoder
from unraster.models.common.unet import UNetBase


@MODELS.register("centre_line")
class UNetLinker(CenterlineModel):
    """A U-Net with a dense head, and a link head that reads the U-Net's features along each link."""

    Config = UNetLinkerConfig
    Loss = LinkLoss

    def __init__(self, config: UNetLinkerConfig, spec: CenterlineSpec) -> None:
        super().__init__(config, spec)
        feature_width = spec.encoder.widths[0]
        self.encoder = self.build_encoder()
        self.dense_head = nn.Linear(feature_width, 2 + spec.axes)
        self.link_head = LinkHead(feature_width, config.token_width, config.layers, spec.axes)
        with torch.no_grad():
            self.dense_head.weight.normal_(std=0.01)
            self.dense_head.bias.zero_()[HEAT] = MIN_HEAT - 0.5  # a new model proposes no nodes

    def build_encoder(self) -> UNetBase:
        """Build the network that turns images into `spec.encoder.widths[0]` features for each cell."""
        spec = self.spec
        return build_encoder(spec.encoder, spec.axes, spec.channels, fetch=spec.fetch_pretrained)

    @property
    def size_multiple(self) -> int:
        return self.encoder.size_divisor

    def forward(self, images: Tensor, link_indices: Tensor | None = None) -> CenterlineOutput:
        """Predict the dense maps. For training, also score the links in the images at `link_indices` (L,)."""
        cell_counts = [-(-side // self.spec.stride) for side in images.shape[2:]]
        features, _ = self.encoder.encode_at_stride(images, self.spec.stride)
        features = features[:, *map(slice, cell_counts)]
        dense = self.dense_head(features).float()
        if link_indices is None:
            return CenterlineOutput(dense, features)
        selected = CenterlineOutput(dense.index_select(0, link_indices), features.index_select(0, link_indices))
        return CenterlineOutput(dense, features, self.find_links(selected))

    def score_links(self, output: CenterlineOutput, samples: LinkSamples) -> Tensor:
        assert output.features is not None
        cells = samples.cells
        features = output.features.flatten(0, -2).index_select(0, cells.flatten()).unflatten(0, cells.shape)
        # The number of links is new each time, and in bf16 a CPU would build and keep a kernel for each number.
        with torch.autocast(features.device.type, enabled=False):
            return self.link_head(features.float(), samples)

    def compile_for_training(self, mode: str | None) -> None:
        self.encoder.compile_for_training(mode)

    def optimize_for_inference(self) -> None:
        self.encoder.fold_batch_norm()


class LinkHead(nn.Module):
    """Embeds each link from what lies along it, then passes messages between links that share a node.

    A link gets the same score from either end. The constants only bring each input to a range of about 1.
    """

    def __init__(self, feature_width: int, width: int, layers: int, axes: int) -> None:
        super().__init__()
        self.read = nn.Linear(feature_width, width)
        self.evidence = nn.Linear(4, width, bias=False)
        self.gate = nn.Linear(axes * axes, width)  # which features matter depends on the link's direction
        self.mix = nn.Linear(3 * width + 2, width)
        self.layers = nn.ModuleList(
            nn.Sequential(nn.Linear(3 * width, width), nn.SiLU(), nn.Linear(width, width)) for _ in range(layers)
        )
        self.out = nn.Linear(width, 1)

    def forward(self, features: Tensor, samples: LinkSamples) -> Tensor:
        """Return a logit for each of P links, given the `features` (P, 5, feature_width) at their sample points."""
        heat, misses = samples.heat, samples.misses
        lengths = torch.linalg.vector_norm(samples.spans, dim=-1, keepdim=True).clamp(min=1e-3)
        directions = samples.spans / lengths
        sideways = misses - (misses * directions[:, None]).sum(-1, keepdim=True) * directions[:, None]
        distances = torch.linalg.vector_norm(sideways, dim=-1).clamp(max=3)
        closeness = (-4 * distances * distances).exp()
        evidence = torch.stack([heat.clamp(-8, 8) / 4, heat.sigmoid(), distances, closeness], -1)
        gates = 1 + self.gate((directions[:, :, None] * directions[:, None]).flatten(1))

        points = silu(torch.addcmul(self.evidence(evidence), self.read(features), gates[:, None]))
        ends, quarters, middle = points[:, 0] + points[:, 4], points[:, 1] + points[:, 3], points[:, 2]
        links = silu(self.mix(torch.cat([ends, quarters, middle, lengths / 4, 1 / lengths], 1)))

        one, other = samples.pairs.T
        directions = directions[:, :, None]
        for layer in self.layers:
            # A node sums its links, plainly and as vectors. Along a link, the vectors tell whether the line goes on.
            vectors = directions * links[:, None]
            sums = links.new_zeros(samples.node_count, links.shape[1])
            sums = sums.index_add(0, one, links).index_add(0, other, links)
            vector_sums = vectors.new_zeros(samples.node_count, *vectors.shape[1:])
            vector_sums = vector_sums.index_add(0, one, vectors).index_add(0, other, vectors, alpha=-1)
            neighbourhood = sums.index_select(0, one) + sums.index_select(0, other)
            continuation = ((vector_sums.index_select(0, other) - vector_sums.index_select(0, one)) * directions).sum(1)
            links = links + layer(torch.cat([links, neighbourhood / 8, continuation / 4], 1))
        return self.out(links)[:, 0]
