"""`unraster score PREDICTED TRUTH [--metrics NAME ...] [--json]`"""

import argparse
from pathlib import Path

from unraster.commands.flags import add_mask_flags, non_negative_float, positive_float
from unraster.commands.tables import print_scores
from unraster.errors import InputError

_NAMES = "apls, apls_sat2graph, topo, smd, coverage, f1, map, recall"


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
    from unraster.dataloading.io.folders import ImagesByName
    from unraster.dataloading.io.graph_sources import MaskOptions, graphs_at, paired, require_mask
    from unraster.graphs.coordinates import transforms
    from unraster.metrics import scoring

    names = [scoring.metric_giving(name) for name in arguments.metrics or ()]
    images = ImagesByName(arguments.image) if arguments.image else None
    options = MaskOptions(arguments.mask_class, arguments.ignore_values)
    sides = []
    for path, own in ((arguments.predicted, options._replace(predicted=True)), (arguments.truth, options)):
        sides.append(graphs_at(path, own))
        for each in sides[-1] if not names or set(names) & set(scoring.OF_PATHS) else ():
            if each.graph:
                scoring.require_few_junctions(each.graph, each.file)
    require_mask([*sides[0], *sides[1]], options)
    compared, scaled = [], False
    for predicted, truth in paired(arguments.predicted, arguments.truth, *sides, subset=arguments.subset):
        image = images and images.open(predicted.name, truth.name)
        with transforms.blamed_on(f"{predicted.file} and {truth.file}"):
            unplaced = predicted.mask and truth.mask and truth.mask.affine.is_unset
            grid = image or (predicted.mask if unplaced else truth.mask)
            graphs = [truth.labelled_part(each.on(grid), grid) for each in (predicted, truth)]
            if image:
                graphs = [transforms.within(graph, image.affine, image.size) for graph in graphs]
            measured = [transforms.in_metres(graph, arguments.pixel_size) for graph in graphs]
            scaled |= any(new is not old for new, old in zip(measured, graphs, strict=True))
            compared.append(transforms.comparable(*measured))
    if arguments.pixel_size and not scaled:
        raise InputError(f"{arguments.truth} and {arguments.predicted} have a unit of length. Leave --pixel-size out.")
    lengths = (getattr(arguments, name) for name in ("snap", "spacing", "curve", "radius", "extent", "depth"))
    pairs = scoring.pairs_of(compared, scoring.Settings(*lengths, crop=arguments.crop_to_labels))  # type: ignore[misc]
    names = names or scoring.usual_metrics(pairs)
    scoring.require_scale(pairs, names, arguments.truth)
    scored_on = {"data": str(arguments.truth), "samples": len(pairs), "predicted": str(arguments.predicted)}
    print_scores(scoring.scores(pairs, names), scored_on | scoring.tolerances(pairs, names), as_json=arguments.json)
