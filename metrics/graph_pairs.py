"""Predicted and true graphs prepared for scoring, with the tolerances that suit them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median

import numpy as np

from unraster.array_types import Floats
from unraster.graphs.coordinates.affine import PIXEL
from unraster.graphs.graph import Graph
from unraster.graphs.merge_duplicates import merge_duplicate_curves
from unraster.graphs.topology import clip_to_box, contract_chains, sort_by_position
from unraster.metrics.apls import SPACENET_SNAP, default_snap
from unraster.metrics.graph_f1 import MOLECULE_DEPTH, MOLECULE_RADIUS
from unraster.metrics.shortest_paths import CurveNetwork

_SNAP_SHARE = 0.01  # of the truth's longest side, where nothing tells how large a pixel is
_SPACING_IN_SNAPS = 10


@dataclass(frozen=True)
class ScoreSettings:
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
    settings: ScoreSettings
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
        return sort_by_position(replace(graph, directed=True)) if self.is_scene else merge_duplicate_curves(graph)

    def suggest_snap(self) -> float:
        """Return the snap distance that suits this pair, by its pixel size if that is known."""
        if isinstance(self._pixel_size, int | float) and self._pixel_size > 0:
            return default_snap(self.unit, self._pixel_size, self.truth.axes)
        if self.truth.axes == 2 and self.unit in (None, "m", "unknown"):  # pixels, or roads
            return SPACENET_SNAP
        side = longest_side(self.truth) if len(self.truth.points) else 0
        return float(f"{_SNAP_SHARE * side:.2g}") or 1.0

    def apply_settings(self, settings: ScoreSettings, usual_snap: float) -> None:
        """Set the tolerances, with defaults that follow from `usual_snap`, and crop the prediction if that is asked."""
        self.settings = settings
        self.snap = settings.snap or usual_snap
        self.spacing = settings.spacing or _SPACING_IN_SNAPS * usual_snap
        self.radius = settings.radius or (MOLECULE_RADIUS if self.is_molecule else self.snap)
        self.metre = usual_snap / SPACENET_SNAP
        truth = self.truth
        if settings.crop and len(truth.edges):
            margin = usual_snap + (0 if truth.radii is None else np.median(truth.radii))
            cropped = clip_to_box(self.predicted, truth.points.min(0) - margin, truth.points.max(0) + margin)
            self.predicted = contract_chains(cropped)

    @property
    def graphs(self) -> tuple[Graph, Graph]:
        """The predicted and the true graph."""
        return self.predicted, self.truth

    @cached_property
    def networks(self) -> tuple[CurveNetwork, CurveNetwork]:
        """The predicted and the true curves, with only junctions and ends as nodes."""
        return CurveNetwork.from_graph(self.predicted), CurveNetwork.from_graph(self.truth)

    @cached_property
    def networks_in_metres(self) -> tuple[CurveNetwork, CurveNetwork]:
        """The predicted and the true curves, scaled so that the usual snap is SpaceNet's 5 m."""
        if self.metre == 1:
            return self.networks

        def to_metres(network: CurveNetwork) -> CurveNetwork:
            return CurveNetwork(network.graph.map_points(lambda points: points / self.metre))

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


def prepare_pairs(graphs: Iterable[tuple[Graph, Graph]], settings: ScoreSettings) -> list[GraphPair]:
    """Prepare (predicted, true) graphs, each pair in common coordinates. Pairs in one unit get the same tolerances."""
    pairs = [GraphPair(predicted, truth) for predicted, truth in graphs]
    for unit in {pair.unit for pair in pairs}:
        in_unit = [pair for pair in pairs if pair.unit == unit]
        labelled = [pair for pair in in_unit if len(pair.truth.edges)]
        usual_snap = median(pair.suggest_snap() for pair in labelled or in_unit)
        for pair in in_unit:
            pair.apply_settings(settings, usual_snap)
    return pairs


def longest_side(graph: Graph) -> np.floating:
    """Return the longest side of the bounding box of a graph that is not empty."""
    return np.ptp(graph.points, axis=0).max()
