"""`unraster score PREDICTED TRUTH [--metrics NAME ...] [--json]`: compare two sets of graphs."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from unraster.commands.flags import add_mask_flags, non_negative_float, positive_float
from unraster.commands.tables import print_scores
from unraster.errors import InputError

if TYPE_CHECKING:
    from unraster.dataloading.io.graph_sources import GraphSource
    from unraster.dataloading.io.rasters import Raster
    from unraster.graphs.graph import Graph

_METRIC_NAMES = "apls, apls_sat2graph, topo, smd, coverage, f1, map, recall"  # so that --help imports no metric


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
    add = parser.add_argument
    add("predicted", type=Path, metavar="PREDICTED", help="a graph file, a mask, or a folder of them")
    add("truth", type=Path, metavar="TRUTH", help="the same; graphs are paired by name, or else by their order")
    add(
        "--metrics",
        nargs="+",
        type=str.lower,
        metavar="NAME",
        help=f"of {_METRIC_NAMES} (default: those that suit the graphs)",
    )
    add("--json", action="store_true", help="print the scores as one JSON object, and nothing else")
    add("--snap", type=positive_float, help="APLS: how far a control point may move (default: by the pixel size)")
    add("--spacing", type=positive_float, help="APLS: between control points (default: ten times the default snap)")
    add("--curve", type=non_negative_float, default=0.0, help="APLS: edges straighter than this get none (default: 0)")
    add("--radius", type=positive_float, help="F1: within which nodes match (default: the snap; 0.35 for molecules)")
    add("--depth", type=positive_float, default=0.8, help="molecules: atoms this far below the top must be found (0.8)")
    add("--crop-to-labels", action="store_true", help="leave out what is predicted beyond the truth's bounding box")
    add("--extent", type=positive_float, help="the image's side (default: that of the truth's bounding box)")
    add("--image", type=Path, metavar="PATH", help="the image that the graphs are of, or a folder of them")
    add("--pixel-size", type=positive_float, help="or else the metres in a pixel (default: 1)")
    add("--subset", action="store_true", help="leave out true graphs that have no prediction")
    add_mask_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    """Score the predicted graphs against the true ones, and print the scores with their tolerances."""
    from unraster.metrics import graph_pairs, scoring

    names = [scoring.resolve_metric_name(name) for name in arguments.metrics or ()]
    graphs = _load_pairs(arguments, compares_paths=not names or any(name in scoring.PATH_METRICS for name in names))
    settings = graph_pairs.ScoreSettings(
        snap=arguments.snap,
        spacing=arguments.spacing,
        curve=arguments.curve,
        radius=arguments.radius,
        extent=arguments.extent,
        depth=arguments.depth,
        crop=arguments.crop_to_labels,
    )
    pairs = graph_pairs.prepare_pairs(graphs, settings)
    names = names or scoring.default_metric_names(pairs)
    scoring.check_scale(pairs, names, arguments.truth)
    scored_on = {"data": str(arguments.truth), "samples": len(pairs), "predicted": str(arguments.predicted)}
    print_scores(
        scoring.compute_scores(pairs, names),
        scored_on | scoring.describe_tolerances(pairs, names),
        as_json=arguments.json,
    )


def _load_pairs(arguments: argparse.Namespace, *, compares_paths: bool) -> list[tuple[Graph, Graph]]:
    """Read both sides, and return each predicted graph with its true one, in common coordinates."""
    from unraster.dataloading.io.folders import ImagesByName
    from unraster.dataloading.io.graph_sources import (
        MaskOptions,
        pair_graph_sources,
        read_graph_sources,
        require_mask_for_options,
    )
    from unraster.graphs.coordinates import transforms
    from unraster.metrics.scoring import check_junction_count

    def read(path: Path, options: MaskOptions) -> list[GraphSource]:
        sources = read_graph_sources(path, options)
        for source in sources:
            if compares_paths and source.graph:
                check_junction_count(source.graph, source.file)
        return sources

    images = ImagesByName(arguments.image) if arguments.image else None
    options = MaskOptions(arguments.mask_class, arguments.ignore_values)
    predictions = read(arguments.predicted, options._replace(predicted=True))
    truths = read(arguments.truth, options)
    require_mask_for_options([*predictions, *truths], options)

    pairs = []
    used_pixel_size = False
    for predicted, truth in pair_graph_sources(
        arguments.predicted, arguments.truth, predictions, truths, subset=arguments.subset
    ):
        image = images.open(predicted.name, truth.name) if images else None
        with transforms.report_geography_errors(f"{predicted.file} and {truth.file}"):
            graphs = _place_and_crop(predicted, truth, image)
            scaled = [transforms.pixels_to_metres(graph, arguments.pixel_size) for graph in graphs]
            used_pixel_size |= any(new is not old for new, old in zip(scaled, graphs, strict=True))
            pairs.append(transforms.to_common_frame(*scaled))
    if arguments.pixel_size and not used_pixel_size:
        raise InputError(f"{arguments.truth} and {arguments.predicted} have a unit of length. Leave --pixel-size out.")
    return pairs


def _place_and_crop(predicted: GraphSource, truth: GraphSource, image: Raster | None) -> list[Graph]:
    """Put both graphs on the image or on a mask, without what is on ignored pixels or beyond the image."""
    from unraster.graphs.coordinates.transforms import crop_to_image

    raster = image or truth.mask
    if not image and predicted.mask and truth.mask and truth.mask.affine.is_unset:
        raster = predicted.mask
    graphs = [truth.remove_ignored_parts(source.to_graph(raster), raster) for source in (predicted, truth)]
    return [crop_to_image(graph, image.affine, image.size) for graph in graphs] if image else graphs
