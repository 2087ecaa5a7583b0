"""Every score of `unraster score`, over pairs of graphs that are in one frame."""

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
from unraster.graphs.topology import canonical, clipped, contracted
from unraster.metrics import box_map, triplet_recall
from unraster.metrics.apls import SPACENET_SNAP, apls, default_snap
from unraster.metrics.apls_sat2graph import SAT2GRAPH_SNAP, apls_sat2graph
from unraster.metrics.coverage import coverage
from unraster.metrics.graph_f1 import MOLECULE_DEPTH, MOLECULE_RADIUS, MatchCounts, compare
from unraster.metrics.shortest_paths import Routes
from unraster.metrics.smd import smd
from unraster.metrics.topo import MATCH, topo
from unraster.registry import Registry

MOST_BOXES = 20_000  # mAP takes quadratic time
MOST_JUNCTIONS = 250_000  # and ends, of a graph whose paths are compared
MOST_SNAPS = 20_000_000  # in the length of such a graph: 100,000 km of road
OF_PATHS = ("apls", "apls_sat2graph", "topo")
_SNAP_SHARE = 0.01  # of the truth's longest side, where nothing tells how large a pixel is


@dataclass(frozen=True)
class Settings:
    """`pairs_of` fills in the tolerances that are None."""

    snap: float | None = None
    spacing: float | None = None
    curve: float = 0.0
    radius: float | None = None  # within which nodes match
    extent: float | None = None  # the side of an image; by default that of the truth's bounding box
    depth: float = MOLECULE_DEPTH  # below a molecule's top atom, down to which atoms are required
    crop: bool = False  # leave out what is predicted beyond the truth's bounding box


class Pair:
    """Two graphs in one frame."""

    def __init__(self, predicted: Graph, truth: Graph) -> None:
        self.is_scene = truth.boxes is not None or predicted.boxes is not None
        prepared = (lambda graph: canonical(replace(graph, directed=True))) if self.is_scene else as_network
        self.graphs = prepared(_complete(predicted)), prepared(_complete(truth))
        told = predicted.attributes | truth.attributes
        self.unit: str | None = "m" if "crs" in told else told.get("unit")
        self.is_molecule = "angstrom" in (truth.attributes.get("unit"), predicted.attributes.get("unit"))
        self._pixel_size = 1.0 if self.unit == PIXEL else told.get("pixel_size")
        self.snap, self.spacing, self.radius, self.settings = 0.0, 0.0, 0.0, Settings()
        self.metre = 1.0  # in the graphs' unit, for the metrics whose lengths were chosen for roads

    def usual_snap(self) -> float:
        truth = self.graphs[1]
        if isinstance(self._pixel_size, int | float) and self._pixel_size > 0:
            return default_snap(self.unit, self._pixel_size, truth.axes)
        if truth.axes == 2 and self.unit in (None, "m", "unknown"):  # pixels, or roads
            return SPACENET_SNAP
        side = np.ptp(truth.points, axis=0).max() if len(truth.points) else 0
        return float(f"{_SNAP_SHARE * side:.2g}") or 1.0

    def settle(self, settings: Settings, usual_snap: float) -> None:
        self.settings, self.snap, self.metre = settings, settings.snap or usual_snap, usual_snap / SPACENET_SNAP
        self.spacing = settings.spacing or 10 * usual_snap
        self.radius = settings.radius or (MOLECULE_RADIUS if self.is_molecule else self.snap)
        predicted, truth = self.graphs
        if settings.crop and len(truth.edges):
            margin = usual_snap + (0 if truth.radii is None else np.median(truth.radii))
            self.graphs = (
                contracted(clipped(predicted, truth.points.min(0) - margin, truth.points.max(0) + margin)),
                truth,
            )

    @cached_property
    def routes(self) -> tuple[Routes, Routes]:
        return Routes.along(self.graphs[0]), Routes.along(self.graphs[1])

    @cached_property
    def routes_in_metres(self) -> tuple[Routes, Routes]:
        if self.metre == 1:
            return self.routes
        predicted, truth = (Routes(each.graph.mapped(lambda points: points / self.metre)) for each in self.routes)
        return predicted, truth

    @cached_property
    def tile(self) -> tuple[Floats, Floats]:
        """Its corners. A given extent is laid round the middle of the truth."""
        points = next(
            (graph.points for graph in self.graphs[::-1] if len(graph.points)), np.zeros((1, self.graphs[1].axes))
        )
        low, high = points.min(0), points.max(0)
        if extent := self.settings.extent:
            low, high = (low + high - extent) / 2, (low + high + extent) / 2
        return low, high

    @property
    def extent(self) -> float:
        return float((self.tile[1] - self.tile[0]).max()) or 1.0


type Pairs = Sequence[Pair]
METRICS: Registry[Callable[[Pairs], dict[str, float]]] = Registry("--metrics")
_GIVEN = {
    "apls": "apls_onto_predicted apls_onto_truth",
    "topo": "topo_f1 topo_precision topo_recall",
    "coverage": "correctness completeness",
    "f1": "node_f1 edge_f1 junction_f1 node_precision node_recall edge_precision edge_recall "
    "label_accuracy position_error exact quality",
    "map": "node_map node_mar edge_map edge_mar mar",
    "recall": " ".join(f"{kind}@{k}" for kind in ("R", "mR") for k in triplet_recall.KS),
}


def pairs_of(graphs: Iterable[tuple[Graph, Graph]], settings: Settings) -> list[Pair]:
    """From predicted and true graphs that `frames.comparable` has given. Those in one unit get the same tolerances."""
    pairs = [Pair(*each) for each in graphs]
    for unit in {pair.unit for pair in pairs}:
        alike = [pair for pair in pairs if pair.unit == unit]
        snap = median(pair.usual_snap() for pair in [pair for pair in alike if len(pair.graphs[1].edges)] or alike)
        for pair in alike:
            pair.settle(settings, snap)
    return pairs


def _complete(graph: Graph) -> Graph:
    """A node or edge that has no score among others that have one counts as sure, as it does where none has."""
    scores = {name: getattr(graph, name) for name in ("node_scores", "edge_scores")}
    return replace(graph, **{name: np.nan_to_num(each, nan=1) for name, each in scores.items() if each is not None})


def curve_metrics(pairs: Pairs) -> list[str]:
    """Those that look only at the curves, and not at how a file cuts them into edges."""
    flat = all(graph.axes == 2 for pair in pairs for graph in pair.graphs)
    return [*(OF_PATHS if flat else OF_PATHS[:1]), "smd", "coverage"]


def usual_metrics(pairs: Pairs) -> list[str]:
    """Those that mean something for this kind of graph."""
    if any(pair.is_scene for pair in pairs):
        return ["recall", "map"]
    if any(pair.is_molecule for pair in pairs):
        return ["f1"]
    few = max(len(graph.edges) for pair in pairs for graph in pair.graphs) <= MOST_BOXES
    return [*curve_metrics(pairs), "f1", *(["map"] if few else [])]


def metric_giving(name: str) -> str:
    """The metric of that name, or the one that gives the score of that name, such as node_f1 or R@20."""
    metrics = {score.lower(): metric for metric, given in _GIVEN.items() for score in given.split()}
    metrics |= {metric: metric for metric in METRICS.names()}
    if name not in metrics:
        raise InputError(f"--metrics: there is no metric {name!r}. {suggest_name(name, METRICS.names())}")
    return metrics[name]


def scores(pairs: Pairs, names: Sequence[str]) -> dict[str, float]:
    found: dict[str, float] = {}
    for metric in tqdm(names, "Scoring", unit="metric", delay=5, leave=False):
        found |= METRICS.get(metric)(pairs)
    return found


def tolerances(pairs: Pairs, names: Sequence[str]) -> dict[str, str]:
    """By name, those that the metrics `names` use, each with its unit."""

    def lengths(length: Callable[[Pair], float]) -> str:
        return " or ".join(dict.fromkeys(f"{length(pair):.4g} {pair.unit or 'units'}" for pair in pairs))

    settings, molecules, asked = pairs[0].settings, any(pair.is_molecule for pair in pairs), set(names)
    used = {
        "snap": (asked & {"apls", "coverage"}, lengths(lambda pair: pair.snap)),
        "spacing": ("apls" in asked, lengths(lambda pair: pair.spacing)),
        "curve": ("apls" in asked and settings.curve, f"{settings.curve:g}"),
        "apls_sat2graph snap": ("apls_sat2graph" in asked, lengths(lambda pair: SAT2GRAPH_SNAP * pair.metre)),
        "TOPO match radius": ("topo" in asked, lengths(lambda pair: MATCH * pair.metre)),
        "match radius": ("f1" in asked, lengths(lambda pair: pair.radius)),
        "required depth": ("f1" in asked and molecules, lengths(lambda _: settings.depth)),
        "extent": (settings.extent, lengths(lambda _: settings.extent or 0)),
        "box overlap": ("recall" in asked, "0.5"),
        "mAP overlaps": ("map" in asked, "0.5 to 0.95"),
        "area": (settings.crop, "the truth's bounding box"),
    }
    return {name: value for name, (applies, value) in used.items() if applies}


def require_few_junctions(graph: Graph, source: object) -> None:
    if (count := np.count_nonzero((graph.degrees != 2) & (graph.degrees > 0))) > MOST_JUNCTIONS and graph.boxes is None:
        raise InputError(
            f"{source} has {count:,} junctions and ends, and paths are compared for up to {MOST_JUNCTIONS:,}. Score it "
            "in tiles, or with --metrics f1 coverage."
        )


def require_scale(pairs: Pairs, names: Sequence[str], source: object) -> None:
    """Within the default tolerances of each other, any two graphs in degrees or in shares of a patch would agree."""
    extents = [
        np.ptp(pair.graphs[1].points, axis=0).max()
        for pair in pairs
        if len(pair.graphs[1].edges) and not pair.is_molecule
    ]
    tolerance = min(pairs[0].snap, pairs[0].radius)
    for pair in pairs if set(names) & {*OF_PATHS, "coverage"} else ():
        length, step = max(graph.polylines.lengths.sum() for graph in pair.graphs), min(pair.snap, pair.spacing)
        if length > MOST_SNAPS * step:
            raise InputError(
                f"{source}, or its prediction, is {length:.3g} long in all, which is over {MOST_SNAPS:,} times the "
                f"tolerance of {step:.3g}. Check its unit and pixel size, or give --snap and --spacing."
            )
    if extents and max(extents) <= 1.01 < tolerance and set(names) - {"map", "smd", "recall"}:
        raise InputError(
            f"{source} spans only {max(extents):.3g}, which is less than the snap of {tolerance:g}. "
            "If it is in degrees, name its CRS (unraster convert --crs EPSG:4326); otherwise give --snap and "
            "--spacing, or --pixel-size."
        )


def _means(rows: list[dict[str, float]]) -> dict[str, float]:
    return {name: fmean(row[name] for row in rows) for name in rows[0]}


@METRICS.register("apls")
def _apls(pairs: Pairs) -> dict[str, float]:
    found = [apls(*pair.routes, pair.snap, pair.spacing, pair.settings.curve) for pair in pairs]
    return _means([{"apls": each.total, "apls_onto_predicted": each[0], "apls_onto_truth": each[1]} for each in found])


@METRICS.register("apls_sat2graph")
def _apls_sat2graph(pairs: Pairs) -> dict[str, float]:
    found = (apls_sat2graph(*pair.routes_in_metres, *np.divide(pair.tile, pair.metre)) for pair in pairs)
    return {"apls_sat2graph": fmean(found)}


@METRICS.register("topo")
def _topo(pairs: Pairs) -> dict[str, float]:
    found = [topo(*pair.routes_in_metres, pair.extent / pair.metre) for pair in pairs]
    return _means([{"topo_f1": 2 * p * r / (p + r or 1), "topo_precision": p, "topo_recall": r} for p, r in found])


@METRICS.register("smd")
def _smd(pairs: Pairs) -> dict[str, float]:
    return {"smd": fmean(smd(*pair.routes, pair.extent) for pair in pairs)}


@METRICS.register("coverage")
def _coverage(pairs: Pairs) -> dict[str, float]:
    return _means([coverage(*pair.routes, pair.snap, samples=5) for pair in pairs])


@METRICS.register("f1")
def _f1(pairs: Pairs) -> dict[str, float]:
    molecules, depth, radius = any(pair.is_molecule for pair in pairs), pairs[0].settings.depth, pairs[0].radius

    def pooled(graphs: list[tuple[Graph, Graph]]) -> MatchCounts:
        tallies = []
        for (predicted, truth), pair in zip(graphs, pairs, strict=True):
            heights = truth.positions[:, -1]
            required = heights >= (heights.max(initial=-np.inf) - depth if molecules else -np.inf)
            tallies.append(compare(predicted, truth, required, pair.radius))
        return MatchCounts(*np.sum(tallies, 0).tolist())

    tally = pooled([pair.graphs for pair in pairs])
    scores = tally.scores(radius)
    if molecules:
        return scores
    junctions = pooled([(pair.routes[0].graph, pair.routes[1].graph) for pair in pairs]).scores(radius)
    return {
        "node_f1": scores["node_f1"],
        "edge_f1": scores["edge_f1"],
        **tally.rates(),
        "junction_f1": junctions["node_f1"],
    }


@METRICS.register("map")
def _map(pairs: Pairs) -> dict[str, float]:
    scores = {}
    kinds = {"node": box_map.node_boxes} | (
        {} if any(pair.is_scene for pair in pairs) else {"edge": box_map.edge_boxes}
    )
    for kind, boxed in kinds.items():
        images = []
        for pair in pairs:
            predicted, truth = (boxed(graph, pair.extent) for graph in pair.graphs)
            if not pair.is_scene and not all((each.labels != "").any() for each in (predicted, truth)):
                predicted, truth = (each._replace(labels=np.full(len(each.labels), "")) for each in (predicted, truth))
            images.append(box_map.detect(predicted, truth))
        scores[f"{kind}_map"], scores[f"{kind}_mar"] = box_map.average_precision(images)
    return scores


@METRICS.register("recall")
def _recall(pairs: Pairs) -> dict[str, float]:
    if any(pair.graphs[1].boxes is None and len(pair.graphs[1].edges) for pair in pairs):
        raise InputError("--metrics recall is for scene graphs, and these true nodes have no box. Leave it out.")
    return triplet_recall.recalls(
        [triplet_recall.recalled(*pair.graphs) for pair in pairs if len(pair.graphs[1].edges)]
    )
