"""The metrics of `unraster score`: which of them suit a set of graph pairs, and their scores over it."""

from collections.abc import Callable, Sequence
from statistics import fmean

import numpy as np
from tqdm import tqdm

from unraster.errors import InputError, suggest_name
from unraster.graphs.graph import Graph
from unraster.metrics import box_map, triplet_recall
from unraster.metrics.apls import apls, harmonic_mean
from unraster.metrics.apls_sat2graph import SAT2GRAPH_SNAP, apls_sat2graph
from unraster.metrics.coverage import coverage
from unraster.metrics.graph_f1 import MatchCounts, compare_graphs
from unraster.metrics.graph_pairs import GraphPair, longest_side
from unraster.metrics.smd import smd
from unraster.metrics.topo import MATCH_RADIUS, topo
from unraster.registry import Registry

PATH_METRICS = ("apls", "apls_sat2graph", "topo")  # those that search for shortest paths
_MAX_JUNCTIONS = 250_000  # and ends, of a graph whose paths are compared
_MAX_SNAPS = 20_000_000  # in the length of such a graph: 100,000 km of road
_MAX_EDGES_FOR_MAP = 20_000  # mAP takes quadratic time, so beyond this it is computed only on request
_UNIT_SQUARE = 1.01  # graphs that span no more than this are probably in degrees, or in shares of a patch


type Pairs = Sequence[GraphPair]
METRICS: Registry[Callable[[Pairs], dict[str, float]]] = Registry("--metrics")
# `--metrics` also takes the names of these scores.
_SCORE_NAMES = {
    "apls": ("apls_onto_predicted", "apls_onto_truth"),
    "topo": ("topo_f1", "topo_precision", "topo_recall"),
    "coverage": ("correctness", "completeness"),
    "f1": ("junction_f1", *MatchCounts().scores(radius=1), *MatchCounts().precision_and_recall()),
    "map": ("node_map", "node_mar", "edge_map", "edge_mar", "mar"),
    "recall": tuple(triplet_recall.compute_recalls([])),
}


def curve_metric_names(pairs: Pairs) -> list[str]:
    """Name the metrics that suit these pairs and look only at the curves, not at how a file cuts them into edges."""
    if all(graph.axes == 2 for pair in pairs for graph in pair.graphs):
        return [*PATH_METRICS, "smd", "coverage"]
    return ["apls", "smd", "coverage"]


def default_metric_names(pairs: Pairs) -> list[str]:
    """Name the metrics that mean something for this kind of graph."""
    if any(pair.is_scene for pair in pairs):
        return ["recall", "map"]
    if any(pair.is_molecule for pair in pairs):
        return ["f1"]
    names = [*curve_metric_names(pairs), "f1"]
    if all(len(graph.edges) <= _MAX_EDGES_FOR_MAP for pair in pairs for graph in pair.graphs):
        names.append("map")
    return names


def resolve_metric_name(name: str) -> str:
    """Return the metric that a lower-case name asks for: itself, or the one that gives a score such as node_f1."""
    if name in METRICS.names():
        return name
    for metric, score_names in _SCORE_NAMES.items():
        if name in map(str.lower, score_names):
            return metric
    raise InputError(f"--metrics: there is no metric {name!r}. {suggest_name(name, METRICS.names())}")


def compute_scores(pairs: Pairs, names: Sequence[str]) -> dict[str, float]:
    """Compute the metrics called `names` over all pairs, and return their scores by name."""
    results: dict[str, float] = {}
    for metric in tqdm(names, "Scoring", unit="metric", delay=5, leave=False):
        results |= METRICS.get(metric)(pairs)
    return results


def describe_tolerances(pairs: Pairs, names: Sequence[str]) -> dict[str, str]:
    """Describe the tolerances that the metrics called `names` use, each with its unit, for printing."""

    def with_units(length: Callable[[GraphPair], float]) -> str:
        return " or ".join(dict.fromkeys(f"{length(pair):.4g} {pair.unit or 'units'}" for pair in pairs))

    settings = pairs[0].settings
    used = {}
    if "apls" in names or "coverage" in names:
        used["snap"] = with_units(lambda pair: pair.snap)
    if "apls" in names:
        used["spacing"] = with_units(lambda pair: pair.spacing)
        if settings.curve:
            used["curve"] = f"{settings.curve:g}"
    if "apls_sat2graph" in names:
        used["apls_sat2graph snap"] = with_units(lambda pair: SAT2GRAPH_SNAP * pair.metre)
    if "topo" in names:
        used["TOPO match radius"] = with_units(lambda pair: MATCH_RADIUS * pair.metre)
    if "f1" in names:
        used["match radius"] = with_units(lambda pair: pair.radius)
        if any(pair.is_molecule for pair in pairs):
            used["required depth"] = with_units(lambda _: settings.depth)
    if extent := settings.extent:
        used["extent"] = with_units(lambda _: extent)
    if "recall" in names:
        used["box overlap"] = str(triplet_recall.MIN_IOU)
    if "map" in names:
        used["mAP overlaps"] = "0.5 to 0.95"
    if settings.crop:
        used["area"] = "the truth's bounding box"
    return used


def check_junction_count(graph: Graph, source: object) -> None:
    """Raise an InputError that names `source` if a network is too large for its paths to be compared."""
    count = np.count_nonzero((graph.degrees != 2) & (graph.degrees > 0))
    if count > _MAX_JUNCTIONS and graph.boxes is None:
        raise InputError(
            f"{source} has {count:,} junctions and ends, and paths are compared for up to {_MAX_JUNCTIONS:,}. Score it "
            "in tiles, or with --metrics f1 coverage."
        )


def check_scale(pairs: Pairs, names: Sequence[str], source: object) -> None:
    """Raise an InputError that names `source` if the graphs are far too large or too small for their tolerances."""
    if set(names) & {*PATH_METRICS, "coverage"}:
        for pair in pairs:
            length = max(graph.polylines.lengths.sum() for graph in pair.graphs)
            step = min(pair.snap, pair.spacing)
            if length > _MAX_SNAPS * step:
                raise InputError(
                    f"{source}, or its prediction, is {length:.3g} long in all, which is over {_MAX_SNAPS:,} times the "
                    f"tolerance of {step:.3g}. Check its unit and pixel size, or give --snap and --spacing."
                )
    # Graphs that are smaller than the tolerance would always agree.
    sides = [longest_side(pair.truth) for pair in pairs if len(pair.truth.edges) and not pair.is_molecule]
    tolerance = min(pairs[0].snap, pairs[0].radius)
    uses_tolerance = bool(set(names) - {"map", "smd", "recall"})
    if uses_tolerance and sides and max(sides) <= _UNIT_SQUARE < tolerance:
        raise InputError(
            f"{source} spans only {max(sides):.3g}, which is less than the snap of {tolerance:g}. "
            "If it is in degrees, name its CRS (unraster convert --crs EPSG:4326); otherwise give --snap and "
            "--spacing, or --pixel-size."
        )


def _average(rows: list[dict[str, float]]) -> dict[str, float]:
    return {name: fmean(row[name] for row in rows) for name in rows[0]}


@METRICS.register("apls")
def _score_apls(pairs: Pairs) -> dict[str, float]:
    rows = []
    for pair in pairs:
        result = apls(*pair.networks, pair.snap, pair.spacing, pair.settings.curve)
        rows.append(
            {"apls": result.total, "apls_onto_predicted": result.onto_predicted, "apls_onto_truth": result.onto_truth}
        )
    return _average(rows)


@METRICS.register("apls_sat2graph")
def _score_apls_sat2graph(pairs: Pairs) -> dict[str, float]:
    values = [apls_sat2graph(*pair.networks_in_metres, *np.divide(pair.tile, pair.metre)) for pair in pairs]
    return {"apls_sat2graph": fmean(values)}


@METRICS.register("topo")
def _score_topo(pairs: Pairs) -> dict[str, float]:
    rows = []
    for pair in pairs:
        precision, recall = topo(*pair.networks_in_metres, pair.extent / pair.metre)
        rows.append({"topo_f1": harmonic_mean(precision, recall), "topo_precision": precision, "topo_recall": recall})
    return _average(rows)


@METRICS.register("smd")
def _score_smd(pairs: Pairs) -> dict[str, float]:
    return {"smd": fmean(smd(*pair.networks, pair.extent) for pair in pairs)}


@METRICS.register("coverage")
def _score_coverage(pairs: Pairs) -> dict[str, float]:
    return _average([coverage(*pair.networks, pair.snap, samples=5) for pair in pairs])


@METRICS.register("f1")
def _score_f1(pairs: Pairs) -> dict[str, float]:
    are_molecules = any(pair.is_molecule for pair in pairs)
    depth = pairs[0].settings.depth if are_molecules else np.inf
    radius = pairs[0].radius

    def count_matches(graphs: list[tuple[Graph, Graph]]) -> MatchCounts:
        counts = []
        for (predicted, truth), pair in zip(graphs, pairs, strict=True):
            heights = truth.positions[:, -1]
            required = heights >= heights.max(initial=-np.inf) - depth
            counts.append(compare_graphs(predicted, truth, required, pair.radius))
        return MatchCounts(*np.sum(counts, 0).tolist())

    all_nodes = count_matches([pair.graphs for pair in pairs])
    results = all_nodes.scores(radius)
    if are_molecules:
        return results
    junctions = count_matches([(pair.networks[0].graph, pair.networks[1].graph) for pair in pairs])
    return {
        "node_f1": results["node_f1"],
        "edge_f1": results["edge_f1"],
        **all_nodes.precision_and_recall(),
        "junction_f1": junctions.scores(radius)["node_f1"],
    }


@METRICS.register("map")
def _score_map(pairs: Pairs) -> dict[str, float]:
    results = {}
    results["node_map"], results["node_mar"] = _average_precision(pairs, box_map.node_boxes)
    if not any(pair.is_scene for pair in pairs):
        results["edge_map"], results["edge_mar"] = _average_precision(pairs, box_map.edge_boxes)
    return results


def _average_precision(pairs: Pairs, to_boxes: Callable[[Graph, float], box_map.Boxes]) -> tuple[float, float]:
    images = []
    for pair in pairs:
        predicted = to_boxes(pair.predicted, pair.extent)
        truth = to_boxes(pair.truth, pair.extent)
        both_labelled = (predicted.labels != "").any() and (truth.labels != "").any()
        if not pair.is_scene and not both_labelled:
            predicted = predicted._replace(labels=np.full(len(predicted.labels), ""))
            truth = truth._replace(labels=np.full(len(truth.labels), ""))
        images.append(box_map.match_boxes(predicted, truth))
    return box_map.average_precision(images)


@METRICS.register("recall")
def _score_recall(pairs: Pairs) -> dict[str, float]:
    labelled = [pair for pair in pairs if len(pair.truth.edges)]
    if any(pair.truth.boxes is None for pair in labelled):
        raise InputError("--metrics recall is for scene graphs, and these true nodes have no box. Leave it out.")
    return triplet_recall.compute_recalls(
        [triplet_recall.rank_triplets(pair.predicted, pair.truth) for pair in labelled]
    )
