"""`unraster convert INPUT --out PATH`: write graph files or masks in another graph format."""

import argparse
import sys
from collections import Counter
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from unraster.commands.flags import add_mask_flags, add_overwrite, positive_float
from unraster.errors import InputError, format_list
from unraster.runtime.files import require_new, require_not_inputs
from unraster.runtime.output_names import format_path_range, make_numbered_names, require_suffix

if TYPE_CHECKING:
    from unraster.dataloading.io.graph_sources import GraphSource


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to its parser."""
    add = parser.add_argument
    add("input", type=Path, metavar="INPUT", help="a graph file, a 2D or 3D mask, or a folder of them")
    add(
        "--out", type=Path, required=True, metavar="PATH", help="its suffix picks the format; {name} is an input's name"
    )
    add("--image", type=Path, metavar="FILE", help="the image that the graph is of, to go between pixels and the world")
    add("--crs", help="reproject to this, such as EPSG:4326; a graph without a CRS is declared to be in it")
    add_overwrite(parser)
    add_mask_flags(parser)
    add(
        "--shortest-spur", type=positive_float, default=0.0, metavar="LENGTH", help="drop a mask's dead ends under this"
    )


def run(arguments: argparse.Namespace) -> None:
    """Convert the input, and report what was written and what was lost on the way."""
    from unraster.dataloading.io.graph_sources import MaskOptions, read_graph_sources, require_mask_for_options
    from unraster.dataloading.io.rasters import open_raster
    from unraster.graphs import writing
    from unraster.graphs.coordinates import transforms
    from unraster.graphs.formats import graph_format, writable_suffixes
    from unraster.graphs.graph import Graph

    require_suffix(arguments.out, writable_suffixes())
    out_format = graph_format(arguments.out)
    # An existing file is refused before the input is read, if it is already clear that there will be just that one.
    is_one_graph = arguments.input.is_file() and not graph_format(arguments.input).holds_several
    if is_one_graph or out_format.holds_several:
        require_new([arguments.out], arguments.overwrite)

    image = open_raster(arguments.image) if arguments.image else None
    options = MaskOptions(arguments.mask_class, arguments.ignore_values, arguments.shortest_spur)
    sources = read_graph_sources(arguments.input, options)
    if not sources:
        raise InputError(f"{arguments.input} holds no graph. Check that it is the right file.")
    require_mask_for_options(sources, options)
    if image and arguments.input.is_file():
        sources = _select_for_image(sources, arguments.input, image.path)

    names = [source.name for source in sources]
    lacks_names = "" in names or len(set(names)) < len(names)
    if arguments.input.is_file() and lacks_names and not out_format.pixels_only:
        names = make_numbered_names(len(names))
    paths = writing.name_graph_files(arguments.out, names)
    files = list(dict.fromkeys(source.file for source in sources))
    companions = [graph_format(file).companion_file(file) for file in files]
    require_not_inputs(paths, [*files, *filter(None, companions)])
    require_new(paths, arguments.overwrite)

    counts: Counter[str] = Counter()

    def convert(source: GraphSource) -> Graph:
        graph = source.to_graph(image, pixels=out_format.pixels_only)
        graph = graph.with_attributes(source=graph.attributes.get("source", str(source.file)))
        counts.update(nodes=len(graph.positions), edges=len(graph.edges))
        with transforms.report_geography_errors(source.file):
            if arguments.crs:
                graph = transforms.to_crs(graph, arguments.crs)
            return transforms.with_lengths(graph)

    lost: set[str] = set()
    for path, group in groupby(zip(paths, sources, strict=True), key=lambda pair: pair[0]):
        lost |= writing.write_graphs((convert(source) for _, source in group), path)

    summary = f"Wrote {len(paths)} graph(s) to {format_path_range(paths)}: {counts['nodes']} nodes"
    if "edges" not in lost:
        summary += f" and {counts['edges']} edges"
    print(summary, file=sys.stderr)
    if lost:
        print(writing.format_lost_features(lost, arguments.out), file=sys.stderr)
    if unread := {name for source in sources if source.graph for name in source.graph.unread}:
        print(f"Not read, and so not written: {format_list(sorted(unread), 20)}.", file=sys.stderr)


def _select_for_image(sources: list[GraphSource], file: Path, image_file: Path) -> list[GraphSource]:
    """From a file with the graphs of several images, keep those that are named as this image is."""
    from unraster.dataloading.io.pairing import find_graphs_of_image
    from unraster.dataloading.io.rasters import stem_of

    names = [source.name for source in sources]
    if len(set(names)) == 1:
        return sources
    selected = [sources[index] for index in find_graphs_of_image(stem_of(image_file), names)]
    if not selected:
        raise InputError(
            f"{file} has the graphs of {format_list(sorted(set(names)), 4)}, and none is named as {image_file}. "
            "Name the image as its graph."
        )
    return selected
