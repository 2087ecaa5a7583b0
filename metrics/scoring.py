"""The metrics of `unraster score`, and the tolerances with which they compare pairs of graphs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean, median

import numpy as np
from tqdm import tqdm

from unraster.array_types import Floats
from unraster.errors import InputError, suggest_name
from unraster.graphs.coordinates.affine import PIXEL
from unraster.graphs.graph import Graph
from unraster.graphs.merge_duplicates import as_network
from unraster.graphs.topology import clipped, contracted, sort_by_position
from unraster.metrics import box_map, triplet_recall
from unraster.metrics.apls import SPACENET_SNAP, apls, default_snap, harmonic_mean
from unraster.metrics.apls_sat2graph import SAT2GRAPH_SNAP, apls_sat2graph
from unraster.metrics.coverage import coverage
from unraster.metrics.graph_f1 import MOLECULE_DEPTH, MOLECULE_RADIUS, MatchCounts, compare
from unraster.metrics.shortest_paths import Routes
from unraster.metrics.smd import smd
from unraster.metrics.topo import MATCH_RADIUS, topo
from unraster.registry import Registry

PATH_METRICS = ("apls", "apls_sat2graph", "topo")  # those that search for shortest paths
_MAX_JUNCTIONS = 250_000  # and ends, of a graph whose paths are compared
_MAX_SNAPS = 20_000_000  # in the length of such a graph: 100,000 km of road
_MAX_EDGES_FOR_MAP = 20_000  # mAP takes quadratic time, so beyond this it is computed only on request
_SNAP_SHARE = 0.01  # of the truth's longest side, where nothing tells how large a pixel is
_SPACING_IN_SNAPS = 10
_UNIT_SQUARE = 1.01  # graphs that span no more than this are probably in degrees, or in shares of a patch


@dataclass(frozen=True)
class Settings:
    """The user's choices for scoring, with lengths in the graphs' unit. None stands for a default that suits them."""

    snap: float | None = None  # how far a point may lie from the other network
    spacing: float | None = None  # between the control points of APLS
    curve: float = 0.0  # edges that are straighter than this get no control points
    radius: float | None = None  # within which nodes match
    extent: float | None = None  # the side of an image; by default that of the truth's bounding box
    depth: float = MOLECULE_DEPTH  # below a molecule's top atom, down to which atoms are required
    crop: bool = False  # whether to leave out what is predicted beyond the truth's bounding box


class GraphPair:
    """A predicted and a true graph in the same coordinates, in canonical order, with their tolerances."""

    # `apply_settings` sets these.
    settings: Settings
    snap: float
    spacing: float
    radius: float
    metre: float  # what stands for a metre in the graphs' unit, for the metrics whose lengths were chosen for roads

    def __init__(self, predicted: Graph, truth: Graph) -> None:
        self.is_scene = truth.boxes is not None or predicted.boxes is not None
        self.is_molecule = "angstrom" in (truth.attributes.get("unit"), predicted.attributes.get("unit"))
        self.predicted = self._prepare(predicted)
        self.truth = self._prepare(truth)
        attributes = predicted.attributes | truth.attributes
        self.unit: str | None = "m" if "crs" in attributes else attributes.get("unit")
        self._pixel_size = 1.0 if self.unit == PIXEL else attributes.get("pixel_size")

    def _prepare(self, graph: Graph) -> Graph:
        # A node or edge without a score counts as certain, as it does in a graph that has no scores at all.
        if graph.node_scores is not None:
            graph = replace(graph, node_scores=np.nan_to_num(graph.node_scores, nan=1))
        if graph.edge_scores is not None:
            graph = replace(graph, edge_scores=np.nan_to_num(graph.edge_scores, nan=1))
        return sort_by_position(replace(graph, directed=True)) if self.is_scene else as_network(graph)

    def suggest_snap(self) -> float:
        """Return the snap distance that suits this pair, by its pixel size if that is known."""
        if isinstance(self._pixel_size, int | float) and self._pixel_size > 0:
            return default_snap(self.unit, self._pixel_size, self.truth.axes)
        if self.truth.axes == 2 and self.unit in (None, "m", "unknown"):  # pixels, or roads
            return SPACENET_SNAP
        side = _longest_side(self.truth) if len(self.truth.points) else 0
        return float(f"{_SNAP_SHARE * side:.2g}") or 1.0

    def apply_settings(self, settings: Settings, usual_snap: float) -> None:
        """Set the tolerances, with defaults that follow from `usual_snap`, and crop the prediction if that is asked."""
        self.settings = settings
        self.snap = settings.snap or usual_snap
        self.spacing = settings.spacing or _SPACING_IN_SNAPS * usual_snap
        self.radius = settings.radius or (MOLECULE_RADIUS if self.is_molecule else self.snap)
        self.metre = usual_snap / SPACENET_SNAP
        truth = self.truth
        if settings.crop and len(truth.edges):
            margin = usual_snap + (0 if truth.radii is None else np.median(truth.radii))
            cropped = clipped(self.predicted, truth.points.min(0) - margin, truth.points.max(0) + margin)
            self.predicted = contracted(cropped)

    @property
    def graphs(self) -> tuple[Graph, Graph]:
        """The predicted and the true graph."""
        return self.predicted, self.truth

    @cached_property
    def networks(self) -> tuple[Routes, Routes]:
        """The predicted and the true curves, with only junctions and ends as nodes."""
        return Routes.along(self.predicted), Routes.along(self.truth)

    @cached_property
    def networks_in_metres(self) -> tuple[Routes, Routes]:
        """The predicted and the true curves, scaled so that the usual snap is SpaceNet's 5 m."""
        if self.metre == 1:
            return self.networks

        def to_metres(network: Routes) -> Routes:
            return Routes(network.graph.mapped(lambda points: points / self.metre))

        predicted, truth = self.networks
        return to_metres(predicted), to_metres(truth)

    @cached_property
    def tile(self) -> tuple[Floats, Floats]:
        """The image's lowest and highest corner: the truth's bounding box, or the given extent around its middle."""
        points = self.truth.points if len(self.truth.points) else self.predicted.points
        if not len(points):
            points = np.zeros((1, self.truth.axes))
        low, high = points.min(0), points.max(0)
        if extent := self.settings.extent:
            return (low + high - extent) / 2, (low + high + extent) / 2
        return low, high

    @property
    def extent(self) -> float:
        """The tile's longest side, or 1 if it is a point."""
        low, high = self.tile
        return float((high - low).max()) or 1.0


type Pairs = Sequence[GraphPair]
METRICS: Registry[Callable[[Pairs], dict[str, float]]] = Registry("--metrics")
# `--metrics` also takes the names of these scores.
_SCORE_NAMES = {
    "apls": ("apls_onto_predicted", "apls_onto_truth"),
    "topo": ("topo_f1", "topo_precision", "topo_recall"),
    "coverage": ("correctness", "completeness"),
    "f1": ("junction_f1", *MatchCounts().scores(radius=1), *MatchCounts().precision_and_recall()),
    "map": ("node_map", "node_mar", "edge_map", "edge_mar", "mar"),
    "recall": tuple(triplet_recall.recalls([])),
}


def pairs_of(graphs: Iterable[tuple[Graph, Graph]], settings: Settings) -> list[GraphPair]:
    """Prepare (predicted, true) graphs, each pair in common coordinates. Pairs in one unit get the same tolerances."""
    pairs = [GraphPair(predicted, truth) for predicted, truth in graphs]
    for unit in {pair.unit for pair in pairs}:
        in_unit = [pair for pair in pairs if pair.unit == unit]
        labelled = [pair for pair in in_unit if len(pair.truth.edges)]
        usual_snap = median(pair.suggest_snap() for pair in labelled or in_unit)
        for pair in in_unit:
            pair.apply_settings(settings, usual_snap)
    return pairs


def curve_metrics(pairs: Pairs) -> list[str]:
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
    names = [*curve_metrics(pairs), "f1"]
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


def scores(pairs: Pairs, names: Sequence[str]) -> dict[str, float]:
    """Compute the metrics called `names` over all pairs, and return their scores by name."""
    results: dict[str, float] = {}
    for metric in tqdm(names, "Scoring", unit="metric", delay=5, leave=False):
        results |= METRICS.get(metric)(pairs)
    return results


def tolerances(pairs: Pairs, names: Sequence[str]) -> dict[str, str]:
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
    sides = [_longest_side(pair.truth) for pair in pairs if len(pair.truth.edges) and not pair.is_molecule]
    tolerance = min(pairs[0].snap, pairs[0].radius)
    uses_tolerance = bool(set(names) - {"map", "smd", "recall"})
    if uses_tolerance and sides and max(sides) <= _UNIT_SQUARE < tolerance:
        raise InputError(
            f"{source} spans only {max(sides):.3g}, which is less than the snap of {tolerance:g}. "
            "If it is in degrees, name its CRS (unraster convert --crs EPSG:4326); otherwise give --snap and "
            "--spacing, or --pixel-size."
        )


def _longest_side(graph: Graph) -> np.floating:
    return np.ptp(graph.points, axis=0).max()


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
            counts.append(compare(predicted, truth, required, pair.radius))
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
        images.append(box_map.detect(predicted, truth))
    return box_map.average_precision(images)


@METRICS.register("recall")
def _score_recall(pairs: Pairs) -> dict[str, float]:
    labelled = [pair for pair in pairs if len(pair.truth.edges)]
    if any(pair.truth.boxes is None for pair in labelled):
        raise InputError("--metrics recall is for scene graphs, and these true nodes have no box. Leave it out.")
    return triplet_recall.recalls([triplet_recall.recalled(pair.predicted, pair.truth) for pair in labelled])
