"""The thresholds that turn a model's scored candidates into a molecule."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unraster.graphs.graph import Graph


class Thresholds(NamedTuple):
    """The least scores of a node and an edge, and the greatest depth. Each may be (G, 1), to try G settings at once."""

    node: Any = 0.5
    edge: Any = 0.5
    depth: Any = math.inf  # how far below the top node, along the last axis, a node may lie

    def select(self, candidates: Graph) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Return masks of the nodes that pass, (N,) or (G, N), and of the edges, (E,) or (G, E)."""
        nodes = candidates.node_scores >= self.node
        heights = candidates.positions[:, -1]
        top = np.where(nodes, heights, -np.inf).max(-1, keepdims=True, initial=-np.inf)
        nodes &= heights >= top - self.depth
        return nodes, (candidates.edge_scores >= self.edge) & nodes[..., candidates.edges].all(-1)


def move_top_to_zero(molecule: Graph) -> Graph:
    """Shift a molecule along z, so that its heights count from its top atom."""
    if not len(molecule.positions):
        return molecule
    return molecule.translate(np.array([0, 0, -molecule.positions[:, 2].max()]))
