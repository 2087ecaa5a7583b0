"""`unraster score PREDICTED TRUTH [--metrics NAME ...] [--json]`"""

import argparse
import json
import sys
from pathlib import Path

from ..errors import InputError
from .flags import add_mask_flags, non_negative_float, positive_float
from .tables import score_table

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
    from ..dataloading.graph_sources import MaskOptions, graphs_at, require_mask
    from ..dataloading.pairing import paired
    from ..dataloading.rasters import open_raster
    from ..graphs import frames
    from ..metrics.scoring import METRICS, Pair, Settings, require_scale, usual_metrics

    names = [_metric_of(name) for name in arguments.metrics or ()]
    for name in names:
        METRICS.get(name, "unraster score")
    image = arguments.image and open_raster(arguments.image)
    settings = Settings(arguments.snap, arguments.spacing, arguments.curve, arguments.radius, arguments.extent)
    options = MaskOptions(arguments.mask_class, arguments.ignore_values)
    found = graphs_at(arguments.predicted, options._replace(predicted=True)), graphs_at(arguments.truth, options)
    require_mask([*found[0], *found[1]], options)
    pairs, scaled = [], False
    for predicted, truth in paired(arguments.predicted, arguments.truth, *found, subset=arguments.subset):
        with frames.blamed_on(f"{predicted.file} and {truth.file}"):
            unplaced = predicted.mask and truth.mask and truth.mask.placement.is_unset
            grid = image or (predicted.mask if unplaced else truth.mask)
            graphs = [truth.labelled_part(each.on(grid), grid) for each in (predicted, truth)]
            if image:
                graphs = [frames.within(graph, image.placement, image.size) for graph in graphs]
            measured = [frames.in_metres(graph, arguments.pixel_size) for graph in graphs]
            scaled |= any(new is not old for new, old in zip(measured, graphs, strict=True))
            pairs.append(Pair(*frames.comparable(*measured), settings))
    if arguments.pixel_size and not scaled:
        raise InputError(f"{arguments.truth} and {arguments.predicted} have a unit of length. Leave --pixel-size out.")
    names = names or usual_metrics(pairs)
    require_scale(pairs, names, arguments.truth)
    scores = {name: value for metric in names for name, value in METRICS.get(metric)(pairs).items()}
    print(json.dumps(scores) if arguments.json else score_table(scores))
    if not arguments.json:
        print(f"Over {len(pairs)} pair(s) of graphs.", file=sys.stderr)


def _metric_of(name: str) -> str:
    """A score's own name, such as node_f1 or R@20, asks for the metric that gives it."""
    for metric, marks in {"topo": ["topo_"], "f1": ["_f1"], "map": ["_map", "mar"], "recall": ["r@"]}.items():
        if any(mark in name for mark in marks):
            return metric
    return name
