"""What the AFM task asks of a model."""

from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from unraster.dataloading.afm.batch import GraphSpec
from unraster.graphs.graph import Graph
from unraster.losses.afm.base import AfmLoss
from unraster.losses.afm.propose_refine import ProposeRefineLoss
from unraster.models.base import TaskModel
from unraster.registry import Registry

MODELS: Registry[type[AfmModel]] = Registry("model.name", package="unraster.models.afm")

_MIN_SCORE = 0.05  # of a candidate; it is below any threshold that is ever chosen


class AfmModel(TaskModel):
    """A model of AFM stacks, built from its config and a `GraphSpec`.

    `forward` takes normalised float32 stacks of (B, heights, x, y), the farthest slice first, and returns a
    `GraphOutput` of losses/afm/propose_refine.py. A model that returns anything else has its own `Loss` and `decode`.
    """

    registry = MODELS
    Loss: ClassVar[type[AfmLoss]] = ProposeRefineLoss
    fixed_size: ClassVar[bool] = False  # True for a model that reads only stacks of the size that it was trained on
    spec: GraphSpec

    @classmethod
    def count_training_queries(cls, config: Any, atoms: int, notes: list[str]) -> int:
        """Return `spec.queries` for training crops of up to `atoms` atoms, or raise InputError if that is too many."""
        return atoms

    def decode(self, output: Any, class_names: NDArray[np.str_]) -> list[Graph]:
        """Return each stack's candidate atoms and bonds with their scores, before any threshold.

        Positions are in angstrom: x and y from the centre of the first pixel, and z from the top atom.
        """
        scores = to_numpy(output.score_logits.sigmoid() * output.valid)
        edge_scores = to_numpy(output.edge_logits.sigmoid() * output.edge_valid)
        positions = to_numpy(output.positions)
        labels = class_names[to_numpy(output.label_logits.argmax(-1))]

        # A pair may be listed from one end or from both. Sorted, unique keys give each once, image by image.
        image, one, slot = np.nonzero(edge_scores > _MIN_SCORE)
        other = to_numpy(output.neighbours)[image, one, slot]
        pairs = np.stack([image, np.minimum(one, other), np.maximum(one, other)], 1)
        queries = scores.shape[1]
        _, first = np.unique(pairs @ [queries**2, queries, 1], return_index=True)
        graphs = split_into_graphs(positions, labels, scores, pairs[first], edge_scores[image, one, slot][first])
        return [graph.subgraph(likely) for graph, likely in zip(graphs, scores > _MIN_SCORE, strict=True)]

    def select_classes(self, weights: dict[str, Tensor], sources: list[int], count: int) -> dict[str, Tensor]:
        """Rearrange the `weights` of a model of `count` classes, so that class i starts as its class `sources[i]`."""
        return weights

    def prepare_for_export(self, atoms: int) -> int | None:
        """Make `forward` return a `GraphOutput` of always `atoms` queries, for ONNX.

        Return the number that an input's sides must be a multiple of, or None if the model cannot be exported.
        """
        return None


def to_numpy(tensor: Tensor) -> NDArray[Any]:
    """Return the values of a tensor on any device, without its gradient."""
    return tensor.detach().cpu().numpy()


def split_into_graphs(
    positions: NDArray[Any], labels: NDArray[Any], scores: NDArray[Any], pairs: NDArray[Any], pair_scores: NDArray[Any]
) -> list[Graph]:
    """Return a graph for each image, from nodes of (B, K, ...) and `pairs` of (E, 3): an image and two of its nodes.

    The pairs must be sorted by their image.
    """
    bounds = np.searchsorted(pairs[:, 0], np.arange(len(scores) + 1)).tolist()
    return [
        Graph(positions[image], labels[image], pairs[start:end, 1:], scores[image], pair_scores[start:end])
        for image, (start, end) in enumerate(pairwise(bounds))
    ]
