"""A predicted graph against the true one. docs/scores.md defines each score."""

from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unraster.graphs.graph import Graph

MOLECULE_RADIUS, MOLECULE_DEPTH = 0.35, 0.8  # angstrom
_ALL_PAIRS_UP_TO = 100_000


class MatchCounts(NamedTuple):
    """Counts that add up over graphs."""

    node_hits: float = 0
    false_nodes: float = 0
    missed_nodes: float = 0
    edge_hits: float = 0
    false_edges: float = 0
    missed_edges: float = 0
    mislabelled: float = 0
    distance: float = 0  # summed over the hits
    exact: float = 0
    graphs: float = 0

    @property
    def faults(self) -> int:
        return int(self.false_nodes + self.missed_nodes + self.false_edges + self.missed_edges + self.mislabelled)

    def rates(self) -> dict[str, float]:
        """Precision and recall; 1 where there is nothing to divide by and no mistake."""
        rates = {}
        for kind, (hits, false, missed) in (("node", self[:3]), ("edge", self[3:6])):
            for name, mistakes in (("precision", false), ("recall", missed)):
                rates[f"{kind}_{name}"] = hits / (hits + mistakes) if hits else float(false + missed == 0)
        return rates

    def scores(self, radius: float) -> dict[str, float]:
        """With nothing to find and nothing found, all are perfect; with no hit otherwise, all are at their worst."""
        node_f1 = _f1(self.node_hits, self.false_nodes + self.missed_nodes)
        edge_f1 = _f1(self.edge_hits, self.false_edges + self.missed_edges)
        error = self.distance / self.node_hits if self.node_hits else radius * (1 - node_f1)
        exact = self.exact / max(self.graphs, 1)
        return {
            "node_f1": node_f1,
            "edge_f1": edge_f1,
            "label_accuracy": 1 - self.mislabelled / self.node_hits if self.node_hits else node_f1,
            "position_error": error,
            "exact": exact,
            "quality": (node_f1 + edge_f1 + exact) / 3 * (1 - error / radius),
        }


def compare(predicted: Graph, truth: Graph, required: NDArray[np.bool_], radius: float) -> MatchCounts:
    """Only the `required` true nodes, and the edges between them, must be found; the others may be."""
    found, true, distances = match_nodes(predicted.positions, truth.positions, radius)
    hit = required[true]
    partner = np.full(len(predicted.positions), -1)
    partner[found] = true

    ends, true_ends = (each if truth.directed else np.sort(each, 1) for each in (partner[predicted.edges], truth.edges))
    unclaimed, real = Counter(map(tuple, true_ends.tolist())), np.zeros(len(ends), bool)
    for row, pair in enumerate(map(tuple, ends.tolist())):
        real[row] = unclaimed[pair] > 0
        unclaimed[pair] -= 1
    edge_hits = int(required[ends[real]].all(1).sum())
    tally = MatchCounts(
        node_hits=int(hit.sum()),
        false_nodes=len(partner) - len(found),
        missed_nodes=int(required.sum() - hit.sum()),
        edge_hits=edge_hits,
        false_edges=int((~real).sum()),
        missed_edges=int(required[truth.edges].all(1).sum()) - edge_hits,
        mislabelled=int((predicted.labels[found] != truth.labels[true])[hit].sum()),
        # Whole multiples of 2^-30 add up exactly, so the total does not depend on how ranks share the graphs.
        distance=round(float(distances[hit].sum()) * 2**30) / 2**30,
        graphs=1,
    )
    return tally._replace(exact=int(tally.faults == 0))


def match_nodes(
    predicted: NDArray[np.floating], true: NDArray[np.floating], radius: float
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.float64]]:
    """As many one-to-one pairs within `radius` as there can be, and of those the nearest: rows, rows, distances."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and prediction does without
    from scipy.spatial.distance import cdist

    if len(predicted) * len(true) > _ALL_PAIRS_UP_TO:
        return _match_among_neighbours(predicted, true, radius)
    distances = cdist(predicted, true)
    near = distances <= radius
    rows, columns = linear_sum_assignment(np.where(near, distances, radius * (1 + min(near.shape))))
    paired = near[rows, columns]
    return rows[paired], columns[paired], distances[rows, columns][paired]


def _match_among_neighbours(
    predicted: NDArray[np.floating], true: NDArray[np.floating], radius: float
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.float64]]:
    """Each predicted node also has a partner of its own, which is dearer than any set of real ones."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching

    from unraster.graphs.kdtree import KDTree

    near = KDTree(predicted).sparse_distance_matrix(KDTree(true), radius, output_type="ndarray")
    own = np.arange(len(predicted))
    # In whole numbers: with rounding errors the solver can go round in circles.
    costs = np.concatenate([1 + np.round(near["v"] / radius * 1e4), np.full(len(own), 1e4 * (1 + len(own)))])
    places = np.concatenate([near["i"], own]), np.concatenate([near["j"], len(true) + own])
    rows, columns = min_weight_full_bipartite_matching(csr_array((costs, tuple(np.array(places, np.int32)))))
    rows, columns = rows[columns < len(true)], columns[columns < len(true)]
    return rows, columns, np.linalg.norm(predicted[rows] - true[columns], axis=1)


def _f1(hits: float, mistakes: float) -> float:
    return 2 * hits / (2 * hits + mistakes) if hits + mistakes else 1.0
