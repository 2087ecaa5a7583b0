"""What a graph model is told about its data, and what it gives back."""

from abc import abstractmethod
from collections.abc import Callable
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from unraster.dataloading.afm.batch import GraphSpec
from unraster.graphs.graph import Graph
from unraster.registry import Registry

_UNLIKELY = 0.05  # below any threshold that is ever chosen


class GraphOutput(NamedTuple):
    """B images, K queries with M neighbours each, D coordinates, C classes, H hints; all float32."""

    dense: Tensor  # (B, *cells, maps, 1 + D + C): heat logit, offset from the centre in cells, class logits
    valid: Tensor  # (B, K) bool; False where there were fewer peaks than queries
    positions: Tensor  # (B, K, D)
    score_logits: Tensor  # (B, K)
    label_logits: Tensor  # (B, K, C)
    hints: Tensor  # (B, K, H)
    neighbours: Tensor  # (B, K, M) int64 queries
    edge_valid: Tensor  # (B, K, M) bool: both ends are valid, and within reach
    edge_logits: Tensor  # (B, K, M); the same from either end

    def candidates(self, class_names: NDArray[np.str_]) -> list[Graph]:
        """Each image's graph before thresholds, with its nodes in falling order of their proposal's heat."""
        queries = self.valid.shape[1]
        parts = (self.score_logits.sigmoid() * self.valid, self.edge_logits.sigmoid() * self.edge_valid)
        scores, edge_scores, positions, labels, neighbours = (
            part.detach().cpu().numpy()
            for part in (*parts, self.positions, self.label_logits.argmax(-1), self.neighbours)
        )
        # A pair may be listed from one end or from both. Sorted, unique keys give each once, image by image.
        image, one, slot = np.nonzero(edge_scores > _UNLIKELY)
        other = neighbours[image, one, slot]
        keys = (image * queries + np.minimum(one, other)) * queries + np.maximum(one, other)
        keys, first = np.unique(keys, return_index=True)
        pairs = np.stack([keys // queries % queries, keys % queries], 1)
        pair_scores = edge_scores[image, one, slot][first]
        ends = np.searchsorted(image[first], np.arange(len(scores) + 1)).tolist()
        return [
            Graph(positions[n], class_names[labels[n]], pairs[start:end], scores[n], pair_scores[start:end]).subgraph(
                scores[n] > _UNLIKELY
            )
            for n, (start, end) in enumerate(pairwise(ends))
        ]


class GraphModel(nn.Module):
    """Images (B, channels, *size) in; out comes something with `candidates`, as `GraphOutput` has."""

    fixed_size: ClassVar[bool] = False  # its positions are shares of the image, so it reads only the training size

    @abstractmethod
    def compile_for_training(self, mode: str | None) -> None:
        """Put what has static shapes through `torch.compile`."""

    @abstractmethod
    def fold_batch_norm(self) -> None:
        """Become quicker, at the price of being good only for prediction."""


MODELS: Registry[Callable[[Any, GraphSpec], GraphModel]] = Registry(
    "model.name", (f"{__package__}.propose_refine", f"{__package__}.relationformer")
)
