"""Node and edge F1 of a predicted graph, whose nodes are matched to the true ones by their positions."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from unraster.array_types import Floats, Ints, Mask
from unraster.graphs.graph import Graph

MOLECULE_RADIUS = 0.35  # angstrom, within which atoms match
MOLECULE_DEPTH = 0.8  # angstrom below the top atom, down to which atoms must be found
_MAX_DENSE_PAIRS = 100_000
_DISTANCE_STEPS = 2**30  # in a unit of length. Whole steps add up exactly, however ranks share the graphs.
_COST_STEPS = 1e4  # in the match radius. With rounding errors in its costs, the sparse solver can go round in circles.


class MatchCounts(NamedTuple):
    """The outcome of comparing graphs, as counts that add up over several pairs of them."""

    node_hits: float = 0
    false_nodes: float = 0
    missed_nodes: float = 0
    edge_hits: float = 0
    false_edges: float = 0
    missed_edges: float = 0
    mislabelled: float = 0  # node hits with the wrong label
    distance: float = 0  # summed over the node hits
    exact: float = 0  # graphs without any mistake
    graphs: float = 0

    @property
    def faults(self) -> int:
        """The number of mistakes of all kinds."""
        return int(self.false_nodes + self.missed_nodes + self.false_edges + self.missed_edges + self.mislabelled)

    def precision_and_recall(self) -> dict[str, float]:
        """Return those of the nodes and of the edges. Without a hit, they are 1 if there is no mistake, and else 0."""
        scores = {}
        for kind, hits, false, missed in (
            ("node", self.node_hits, self.false_nodes, self.missed_nodes),
            ("edge", self.edge_hits, self.false_edges, self.missed_edges),
        ):
            without_hits = float(false + missed == 0)
            scores[f"{kind}_precision"] = hits / (hits + false) if hits else without_hits
            scores[f"{kind}_recall"] = hits / (hits + missed) if hits else without_hits
        return scores

    def scores(self, radius: float) -> dict[str, float]:
        """Return the scores of molecules, for the match `radius` that the counts were made with.

        With nothing to find and nothing found, all are perfect. With no hit otherwise, all are at their worst.
        """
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


def compare_graphs(predicted: Graph, truth: Graph, required: Mask, radius: float) -> MatchCounts:
    """Match nodes one to one within `radius`, and count the hits and mistakes among nodes and edges.

    Only the true nodes marked in `required` (N,), and the edges between them, must be found. Finding the others
    is neither a hit nor a mistake.
    """
    predicted_nodes, true_nodes, match_distances = match_nodes(predicted.positions, truth.positions, radius)
    is_hit = required[true_nodes]
    partners = np.full(len(predicted.positions), -1)
    partners[predicted_nodes] = true_nodes

    predicted_edges, true_edges = partners[predicted.edges], truth.edges
    if not truth.directed:
        predicted_edges, true_edges = np.sort(predicted_edges, 1), np.sort(true_edges, 1)
    # Each true edge is claimed only once, also among parallel edges.
    unclaimed = Counter(map(tuple, true_edges.tolist()))
    is_true_edge = np.zeros(len(predicted_edges), bool)
    for edge, ends in enumerate(map(tuple, predicted_edges.tolist())):
        is_true_edge[edge] = unclaimed[ends] > 0
        unclaimed[ends] -= 1
    edge_hits = int(required[predicted_edges[is_true_edge]].all(1).sum())
    counts = MatchCounts(
        node_hits=int(is_hit.sum()),
        false_nodes=len(partners) - len(predicted_nodes),
        missed_nodes=int(required.sum() - is_hit.sum()),
        edge_hits=edge_hits,
        false_edges=int((~is_true_edge).sum()),
        missed_edges=int(required[truth.edges].all(1).sum()) - edge_hits,
        mislabelled=int((predicted.labels[predicted_nodes] != truth.labels[true_nodes])[is_hit].sum()),
        distance=round(float(match_distances[is_hit].sum()) * _DISTANCE_STEPS) / _DISTANCE_STEPS,
        graphs=1,
    )
    return counts._replace(exact=int(counts.faults == 0))


def match_nodes(predicted: Floats, true: Floats, radius: float) -> tuple[Ints, Ints, Floats]:
    """Pair as many points (n, D) and (m, D) within `radius` as possible, one to one, with the least total distance.

    Return the pairs' indices into `predicted`, their indices into `true`, and their distances.
    """
    from scipy.optimize import linear_sum_assignment  # slow to import, and prediction does without
    from scipy.spatial.distance import cdist

    if len(predicted) * len(true) > _MAX_DENSE_PAIRS:
        return _match_among_neighbours(predicted, true, radius)
    distances = cdist(predicted, true)
    near = distances <= radius
    more_than_all_near = radius * (1 + min(near.shape))
    rows, columns = linear_sum_assignment(np.where(near, distances, more_than_all_near))
    is_match = near[rows, columns]
    return rows[is_match], columns[is_match], distances[rows, columns][is_match]


def _match_among_neighbours(predicted: Floats, true: Floats, radius: float) -> tuple[Ints, Ints, Floats]:
    """Solve the same assignment on a sparse matrix."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching

    from unraster.graphs.kdtree import KDTree

    near = KDTree(predicted).sparse_distance_matrix(KDTree(true), radius, output_type="ndarray")
    near_costs = 1 + np.round(near["v"] / radius * _COST_STEPS)
    # The solver must match every row. So each also has a dummy column, which costs more than any set of real ones.
    dummies = np.arange(len(predicted))
    dummy_costs = np.full(len(dummies), _COST_STEPS * (1 + len(dummies)))
    rows = np.concatenate([near["i"], dummies]).astype(np.int32)
    columns = np.concatenate([near["j"], len(true) + dummies]).astype(np.int32)
    costs = csr_array((np.concatenate([near_costs, dummy_costs]), (rows, columns)))
    matched_rows, matched_columns = min_weight_full_bipartite_matching(costs)
    is_real = matched_columns < len(true)
    matched_rows, matched_columns = matched_rows[is_real], matched_columns[is_real]
    return matched_rows, matched_columns, np.linalg.norm(predicted[matched_rows] - true[matched_columns], axis=1)


def _f1(hits: float, mistakes: float) -> float:
    return 2 * hits / (2 * hits + mistakes) if hits + mistakes else 1.0
