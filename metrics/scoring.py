"""Every score of `unraster score`, over pairs of graphs that are in one frame."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

import numpy as np

from ..errors import InputError
from ..graphs.graph import Graph
from ..graphs.paths import Floats
from ..graphs.topology import canonical
from ..graphs.welding import as_network
from ..registry import Registry
from . import boxes, triplets
from .apls import apls
from .apls_sat2graph import apls_sat2graph
from .graph_scores import MOLECULE_DEPTH, MOLECULE_RADIUS, Tally, compare
from .routes import Routes
from .smd import smd
from .topo import topo

MOST_BOXES = 20_000  # mAP takes quadratic time


@dataclass(frozen=True)
class Settings:
    snap: float = 5.0
    spacing: float = 50.0
    curve: float = 0.0
    radius: float | None = None  # within which nodes match; by default `snap`, or a molecule's
    extent: float | None = None  # the side of an image; by default that of the truth's bounding box


class Pair:
    def __init__(self, predicted: Graph, truth: Graph, settings: Settings) -> None:
        self.is_scene = truth.boxes is not None or predicted.boxes is not None
        prepared = (lambda graph: canonical(replace(graph, directed=True))) if self.is_scene else as_network
        self.graphs, self.settings = (prepared(predicted), prepared(truth)), settings
        self.is_molecule = "angstrom" in (truth.attributes.get("unit"), predicted.attributes.get("unit"))

    @cached_property
    def routes(self) -> tuple[Routes, Routes]:
        return Routes.along(self.graphs[0]), Routes.along(self.graphs[1])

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


Pairs = Sequence[Pair]
METRICS: Registry[Callable[[Pairs], dict[str, float]]] = Registry("--metrics")


def usual_metrics(pairs: Pairs) -> list[str]:
    """Those that mean something for this kind of graph."""
    if any(pair.is_scene for pair in pairs):
        return ["recall", "map"]
    if any(pair.is_molecule for pair in pairs):
        return ["f1"]
    few = max(len(graph.edges) for pair in pairs for graph in pair.graphs) <= MOST_BOXES
    flat = all(graph.axes == 2 for pair in pairs for graph in pair.graphs)
    return ["apls", *["apls_sat2graph", "topo"] * flat, "smd", "f1", *["map"] * few]


def require_scale(pairs: Pairs, names: Sequence[str], source: object) -> None:
    """Within the default tolerances of each other, any two graphs in degrees or in shares of a patch would agree."""
    extents = [
        np.ptp(pair.graphs[1].points, axis=0).max()
        for pair in pairs
        if len(pair.graphs[1].edges) and not pair.is_molecule
    ]
    tolerance = min(pairs[0].settings.snap, pairs[0].settings.radius or np.inf)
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
    found = [apls(*pair.routes, pair.settings.snap, pair.settings.spacing, pair.settings.curve) for pair in pairs]
    return _means([{"apls": each.total, "apls_onto_predicted": each[0], "apls_onto_truth": each[1]} for each in found])


@METRICS.register("apls_sat2graph")
def _apls_sat2graph(pairs: Pairs) -> dict[str, float]:
    return {"apls_sat2graph": fmean(apls_sat2graph(*pair.routes, *pair.tile) for pair in pairs)}


@METRICS.register("topo")
def _topo(pairs: Pairs) -> dict[str, float]:
    found = [topo(*pair.routes, pair.extent) for pair in pairs]
    return _means([{"topo_f1": 2 * p * r / (p + r or 1), "topo_precision": p, "topo_recall": r} for p, r in found])


@METRICS.register("smd")
def _smd(pairs: Pairs) -> dict[str, float]:
    return {"smd": fmean(smd(*pair.routes, pair.extent) for pair in pairs)}


@METRICS.register("f1")
def _f1(pairs: Pairs) -> dict[str, float]:
    molecules, settings = any(pair.is_molecule for pair in pairs), pairs[0].settings
    radius = settings.radius or (MOLECULE_RADIUS if molecules else settings.snap)

    def pooled(graphs: list[tuple[Graph, Graph]]) -> Tally:
        tallies = []
        for predicted, truth in graphs:
            heights = truth.positions[:, -1]
            required = heights >= (heights.max(initial=-np.inf) - MOLECULE_DEPTH if molecules else -np.inf)
            tallies.append(compare(predicted, truth, required, radius))
        return Tally(*np.sum(tallies, 0).tolist())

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
    kinds = {"node": boxes.node_boxes} | ({} if any(pair.is_scene for pair in pairs) else {"edge": boxes.edge_boxes})
    for kind, boxed in kinds.items():
        images = []
        for pair in pairs:
            predicted, truth = (boxed(graph, pair.extent) for graph in pair.graphs)
            if not pair.is_scene and not all((each.labels != "").any() for each in (predicted, truth)):
                predicted, truth = (each._replace(labels=np.full(len(each.labels), "")) for each in (predicted, truth))
            images.append(boxes.detect(predicted, truth))
        scores[f"{kind}_map"], scores[f"{kind}_mar"] = boxes.average_precision(images)
    return scores


@METRICS.register("recall")
def _recall(pairs: Pairs) -> dict[str, float]:
    if any(pair.graphs[1].boxes is None and len(pair.graphs[1].edges) for pair in pairs):
        raise InputError("--metrics recall is for scene graphs, and these true nodes have no box. Leave it out.")
    return triplets.recalls([triplets.recalled(*pair.graphs) for pair in pairs if len(pair.graphs[1].edges)])
