"""Each score against a case worked out on paper."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from unraster.graphs.graph import Graph
from unraster.metrics.afm import GraphScores
from unraster.metrics.graph_f1 import MatchCounts, compare_graphs
from unraster.models.afm.thresholds import Thresholds

RADIUS = 0.35


def graph(atoms, edges=(), node_scores=None, edge_scores=None):
    positions = np.array([atom[1:] for atom in atoms], float).reshape(-1, 3)
    labels, edges = np.array([atom[0] for atom in atoms], str), np.array(edges, np.int64).reshape(-1, 2)
    return Graph(
        positions, labels, edges, *(np.array(s) if s is not None else None for s in (node_scores, edge_scores))
    )


C, N, OXYGEN, DEEP_H = ("C", 0, 0, 0), ("N", 1.4, 0, 0), ("O", 2.8, 0, -0.5), ("H", 0, 0.5, -1.0)
TRUTH = graph([C, N, OXYGEN, DEEP_H], [(0, 1), (1, 2), (0, 3)])
BONDS = [(0, 1), (1, 2)]


def count_matches(predicted, truth=TRUTH):
    return compare_graphs(predicted, truth, truth.positions[:, 2] >= -0.8, RADIUS)


@pytest.mark.parametrize(
    ("predicted", "node_f1", "edge_f1", "label_accuracy", "error", "exact"),
    [
        pytest.param(graph([C, N, OXYGEN], BONDS), 1, 1, 1, 0, 1, id="the required atoms"),
        pytest.param(TRUTH, 1, 1, 1, 0, 1, id="a deep atom and its bond count for nothing"),
        pytest.param(graph([C, N, OXYGEN, ("F", 0, 0.5, -0.8)], BONDS), 1, 1, 1, 0, 1, id="nor do its label and error"),
        pytest.param(graph([C, N], [(0, 1)]), 4 / 5, 2 / 3, 1, 0, 0, id="a missed atom"),
        pytest.param(graph([C, N, OXYGEN, ("H", 9, 9, 0)], [*BONDS, (2, 3)]), 6 / 7, 4 / 5, 1, 0, 0, id="a false atom"),
        pytest.param(graph([C, N, OXYGEN, ("C", 0.1, 0, 0)], BONDS), 6 / 7, 1, 1, 0, 0, id="a doubled atom"),
        pytest.param(graph([C, N, OXYGEN], [*BONDS, (0, 2)]), 1, 4 / 5, 1, 0, 0, id="a false bond"),
        pytest.param(graph([C, N, OXYGEN, DEEP_H], [*BONDS, (1, 3)]), 1, 4 / 5, 1, 0, 0, id="a false bond, deep"),
        pytest.param(graph([C, N, OXYGEN], [(0, 1)]), 1, 2 / 3, 1, 0, 0, id="a missed bond"),
        pytest.param(graph([C, ("C", 1.4, 0, 0), OXYGEN], BONDS), 1, 1, 2 / 3, 0, 0, id="a wrong element"),
        pytest.param(graph([("C", 0.18, 0, 0.24), N, OXYGEN], BONDS), 1, 1, 1, 0.1, 1, id="0.3 off"),
        pytest.param(graph([("C", 0, 0, 0.36), N, OXYGEN], BONDS), 2 / 3, 1 / 2, 1, 0, 0, id="0.36 off, in z alone"),
        pytest.param(graph([]), 0, 0, 0, RADIUS, 0, id="nothing"),
    ],
)
def test_scores_of_one_molecule(predicted, node_f1, edge_f1, label_accuracy, error, exact):
    expected = {"node_f1": node_f1, "edge_f1": edge_f1, "label_accuracy": label_accuracy, "position_error": error}
    expected |= {"exact": exact, "quality": (node_f1 + edge_f1 + exact) / 3 * (1 - error / RADIUS)}
    assert count_matches(predicted).scores(RADIUS) == pytest.approx(expected)


def test_nothing_found_where_there_is_nothing_is_exact():
    assert count_matches(graph([]), graph([])).scores(RADIUS)["quality"] == 1


def test_matching_pairs_as_many_as_it_can_where_the_nearest_first_would_not():
    truth = graph([("C", 0, 0, 0), ("C", 0.4, 0, 0)])
    assert count_matches(graph([("C", 0.1, 0, 0), ("C", -0.3, 0, 0)]), truth).node_hits == 2


def test_counts_are_pooled_not_averaged():
    pooled = MatchCounts(*np.add(count_matches(TRUTH), count_matches(graph([]), graph([C])))).scores(RADIUS)
    assert (pooled["node_f1"], pooled["exact"]) == (6 / 7, 1 / 2)


@given(st.permutations(range(4)))
def test_numbering_changes_nothing(order):
    edges = np.sort(np.argsort(order)[TRUTH.edges], 1)
    assert count_matches(Graph(TRUTH.positions[order], TRUTH.labels[order], edges)) == count_matches(TRUTH)


def test_the_first_of_the_best_thresholds_is_chosen():
    candidates = graph([C, N, OXYGEN, ("H", 9, 9, 0)], [*BONDS, (0, 2)], [0.9, 0.9, 0.4, 0.2], [0.9, 0.9, 0.6])
    choices = [Thresholds(node, edge) for node in (0.5, 0.3, 0.25, 0.1) for edge in (0.5, 0.7)]
    chosen = []
    metric = GraphScores(count_matches, RADIUS, choices, chosen.append)
    metric.update([(candidates, TRUTH)])
    assert metric.compute()["exact"] == 1
    assert chosen == [Thresholds(0.3, 0.7)]


def test_depth_counts_from_the_top_atom_that_is_kept():
    candidates = graph([("H", 5, 5, 0.6), C, OXYGEN, DEEP_H], [], [0.1, 0.9, 0.9, 0.9], [])
    assert Thresholds(depth=0.9).select(candidates)[0].tolist() == [False, True, True, False]
