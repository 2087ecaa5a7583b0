from dataclasses import replace

import networkx
import numpy as np
import pytest
import shapely
from hypothesis import given
from shapes import length, seeds, shuffle_graph, streets

from unraster.graphs.graph import Graph
from unraster.graphs.polylines import Polylines, norms
from unraster.graphs.topology import clip_to_box, contract_chains, expand_bends, sort_by_position, subdivide_edges
from unraster.graphs.vectorize.pruning import prune_short_loops, prune_side_branches
from unraster.models.centerlines.node_sampling import find_near_pairs, suppress_non_maxima
from unraster.models.centerlines.tracing import Cutoffs, select_links, trace_centerlines


def random_multigraph(seed):
    """With rings, parallel edges, loops and lone nodes."""
    random = np.random.default_rng(seed)
    return Graph.from_edges(random.uniform(0, 100, (20, 2)), random.integers(20, size=(random.integers(22), 2)))


def to_networkx(graph):
    result = networkx.MultiGraph(graph.edges.tolist())
    result.add_nodes_from(range(len(graph.positions)))
    return result


@given(seeds)
def test_contracting_keeps_the_curves_and_only_their_junctions_and_ends(seed):
    graph = random_multigraph(seed)
    few = contract_chains(graph)
    loops = np.isin(np.arange(len(few.positions)), few.edges[few.edges[:, 0] == few.edges[:, 1]])
    assert ((few.degrees != 2) | loops).all()
    assert length(few) == pytest.approx(length(graph))
    assert networkx.is_isomorphic(to_networkx(expand_bends(few)), to_networkx(graph))
    assert np.array_equal(few.paths.points[few.paths.last], few.positions[few.edges[:, 1]])


@given(seeds)
def test_the_canonical_form_does_not_depend_on_numbering(seed):
    graph = contract_chains(random_multigraph(seed))
    one, other = sort_by_position(graph), sort_by_position(shuffle_graph(graph, seed))
    assert np.array_equal(one.edges, other.edges)
    assert np.array_equal(one.paths.points, other.paths.points)


@given(seeds)
def test_clipping_and_simplifying_agree_with_shapely(seed):
    graph = streets(seed, 200)
    lines = [shapely.LineString(line) for line in graph.paths.split(graph.paths.points)]
    inside = clip_to_box(graph, np.array([30.0, 50.0]), np.array([150.0, 120.0]))
    assert length(inside) == pytest.approx(
        sum(line.intersection(shapely.box(30, 50, 150, 120)).length for line in lines)
    )
    simple = graph.paths.simplify(1.5)
    for line, points in zip(lines, simple.split(simple.points), strict=True):
        assert line.is_closed or points == shapely.get_coordinates(line.simplify(1.5, preserve_topology=False)).tolist()


def test_subdividing_interpolates_radii():
    graph = subdivide_edges(Graph.from_edges([[0, 0], [9, 0]], [[0, 1]], radii=np.array([1.0, 4.0])), 4)
    assert sorted(zip(graph.positions[:, 0], graph.radii, strict=True)) == [(0, 1), (3, 2), (6, 3), (9, 4)]


def test_points_along_a_path_follow_its_bends():
    paths = Polylines(np.array([[9.0, 9], [9, 8], [0, 0], [3, 0], [3, 4]]), np.array([2, 3]))
    assert paths.points_at(np.array([1, 1, 0]), [5, 99, -1]).tolist() == [[3, 2], [3, 4], [9, 9]]


@given(seeds)
def test_spacing_out_is_greedy_suppression(seed):
    random = np.random.default_rng(seed)
    points, priorities, taken = random.uniform(0, 30, (150, 2)), random.random(150), []
    for point in np.argsort(-priorities):
        if (norms(points[taken] - points[point]) > 3).all():
            taken.append(point)
    assert suppress_non_maxima(points, priorities, 3).nonzero()[0].tolist() == sorted(taken)


@given(seeds)
def test_short_loops_go_as_in_a_greedy_spanner(seed):
    random = np.random.default_rng(seed)
    points = random.uniform(0, 40, (60, 2))
    graph = Graph.from_edges(points, find_near_pairs(points, 8, 5))
    costs, limits, lengths = (
        random.random(len(graph.edges)),
        random.uniform(5, 40, len(graph.edges)),
        graph.polylines.lengths,
    )
    spanner, expected = networkx.empty_graph(60), np.zeros(len(costs), bool)
    for edge in np.argsort(costs):
        source, target = graph.edges[edge]
        if target not in networkx.single_source_dijkstra_path_length(spanner, source, limits[edge]):
            spanner.add_edge(source, target, weight=lengths[edge])
            expected[edge] = True
    assert np.array_equal(prune_short_loops(graph, costs, limits), expected)


def test_pruning_bears_a_loss_between_good_stretches_but_not_at_an_end():
    edges = [[0, 1], [1, 2], [2, 3], [3, 4], [4, 5], [2, 6], [4, 7], [7, 8]]
    gains = np.array([-1, 9, -2, 9, 1, 1.5, 0.4, 0.4])
    kept = prune_side_branches(Graph.from_edges(np.zeros((9, 2)), edges), gains, np.full(9, 2.0))
    assert kept.tolist() == [False, True, True, True, True, False, False, False]


def test_tracing_bridges_a_doubtful_gap_drops_a_speck_and_runs_out_to_the_side():
    points = np.array([[x, 20.0] for x in range(4, 150, 5)] + [[60, 50], [65, 50]])
    graph = Graph.from_edges(points, find_near_pairs(points, 12, 4))
    graph = replace(graph, edge_scores=np.where(np.abs(points[graph.edges].mean(1)[:, 0] - 80) < 10, 0.3, 0.95))
    network = trace_centerlines(select_links(graph, Cutoffs(), 4), Cutoffs(), 4, np.array([200, 100]))
    assert sorted(network.paths.points.round(3).tolist()) == [[0, 20], [149, 20]]
