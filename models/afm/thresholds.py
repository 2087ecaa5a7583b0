"""From all that a model considers to its final answer."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unraster.graphs.graph import Graph


class Thresholds(NamedTuple):
    """Each is a number, or a (G, 1) array to try G settings at once."""

    node: Any = 0.5
    edge: Any = 0.5
    depth: Any = math.inf  # how far below the top node, along the last axis, a node may lie

    def kept(self, candidates: Graph) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Masks of the nodes, (N,) or (G, N), and of the edges, (E,) or (G, E)."""
        nodes = candidates.node_scores >= self.node
        heights = candidates.positions[:, -1]
        top = np.where(nodes, heights, -np.inf).max(-1, keepdims=True, initial=-np.inf)
        nodes &= heights >= top - self.depth
        return nodes, (candidates.edge_scores >= self.edge) & nodes[..., candidates.edges].all(-1)


def top_at_zero(molecule: Graph) -> Graph:
    """A molecule's heights count from its top atom."""
    return molecule.moved(np.array([0, 0, -molecule.positions[:, 2].max()])) if len(molecule.positions) else molecule
