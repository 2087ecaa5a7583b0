"""`unraster convert INPUT --out PATH`"""

import argparse
import sys
from collections import Counter
from itertools import groupby
from pathlib import Path

from unraster.commands.flags import add_mask_flags, add_overwrite, positive_float
from unraster.errors import InputError, format_list
from unraster.runtime.files import require_new, require_not_inputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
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
    from unraster.dataloading.io.graph_sources import Found, MaskOptions, graphs_at, require_mask
    from unraster.dataloading.io.pairing import named_for
    from unraster.dataloading.io.rasters import open_raster, stem_of
    from unraster.graphs import formats, writing
    from unraster.graphs.coordinates import transforms
    from unraster.graphs.graph import Graph

    writing.checked_suffix(arguments.out, formats.writable_suffixes())
    pixels = formats.graph_format(arguments.out).pixels_only
    # Before the input is read, unless only that can tell whether the graphs get names of their own.
    holds_one = arguments.input.is_file() and not formats.graph_format(arguments.input).holds_several
    if holds_one or formats.graph_format(arguments.out).holds_several:
        require_new([arguments.out], arguments.overwrite)
    image = arguments.image and open_raster(arguments.image)
    options = MaskOptions(arguments.mask_class, arguments.ignore_values, arguments.shortest_spur)
    if not (found := graphs_at(arguments.input, options)):
        raise InputError(f"{arguments.input} holds no graph. Check that it is the right file.")
    require_mask(found, options)
    if image and arguments.input.is_file() and len(sources := {each.name for each in found}) > 1:
        found = [found[place] for place in named_for(stem_of(image.path), [each.name for each in found])]
        if not found:
            raise InputError(
                f"{arguments.input} has the graphs of {format_list(sorted(sources), 4)}, and none is named as "
                f"{image.path}. Name the image as its graph."
            )
    names = [each.name for each in found]
    if arguments.input.is_file() and ("" in names or len(set(names)) < len(names)) and not pixels:
        names = writing.numbered(len(names))
    paths, files = writing.graph_destinations(arguments.out, names), [each.file for each in found]
    require_not_inputs(
        paths, [*files, *filter(None, (formats.graph_format(file).companion_file(file) for file in set(files)))]
    )
    require_new(paths, arguments.overwrite)
    counts, lost, unread = Counter[str](), set[str](), set[str]()

    def converted(each: Found) -> Graph:
        unread.update(each.graph.unread if each.graph else ())
        graph = each.on(image, pixels=pixels)
        graph = graph.described(source=graph.attributes.get("source", str(each.file)))
        counts.update(nodes=len(graph.positions), edges=len(graph.edges))
        with transforms.blamed_on(each.file):
            return transforms.with_lengths(transforms.in_crs(graph, arguments.crs) if arguments.crs else graph)

    for path, together in groupby(zip(paths, found, strict=True), key=lambda pair: pair[0]):
        lost |= writing.write_graphs((converted(each) for _, each in together), path)
    edges = "" if "edges" in lost else f" and {counts['edges']} edges"
    print(f"Wrote {len(paths)} graph(s) to {writing.span_of(paths)}: {counts['nodes']} nodes{edges}", file=sys.stderr)
    if lost:
        print(writing.loss_note(lost, arguments.out), file=sys.stderr)
    if unread:
        print(f"Not read, and so not written: {format_list(sorted(unread), 20)}.", file=sys.stderr)
