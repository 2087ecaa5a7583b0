import itertools
import json
import math
from dataclasses import replace

import networkx
import numpy as np
import pytest
from hypothesis import given, settings
from shapes import (
    TEE,
    convert_and_read,
    draw_mask,
    save,
    save_geotiff,
    save_nifti,
    seeds,
    shuffle_graph,
    streets,
    to_map_coordinates,
)

from unraster.dataloading.centerlines.synthetic.vessels import random_vessel_tree
from unraster.graphs.coordinates import crs
from unraster.graphs.coordinates.transforms import with_axes
from unraster.graphs.graph import Graph
from unraster.graphs.topology import contract_chains, expand_bends, subdivide_edges
from unraster.metrics import graph_f1
from unraster.metrics.graph_pairs import ScoreSettings, prepare_pairs
from unraster.metrics.scoring import METRICS
from unraster.metrics.shortest_paths import CurveNetwork

NETWORK_METRICS = [name for name in METRICS.names() if name != "recall"]
EMPTY = Graph.from_edges(np.zeros((0, 2)), [])
TOWN = streets(5, 500)


def score_pair(metric, predicted, truth, **options):
    return METRICS.get(metric)(prepare_pairs([(predicted, truth)], ScoreSettings(**options)))


def damage(graph, seed):
    random, flat = np.random.default_rng(seed), expand_bends(graph)
    return flat.edge_subgraph(random.random(len(flat.edges)) > 0.03).map_points(
        lambda points: (points + random.normal(0, 1, points.shape)).round()
    )


def road(*points):
    return Graph.from_edges(points, [[n, n + 1] for n in range(len(points) - 1)])


def scene(boxes, labels, triplets, edge_scores=None):
    boxes, (*ends, predicates) = np.array(boxes, float), zip(*triplets, strict=True)
    edges = {"edges": np.array(ends).T, "edge_labels": np.array(predicates), "edge_scores": edge_scores}
    return Graph((boxes[:, :2] + boxes[:, 2:]) / 2, np.array(labels), boxes=boxes, directed=True, **edges)


@pytest.mark.parametrize("metric", NETWORK_METRICS)
def test_a_graph_is_perfect_against_itself(metric):
    results = score_pair(metric, shuffle_graph(TOWN), TOWN)
    assert results == pytest.approx(dict.fromkeys(results, float(metric != "smd")), abs=1e-9)


@pytest.mark.parametrize("metric", NETWORK_METRICS)
@settings(max_examples=4)
@given(seed=seeds)
def test_renumbering_changes_nothing(metric, seed):
    predicted, truth = damage(TOWN, seed), expand_bends(TOWN).round_points(0)  # whole pixels make many ties
    assert score_pair(metric, shuffle_graph(predicted, seed), shuffle_graph(truth, seed + 1)) == score_pair(
        metric, predicted, truth
    )


@pytest.mark.parametrize(
    ("metric", "name"),
    [
        ("apls", "apls_onto_predicted"),
        ("apls_sat2graph", "apls_sat2graph"),
        ("topo", "topo_recall"),
        ("f1", "edge_recall"),
        ("map", "edge_mar"),
    ],
)
def test_deleting_roads_lowers_recall(metric, name):
    draws = np.random.default_rng(0).random(len(TOWN.edges))
    results = [score_pair(metric, TOWN.edge_subgraph(draws < share), TOWN)[name] for share in (1, 0.8, 0.5, 0.2)]
    assert all(later < earlier - 0.05 for earlier, later in itertools.pairwise(results))


@pytest.mark.parametrize("metric", NETWORK_METRICS)
@pytest.mark.parametrize("nothing", [EMPTY, Graph.from_edges([[-90, -90]], [])])
def test_empty_graphs_score_finitely(metric, nothing):
    for pair in ((nothing, TOWN), (TOWN, nothing)):
        assert set(score_pair(metric, *pair).values()) == {float(metric == "smd")}
    assert all(map(math.isfinite, score_pair(metric, nothing, nothing).values()))


@pytest.mark.parametrize("metric", ["apls", "apls_sat2graph", "topo", "smd"])
def test_how_a_road_is_cut_into_edges_does_not_matter(metric):
    predicted = damage(TOWN, 0)
    assert score_pair(metric, subdivide_edges(predicted, 3), TOWN) == pytest.approx(
        score_pair(metric, predicted, TOWN), abs=0.004
    )


def test_apls_of_a_road_with_a_break_is_as_counted_by_hand():
    broken = Graph.from_edges([[0, 0], [70, 0], [80, 0], [100, 0]], [[0, 1], [2, 3]])
    # True control points are at 0, 50 and 100: one pair in three is still joined. Every predicted route is true.
    assert score_pair("apls", broken, road([0, 0], [100, 0])) == pytest.approx(
        {"apls": 0.5, "apls_onto_predicted": 1 / 3, "apls_onto_truth": 1}
    )
    assert score_pair("apls", broken, road([0, 0], [100, 0]), curve=0.12)["apls"] == 0


def test_apls_heeds_the_snap():
    beside = road([0, 4], [100, 4]), road([0, 0], [100, 0])
    assert [score_pair("apls", *beside, snap=snap)["apls"] for snap in (5, 3)] == pytest.approx([1, 0])


@settings(max_examples=10)
@given(seeds)
def test_distances_between_places_are_those_of_networkx(seed):
    network = CurveNetwork.from_graph(streets(seed, 250))
    locations, dense = network.cuts(np.full(len(network.lengths), 3)), networkx.Graph()
    for edge, (ends, length) in enumerate(zip(network.graph.edges.tolist(), network.lengths, strict=True)):
        networkx.add_path(dense, [ends[0], (edge, 0), (edge, 1), ends[1]], weight=length / 3)
    expected = networkx.floyd_warshall_numpy(dense, sorted(dense, key=lambda node: (isinstance(node, int), node)))
    count = len(locations.edges)
    assert network.path_lengths(locations, locations) == pytest.approx(expected[:count, :count], abs=1e-6)
    assert [targets.tolist() for targets in network.reachable(locations, locations, 99)] == [
        (row <= 99).nonzero()[0].tolist() for row in expected[:count, :count]
    ]


def test_topo_charges_for_a_missed_road_that_touches_no_other():
    truth = Graph.from_edges([[0, 0], [150, 0], [0, 100], [150, 100]], [[0, 1], [2, 3]])
    assert score_pair("topo", road([0, 2], [150, 2]), truth) == pytest.approx(
        {"topo_precision": 1, "topo_recall": 0.5, "topo_f1": 2 / 3}
    )


def test_smd_is_the_squared_shift_as_a_share_of_the_extent():
    assert score_pair("smd", road([0, 20], [100, 20]), road([0, 0], [100, 0]), extent=200)["smd"] == pytest.approx(0.01)


@given(seeds)
def test_matching_among_neighbours_finds_as_many_and_as_near_pairs(seed):
    one, other = np.random.default_rng(seed).uniform(0, 40, (2, 60, 2))
    dense, sparse = graph_f1.match_nodes(one, other, 4), graph_f1._match_among_neighbours(one, other, 4)
    assert (len(sparse[2]), sparse[2].sum()) == (len(dense[2]), pytest.approx(dense[2].sum(), abs=0.01))


def test_a_true_edge_is_found_by_only_one_of_two_parallel_ones():
    ring = Graph.from_edges([[0, 0], [40, 0], [20, 9], [20, -9]], [[0, 2], [2, 1], [0, 3], [3, 1]])
    results = score_pair("f1", contract_chains(ring, np.arange(4) < 2), road([0, 0], [40, 0]))
    assert (results["node_f1"], results["edge_precision"], results["edge_recall"]) == (1, 0.5, 1)


@pytest.mark.parametrize("metric", NETWORK_METRICS)
def test_a_two_way_road_that_is_given_in_both_directions_counts_once(metric):
    edges = np.arange(len(TOWN.edges))
    both = TOWN.take(np.arange(len(TOWN.positions)), np.tile(edges, 2), np.repeat([False, True], len(edges)))
    assert score_pair(metric, TOWN, replace(both, directed=True)) == pytest.approx(score_pair(metric, TOWN, TOWN))


@pytest.mark.parametrize("metric", ["apls", "apls_sat2graph", "topo"])
def test_even_a_tiny_graph_tells_right_from_missing(metric):
    ring = Graph.from_edges([[0, 0], [8, 0], [4, 6]], [[0, 1], [1, 2], [2, 0]])
    assert [set(score_pair(metric, graph, ring).values()) for graph in (ring, EMPTY)] == [{1}, {0}]


def test_what_lies_on_ignored_pixels_is_not_scored(cli, tmp_path):
    mask = draw_mask(TEE, (70, 100))
    mask[:, 62:] = 255
    words = ("score", save(tmp_path / "a.json", TEE), save(tmp_path / "b.png", mask), "--ignore-values", 255, "--json")
    assert json.loads(cli(*words).out)["apls"] > 0.97


@pytest.mark.parametrize(
    ("predicted", "truth", "message"),
    [
        ({"a/img1.json": TEE}, {"b/img2.json": TEE}, "do not pair up"),
        ({"a/1.json": TEE, "a/1.geojson": TEE}, {"b/1.json": TEE, "b/2.json": TEE}, "name of its own"),
        ({"a/1.json": TEE}, {"b/1.json": to_map_coordinates(TEE)}, "different places"),
        ({"a/1.json": road([2.1, 48], [2.101, 48])}, {"b/1.json": road([2.2, 48], [2.201, 48])}, "degrees"),
        ({"a/1.png": draw_mask(TEE, (70, 100))}, {"b/1.png": draw_mask(TEE, (90, 100))}, "100 x 90"),
    ],
)
def test_graphs_that_cannot_be_compared_are_refused(cli, tmp_path, predicted, truth, message):
    for name, content in (predicted | truth).items():
        save(tmp_path / name, content)
    assert message in cli("score", tmp_path / "a", tmp_path / "b", status=2).err


def test_box_map_is_cocos():
    truth = scene([[0, 0, 10, 10], [20, 0, 30, 10]], ["a", "a"], [(0, 1, "by")])
    predicted = scene([[50, 50, 60, 60], [0, 0, 10, 7.2], [20, 0, 30, 10]], ["a"] * 3, [(0, 1, "by")])
    results = score_pair("map", replace(predicted, node_scores=np.array([0.9, 0.8, 0.7])), truth)
    # Up to an overlap of 0.7 the hits are second and third; above it only the third is one.
    assert results == pytest.approx({"node_map": (2 / 3 + 51 / 101 / 3) / 2, "node_mar": 0.75})


def test_recall_is_strict_about_every_part_of_a_triplet():
    boxes, labels = [[0, 0, 10, 10], [20, 0, 30, 10]], ["man", "hat"]
    truth = scene(boxes, labels, [(0, 1, "wears")])
    wrong = [
        scene(boxes, ["man", "cup"], [(0, 1, "wears")]),
        scene(boxes, labels, [(1, 0, "wears")]),
        scene([boxes[0], [24, 0, 34, 10]], labels, [(0, 1, "wears")]),
        scene(boxes, labels, [(0, 1, "wears"), (0, 1, "holds")], np.array([0.8, 0.9])),
    ]
    assert [score_pair("recall", graph, truth)["R@20"] for graph in (truth, *wrong)] == [1, 0, 0, 0, 0]


def test_recall_ranks_by_all_three_scores_and_mean_recall_weighs_predicates_alike():
    boxes = [[20 * n, 0, 20 * n + 10, 10] for n in range(26)]
    truth = scene(boxes, ["a"] * 26, [(0, n, "rare" if n == 25 else "usual") for n in range(1, 26)])
    results = score_pair("recall", replace(truth, node_scores=np.linspace(1, 0.5, 26)), truth)
    assert (results["R@20"], results["R@50"], results["mR@20"]) == pytest.approx((20 / 25, 1, 20 / 24 / 2))


@pytest.mark.parametrize("other", ["EPSG:4326", "EPSG:3857", "EPSG:2229"])  # degrees, stretched metres, feet
def test_maps_are_scored_in_metres_whatever_their_crs(cli, tmp_path, other):
    paths = [
        save(
            tmp_path / f"{n}.geojson",
            crs.reproject_graph(to_map_coordinates(TEE.translate(np.array([n, n]) / 2**0.5)), other),
        )
        for n in (0, 4.8, 5.2)
    ]
    results = [
        json.loads(cli("score", path, paths[0], "--json", "--metrics", "node_f1").out)["node_f1"] for path in paths[1:]
    ]
    assert results == [1, 0]


def test_pixels_are_scored_against_a_map_only_through_their_image(cli, tmp_path):
    predicted, truth = save(tmp_path / "a.csv", TEE), save(tmp_path / "b.geojson", to_map_coordinates(TEE, 2))
    assert "--image" in cli("score", predicted, truth, status=2).err
    image = save_geotiff(tmp_path / "a.tif", np.zeros((70, 100), np.uint8), 2)
    assert json.loads(cli("score", predicted, truth, "--image", image, "--json").out)["apls"] == pytest.approx(1)


def test_graphs_of_folders_are_paired_by_name(cli, tmp_path):
    for name, graph in {"a1": TEE, "b2": TOWN}.items():
        save(tmp_path / "true" / f"{name}_gt.p", graph)
    save(tmp_path / "found" / "b2.json", TOWN)
    assert "a1_gt" in cli("score", tmp_path / "found", tmp_path / "true", status=2).err
    assert json.loads(cli("score", tmp_path / "found", tmp_path / "true", "--subset", "--json").out)[
        "apls"
    ] == pytest.approx(1)
    save(tmp_path / "found" / "a1.json", EMPTY)
    assert json.loads(cli("score", tmp_path / "found", tmp_path / "true", "--json").out)["apls"] == pytest.approx(0.5)
    assert (
        "Did you mean 'apls'" in cli("score", tmp_path / "found", tmp_path / "true", "--metrics", "alps", status=2).err
    )


def test_molecules_are_scored_as_in_validation(cli, tmp_path):
    truth = Graph(
        np.array([[0, 0, 0], [1.4, 0, -0.2], [2, 0, -1.2]]), np.array(["C", "N", "H"]), np.array([[0, 1], [1, 2]])
    )
    top = replace(truth.subgraph(np.array([True, True, False])), labels=np.array(["C", "O"]))
    paths = [
        save(tmp_path / f"{n}.json", graph.with_attributes(unit="angstrom")) for n, graph in enumerate((top, truth))
    ]
    results = json.loads(cli("score", *paths, "--json").out)
    assert (results["node_f1"], results["edge_f1"], results["label_accuracy"], results["exact"]) == (1, 1, 0.5, 0)


def run_score(cli, *words):
    return json.loads(cli("score", *words, "--json").out)


def test_a_scenes_edges_have_a_direction_whether_or_not_its_file_says_so():
    right, wrong = (
        scene([[5, 5, 9, 9], [0, 0, 4, 4]], ["man", "hat"], [(*ends, "wears")]) for ends in ((0, 1), (1, 0))
    )
    assert [score_pair("recall", graph, replace(right, directed=False))["R@20"] for graph in (right, wrong)] == [1, 0]


def test_the_truths_mask_values_do_not_erase_a_black_and_white_prediction(cli, tmp_path):
    truth = 2 * (mask := draw_mask(TEE, (70, 100)))
    truth[:5, :5], truth[-5:, :5] = 255, 1
    paths = save(tmp_path / "a.png", 255 * mask), save(tmp_path / "b.png", truth)
    assert run_score(cli, *paths, "--mask-class", 2, "--ignore-values", 255)["apls"] > 0.99


def test_a_map_is_scored_only_where_the_image_is(cli, tmp_path):
    image = save_geotiff(tmp_path / "half.tif", half := draw_mask(TOWN, (500, 500))[:, :250])
    paths = save(tmp_path / "a.png", half), save(tmp_path / "map.geojson", to_map_coordinates(TOWN))
    assert run_score(cli, *paths, "--image", image, "--metrics", "topo")["topo_recall"] > 0.9
    assert "Leave --pixel-size out" in cli("score", paths[1], paths[1], "--pixel-size", 2, status=2).err


def test_nnunets_first_channel_pairs_with_its_case(cli, tmp_path):
    for number, graph in enumerate((TEE, TOWN)):
        save(tmp_path / f"found/case_{number}_0000.json", graph)
        save(tmp_path / f"true/case_{number}.json", graph)
    assert run_score(cli, tmp_path / "found", tmp_path / "true", "--metrics", "apls")["apls"] == pytest.approx(1)


def test_a_graph_that_is_cut_to_the_image_keeps_its_nodes(cli, tmp_path):
    inside, beyond = (road([5, 5], [30, 9], [50, 5], [70, 9], [end, 9]) for end in (99, 130))
    paths = save(tmp_path / "a.json", beyond), save(tmp_path / "b.json", inside)
    assert run_score(cli, *paths, "--image", save(tmp_path / "a.png", np.zeros((20, 100), np.uint8)))["edge_f1"] == 1


def test_a_mask_without_a_voxel_size_takes_the_others_and_places_no_graph(cli, tmp_path):
    mask = draw_mask(random_vessel_tree(np.random.default_rng(0), 48), (48,) * 3)
    paths = save_nifti(tmp_path / "a.nii", mask, np.diag([0.7, 0.7, 2, 1])), save(tmp_path / "b.nii", mask)
    assert [run_score(cli, *order, "--metrics", "apls")["apls"] for order in (paths, paths[::-1])] == pytest.approx(
        [1, 1]
    )
    in_mm, plain = (
        save(tmp_path / "a.json", TEE.with_attributes(unit="mm")),
        save(tmp_path / "a.png", draw_mask(TEE, (70, 100))),
    )
    assert "records no pixel size" in cli("score", in_mm, plain, status=2).err


@pytest.mark.parametrize(
    ("described", "axes", "snap"),
    [
        ({"unit": "pixel"}, 2, "5 pixel"),
        ({"unit": "m", "pixel_size": 0.3}, 2, "5 m"),
        ({"unit": "m", "pixel_size": 10}, 2, "50 m"),
        ({"unit": "m", "pixel_size": 0.05}, 2, "1 m"),
        ({"unit": "um", "pixel_size": 0.2}, 2, "1 um"),
        ({"unit": "mm", "pixel_size": 0.7}, 3, "2.1 mm"),
        ({"unit": "mm"}, 3, "0.75 mm"),
    ],
)
def test_the_default_snap_follows_the_pixel_size_and_is_stated(cli, tmp_path, described, axes, snap):
    path = save(tmp_path / "a.json", with_axes(TEE, axes).with_attributes(**described))
    printed = cli("score", path, path, "--metrics", "apls", "--json")
    assert f"Scored on 1 sample of {path}" in printed.err
    assert f"; snap {snap};" in printed.err
    assert f"; snap {snap};" in cli("score", path, path).out


def test_a_vessel_that_lies_several_voxels_off_is_wrong(cli, tmp_path):
    tree = random_vessel_tree(np.random.default_rng(0), 48)
    mask = save_nifti(tmp_path / "a.nii", draw_mask(tree, (48,) * 3), np.diag([0.5, 0.5, 0.5, 1]))
    traced = convert_and_read(cli, mask, tmp_path / "a.json")
    moved = save(tmp_path / "b.json", traced.translate(np.array([2.3, 2.3, 2.3])))
    assert run_score(cli, moved, mask)["apls"] < 0.3 < 0.8 < run_score(cli, moved, mask, "--snap", 5)["apls"]


def test_a_metric_is_asked_for_by_its_whole_name(cli, tmp_path):
    path = save(tmp_path / "a.json", TEE)
    assert "no metric 'smart'" in cli("score", path, path, "--metrics", "smart", status=2).err
    assert "topo_recall" in run_score(cli, path, path, "--metrics", "TOPO_F1")


def test_a_folder_of_images_places_and_cuts_the_graphs_of_each(cli, tmp_path):
    for name, width in {"a": 250, "b": 400}.items():
        save_geotiff(tmp_path / f"images/{name}.tif", part := draw_mask(TOWN, (500, 500))[:, :width])
        save(tmp_path / f"found/{name}.png", part)
        save(tmp_path / f"true/{name}.geojson", to_map_coordinates(TOWN))
    assert run_score(cli, tmp_path / "found", tmp_path / "true", "--image", tmp_path / "images")["completeness"] > 0.95


def test_a_graph_that_is_far_too_long_for_its_tolerance_is_refused(cli, tmp_path):
    path = save(tmp_path / "a.json", TEE.with_attributes(unit="mm", pixel_size=1e-9))
    assert "Check its unit and pixel size" in cli("score", path, path, status=2).err
