"""`unraster convert INPUT --out PATH`"""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import InputError
from .flags import add_mask_flags, positive_float

if TYPE_CHECKING:
    from ..graphs.graph import Graph
    from ..graphs.placement import Placement


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("input", type=Path, metavar="INPUT", help="a graph file, a 2D or 3D mask, or a folder of them")
    add(
        "--out", type=Path, required=True, metavar="PATH", help="its suffix picks the format; {name} is an input's name"
    )
    add("--image", type=Path, metavar="FILE", help="the image that the graph is of, to go between pixels and the world")
    add("--crs", help="reproject to this, such as EPSG:4326; a graph without a CRS is declared to be in it")
    add_mask_flags(parser)
    add(
        "--shortest-spur", type=positive_float, default=0.0, metavar="LENGTH", help="drop a mask's dead ends under this"
    )


def run(arguments: argparse.Namespace) -> None:
    from ..dataloading.graph_sources import MaskOptions, graph_files, graphs_in
    from ..dataloading.rasters import open_raster, stem_of
    from ..graphs import formats, writing

    suffix = writing.checked_suffix(arguments.out, list(formats.WRITERS))
    image = arguments.image and open_raster(arguments.image).placement
    options = MaskOptions(arguments.mask_class, arguments.ignore_values, arguments.shortest_spur)
    files, names, graphs = graph_files(arguments.input), [], []
    for file in files:
        found, own = graphs_in(file, options)
        sources = [stem_of(Path(str(graph.attributes.get("source", "")))) for graph in found]
        if "" in sources or len(set(sources)) < len(sources):
            sources = [f"{stem_of(file)}_{number}" for number in writing.numbered(len(found))]
        names += [stem_of(file)] if len(found) == 1 else sources
        for graph in found:
            graph = graph.described(source=graph.attributes.get("source", str(file)))
            graphs.append(_in_frame(graph, file, image or own, suffix in writing.IN_PIXELS, arguments.crs))
    if not graphs:
        raise InputError(f"{arguments.input} holds no graph. Check that it is the right file.")
    paths = writing.destinations(arguments.out, names, files)
    writing.write_graphs(graphs, paths)
    nodes, edges = sum(len(graph.positions) for graph in graphs), sum(len(graph.edges) for graph in graphs)
    print(f"{writing.summary(paths)}: {nodes} nodes and {edges} edges", file=sys.stderr)


def _in_frame(graph: "Graph", file: Path, image: "Placement | None", pixels: bool, crs: str | None) -> "Graph":
    from ..graphs import frames

    with frames.blamed_on(file):
        if image:
            graph = frames.on_image(graph, image, pixels=pixels)
        if crs:
            graph = frames.in_crs(graph, crs)
        return frames.with_lengths(graph)
