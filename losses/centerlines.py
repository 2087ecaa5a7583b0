"""The criterion of the centre-line model. Every term is a sum, to be divided by the cells on a centre line."""

from typing import Protocol

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from unraster.configs.centerlines import CentreLineLoss
from unraster.models.centerlines.centre_line import Traces
from unraster.runtime.device import to_device

_DENSE_TERMS = ("heat", "offset", "radius")
_ON_LINE = 1.4  # cells from its anchor, within which a node is on the network


class Targets(Protocol):
    """As in `PatchBatch`."""

    @property
    def taught(self) -> Tensor: ...
    @property
    def steps(self) -> Tensor: ...
    @property
    def radii(self) -> Tensor: ...
    @property
    def linked(self) -> Tensor: ...
    @property
    def anchors(self) -> Tensor: ...
    @property
    def joined(self) -> Tensor: ...


def _teaches_links(truth: Targets) -> bool:
    return len(truth.anchors) == len(truth.linked)


class CentreLineCriterion:
    def __init__(self, config: CentreLineLoss, stride: int) -> None:
        self._config, self._stride = config, stride

    def counts(self, truth: Targets) -> dict[str, Tensor]:
        # Empty ground counts a little, so that a batch of nothing else is not divided by nothing.
        cells = ((self._closeness(truth)[0] + 0.01) * truth.taught).flatten(1).sum(1)
        return dict.fromkeys(_DENSE_TERMS, cells.sum()) | (
            {"edge": cells[truth.linked].sum()} if _teaches_links(truth) else {}
        )

    def __call__(self, output: Traces, truth: Targets) -> dict[str, Tensor]:
        heat, pull = self._closeness(truth)
        dense, taught = output.dense, truth.taught
        misses = torch.linalg.vector_norm(dense[..., 2:] - truth.steps / self._stride, dim=-1)
        radius_errors = (dense[..., 1] - (truth.radii.clamp(min=0.1) / self._stride).log()).abs()
        terms = {
            "heat": binary_cross_entropy_with_logits(dense[..., 0], heat, taught.float(), reduction="sum"),
            "offset": (misses * pull * taught).sum(),
            "radius": (radius_errors * heat * (taught & (truth.radii > 0))).sum(),
        }
        if _teaches_links(truth):
            terms["edge"] = self._edge_term(output, truth)
        return {name: getattr(self._config, name) * term for name, term in terms.items()}

    def _closeness(self, truth: Targets) -> tuple[Tensor, Tensor]:
        """The heat, which is 1 wherever a line passes through a cell, and how much a cell's step matters.

        A thick vessel's centre is less sure, so both reach farther there.
        """
        distances = torch.linalg.vector_norm(truth.steps, dim=-1) / (0.5 * truth.radii).clamp(
            self._stride, 1.5 * self._stride
        )
        return ((1.25 - distances) / 0.6).clamp(0, 1), (1.75 - distances).clamp(0, 1)

    def _edge_term(self, output: Traces, truth: Targets) -> Tensor:
        """A link is true if both its ends are on the network, and that joins them directly."""
        if not len(output.pairs):
            return output.logits.sum()
        sent = (output.nodes.images, output.nodes.positions.astype("float32"), output.pairs)
        images, positions, ends = to_device(tuple(map(torch.from_numpy, sent)), output.logits.device)
        counts = torch.from_numpy(output.nodes.images).bincount(minlength=len(truth.anchors)).tolist()
        nearest = [
            torch.cdist(part, anchors, compute_mode="donot_use_mm_for_euclid_dist").min(1)
            for own, anchors in zip(positions.split(counts), truth.anchors, strict=True)
            for part in own.split(2048)
        ]
        distances, anchors = (torch.cat(parts) for parts in zip(*nearest, strict=True))
        on_line = ((_ON_LINE + 0.25 - distances / self._stride) / 0.5).clamp(0, 1)
        true = truth.joined[images[ends[:, 0]], anchors[ends[:, 0]], anchors[ends[:, 1]]] * on_line[ends].amin(1)
        taught = truth.taught[truth.linked].flatten()[output.cells].all(1)
        return binary_cross_entropy_with_logits(output.logits, true, taught.float(), reduction="sum")
