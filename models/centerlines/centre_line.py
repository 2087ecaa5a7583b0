"""The model for roads and vessels: a map of centre lines, nodes sampled from it, and links learned between near nodes.

Along a road no point is more of a node than the next, so there are no peaks to find and nothing to match.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from unraster.array_types import Floats
from unraster.configs.centerlines import CentreLineConfig
from unraster.configs.encoders import EncoderConfig
from unraster.graphs.graph import Graph
from unraster.graphs.tensor_ops import cells_at, flat_cells
from unraster.models.centerlines.node_sampling import near_pairs, spaced
from unraster.models.common.timm_backbones import build_encoder
from unraster.runtime.device import constant_tensor, to_device

FAINTEST = -3.0  # the heat logit that a cell must pass to offer a node
SPACING = 1.2  # cells between nodes, at the least
_NEIGHBOURS = 6
_STOPS = (0.0, 0.25, 0.5, 0.75, 1.0)  # where along a link the maps are read


class Maps(NamedTuple):
    dense: Tensor  # (B, *cells, 2 + D) float32: heat logit, log radius and the step to the centre line, in cells
    features: Tensor  # (B, *cells, width)


class Nodes(NamedTuple):
    """Of all images of a batch, on the host."""

    images: np.ndarray  # (N,)
    positions: Floats  # (N, D) pixels, (x, y[, z])
    radii: Floats  # (N,) pixels


class Traces(NamedTuple):
    dense: Tensor
    nodes: Nodes
    pairs: np.ndarray  # (P, 2) nodes
    cells: Tensor  # (P, stops) flat indices, over the linked images, of the cells along each pair
    logits: Tensor  # (P,) float32

    def candidates(self) -> Graph:
        scores = self.logits.detach().sigmoid().cpu().numpy().astype(np.float64)
        return Graph.plain(self.nodes.positions, self.pairs, edge_scores=scores, radii=self.nodes.radii)


class CentreLine(nn.Module):
    """Images (B, channels, *size) of any size in, `Traces` out."""

    def __init__(
        self, config: CentreLineConfig, levels: EncoderConfig, axes: int, channels: int, *, fetch: bool
    ) -> None:
        super().__init__()
        self.axes, self.stride, self.reach = axes, levels.stride, config.reach
        self.encoder = build_encoder(levels, axes, channels, fetch=fetch)
        self.dense_head = nn.Linear(levels.widths[0], 2 + axes)
        self.link_head = LinkHead(levels.widths[0], config.token_width, config.layers, axes)
        with torch.no_grad():
            self.dense_head.weight.normal_(std=0.01)
            self.dense_head.bias.zero_()[0] = FAINTEST - 0.5

    def forward(self, images: Tensor, linked: Tensor) -> Traces:
        """Nodes and links are found only in the images `linked`, and numbered among those."""
        maps = self.maps(images)
        chosen = Maps(*(part.index_select(0, linked) for part in maps))
        return self.link(chosen, self.sample(chosen))._replace(dense=maps.dense)

    def maps(self, images: Tensor) -> Maps:
        cells = [-(-side // self.stride) for side in images.shape[2:]]
        features = self.encoder(self.encoder.padded(images))[0][:, *map(slice, cells)]
        return Maps(self.dense_head(features).float(), features)

    def sample(self, maps: Maps, given: Nodes | None = None) -> Nodes:
        """Each warm cell offers the point that it points to, and the hottest of any that are close is taken.

        The nodes `given` come first, and are all kept.
        """
        dense = maps.dense.detach()
        warm = (dense[..., 0].flatten() > FAINTEST).nonzero()[:, 0]
        places = cells_at(warm, dense.shape[:-1])
        rows = torch.cat([places, dense.flatten(0, -2)[warm]], 1).cpu().numpy().astype(np.float64)
        images, cells, heat, radii, steps = np.split(rows, np.cumsum([1, self.axes, 1, 1]), 1)
        usable = (np.abs(steps) < 1).all(1) & np.isfinite(heat + radii)[:, 0]  # a nearer cell knows better
        positions = (cells[:, ::-1] + steps + 0.5) * self.stride - 0.5
        nodes = Nodes(
            images[usable, 0].astype(np.int64), positions[usable], self.stride * np.exp(radii[usable, 0].clip(-5, 5))
        )
        priorities = heat[usable, 0]
        if given is not None:
            nodes = Nodes(*map(np.concatenate, zip(given, nodes, strict=True)))
            priorities = np.concatenate([np.full(len(given.images), np.inf), priorities])
        kept = spaced(_apart(nodes), priorities, SPACING * self.stride) | np.isinf(priorities)
        return Nodes(*(part[kept] for part in nodes))

    def link(self, maps: Maps, nodes: Nodes) -> Traces:
        pairs = near_pairs(_apart(nodes), self.reach * self.stride, _NEIGHBOURS)
        device, shape = maps.dense.device, maps.dense.shape[1:-1]
        sent = (pairs, nodes.images, ((nodes.positions + 0.5) / self.stride).astype(np.float32))
        ends, images, places = to_device(tuple(map(torch.from_numpy, sent)), device)
        starts, spans = places[ends[:, 0]], places[ends[:, 1]] - places[ends[:, 0]]
        stops = starts[:, None] + constant_tensor(_STOPS, device)[:, None] * spans[:, None]
        within = torch.minimum(stops.floor().clamp(min=0), constant_tensor(shape[::-1], device) - 1)
        cells = flat_cells(within.long().flip(-1), shape) + images[ends[:, :1]] * shape.numel()
        read = maps.dense.detach().flatten(0, -2)[cells]
        # How far each stop lies beside the centre line that its cell sees.
        misses = within + 0.5 + read[..., 2:] - stops
        features = maps.features.flatten(0, -2).index_select(0, cells.flatten()).unflatten(0, cells.shape)
        # The number of links is new each time, and in bf16 a CPU would build and keep a kernel for each number.
        with torch.autocast(device.type, enabled=False):
            logits = self.link_head(features.float(), read[..., 0], misses, spans, ends, len(places))
        return Traces(maps.dense, nodes, pairs, cells, logits)


def _apart(nodes: Nodes) -> Floats:
    """Positions at which the nodes of different images are never near."""
    return nodes.positions + nodes.images[:, None] * np.eye(1, nodes.positions.shape[1]) * 1e5


class LinkHead(nn.Module):
    """Scores a pair by what lies along it, then lets the links at a node weigh each other. It is symmetric."""

    def __init__(self, inputs: int, width: int, layers: int, axes: int) -> None:
        super().__init__()
        self.read = nn.Linear(inputs, width)
        self.evidence = nn.Linear(4, width, bias=False)
        self.gate = nn.Linear(axes * axes, width)  # which features matter depends on the link's direction
        self.mix = nn.Linear(3 * width + 2, width)
        self.layers = nn.ModuleList(
            nn.Sequential(nn.Linear(3 * width, width), nn.SiLU(), nn.Linear(width, width)) for _ in range(layers)
        )
        self.out = nn.Linear(width, 1)

    def forward(
        self, features: Tensor, heat: Tensor, misses: Tensor, spans: Tensor, ends: Tensor, nodes: int
    ) -> Tensor:
        """(P,) logits. `features`, `heat` and `misses` are by link and stop; `spans` (P, D) lead from end to end."""
        lengths = torch.linalg.vector_norm(spans, dim=-1, keepdim=True).clamp(min=1e-3)
        directions = spans / lengths
        beside = misses - (misses * directions[:, None]).sum(-1, keepdim=True) * directions[:, None]
        off = torch.linalg.vector_norm(beside, dim=-1).clamp(max=3)
        evidence = torch.stack([heat.clamp(-8, 8) / 4, heat.sigmoid(), off, (-4 * off * off).exp()], -1)
        gates = 1 + self.gate((directions[:, :, None] * directions[:, None]).flatten(1))

        seen = nn.functional.silu(torch.addcmul(self.evidence(evidence), self.read(features), gates[:, None]))
        shape = torch.cat([lengths / 4, 1 / lengths], 1)
        links = nn.functional.silu(
            self.mix(torch.cat([seen[:, 0] + seen[:, 4], seen[:, 1] + seen[:, 3], seen[:, 2], shape], 1))
        )

        one, other = ends.T
        ways = directions[:, :, None]
        for layer in self.layers:
            # A node sums its links, plainly and as vectors. Against a link's direction, those tell what goes on beyond.
            vectors = ways * links[:, None]
            sums = links.new_zeros(nodes, links.shape[1]).index_add(0, one, links).index_add(0, other, links)
            flows = (
                vectors.new_zeros(nodes, *vectors.shape[1:])
                .index_add(0, one, vectors)
                .index_add(0, other, vectors, alpha=-1)
            )
            around = sums.index_select(0, one) + sums.index_select(0, other)
            onward = ((flows.index_select(0, other) - flows.index_select(0, one)) * ways).sum(1)
            links = links + layer(torch.cat([links, around / 8, onward / 4], 1))
        return self.out(links)[:, 0]
