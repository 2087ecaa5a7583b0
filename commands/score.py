"""`unraster score PREDICTED TRUTH [--metrics NAME ...] [--json]`"""

import argparse
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import InputError, listing
from .flags import add_mask_flags, non_negative_float, positive_float
from .tables import score_table

if TYPE_CHECKING:
    from ..graphs.graph import Graph

_NAMES = "apls, apls_sat2graph, topo, smd, f1, map, recall"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("predicted", type=Path, metavar="PREDICTED", help="a graph file, a mask, or a folder of them")
    add("truth", type=Path, metavar="TRUTH", help="the same; graphs are paired by name, or else by their order")
    add(
        "--metrics",
        nargs="+",
        type=str.lower,
        metavar="NAME",
        help=f"of {_NAMES} (default: those that suit the graphs)",
    )
    add("--json", action="store_true", help="print the scores as one JSON object, and nothing else")
    add("--snap", type=positive_float, default=5.0, help="APLS: how far a control point may move (default: 5)")
    add("--spacing", type=positive_float, default=50.0, help="APLS: between control points (default: 50)")
    add("--curve", type=non_negative_float, default=0.0, help="APLS: edges straighter than this get none (default: 0)")
    add("--radius", type=positive_float, help="F1: within which nodes match (default: the snap; 0.35 for molecules)")
    add("--extent", type=positive_float, help="the image's side (default: that of the truth's bounding box)")
    add("--image", type=Path, metavar="FILE", help="the image that places graphs which are in pixels")
    add("--pixel-size", type=positive_float, help="or else the metres in a pixel (default: 1)")
    add("--subset", action="store_true", help="leave out true graphs that have no prediction")
    add_mask_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    from ..dataloading.rasters import open_raster
    from ..graphs import frames
    from ..graphs.placement import PIXEL
    from ..metrics.scoring import METRICS, Pair, Settings, usual_metrics

    asked = [METRICS.get(_metric_of(name), "unraster score") for name in arguments.metrics or ()]
    image = arguments.image and open_raster(arguments.image).placement
    settings = Settings(arguments.snap, arguments.spacing, arguments.curve, arguments.radius, arguments.extent)

    def placed(graph: "Graph") -> "Graph":
        if image:
            return frames.on_image(graph, image, pixels=False)
        if arguments.pixel_size and graph.attributes.get("unit", PIXEL) == PIXEL:
            return graph.mapped(lambda points: points * arguments.pixel_size)
        return graph

    with frames.blamed_on(f"{arguments.predicted} and {arguments.truth}"):
        pairs = [Pair(*frames.comparable(*map(placed, graphs)), settings) for graphs in _paired(arguments)]
    scores: dict[str, float] = {}
    for metric in asked or map(METRICS.get, usual_metrics(pairs)):
        scores |= metric(pairs)
    print(json.dumps(scores) if arguments.json else score_table(scores))
    if not arguments.json:
        print(f"Over {len(pairs)} pair(s) of graphs.", file=sys.stderr)


def _metric_of(name: str) -> str:
    """A score's own name, such as node_f1 or R@20, asks for the metric that gives it."""
    for metric, marks in {"topo": ["topo_"], "f1": ["_f1"], "map": ["_map", "mar"], "recall": ["r@"]}.items():
        if any(mark in name for mark in marks):
            return metric
    return name


def _paired(arguments: argparse.Namespace) -> list[tuple["Graph", "Graph"]]:
    predicted, truth = (_named(path, arguments) for path in (arguments.predicted, arguments.truth))
    names, true_names = ([name for name, _ in side] for side in (predicted, truth))
    distinct = all(len(set(each)) == len(each) and "" not in each for each in (names, true_names))
    if len(predicted) == len(truth) and (len(truth) == 1 or not distinct):
        return [(one, other) for (_, one), (_, other) in zip(predicted, truth, strict=True)]
    if not distinct or not truth:
        raise InputError(
            f"{arguments.predicted} holds {len(predicted)} graph(s) and {arguments.truth} {len(truth)}, and they have "
            "no names to be paired by. Give the same images in both, in one order."
        )
    from ..dataloading.layouts import partners_by_name

    partners = partners_by_name(names, true_names)
    unpaired = [name for name, found in partners.items() if len(found) != 1]
    if not arguments.subset:
        unpaired += sorted(set(true_names) - {name for found in partners.values() for name in found})
    if unpaired:
        raise InputError(
            f"{arguments.predicted} and {arguments.truth} do not pair up: {listing(unpaired)} has no single partner. "
            "Name each graph as its image. Where nothing was found, give an empty graph; to score only some, --subset."
        )
    true = dict(truth)
    return [(graph, true[partners[name][0]]) for name, graph in predicted]


def _named(path: Path, arguments: argparse.Namespace) -> list[tuple[str, "Graph"]]:
    """A graph goes by its file's name, or in a file of several by its source's."""
    from ..dataloading.graph_sources import MaskOptions, graph_files, graphs_in
    from ..dataloading.rasters import stem_of

    named = []
    for file in graph_files(path):
        graphs, _ = graphs_in(file, MaskOptions(arguments.mask_class, arguments.ignore_values))
        own = len(graphs) == 1 and path.is_dir()
        named += [(stem_of(file if own else Path(str(graph.attributes.get("source", "")))), graph) for graph in graphs]
    return named
