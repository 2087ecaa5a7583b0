"""Graphs from whatever a command is given: graph files, masks, or folders of either."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import InputError
from ..graphs import formats
from ..graphs.graph import Graph
from ..graphs.placement import Placement
from . import rasters
from .masks import read_mask


class MaskOptions(NamedTuple):
    classes: Sequence[int] = ()
    ignored: Sequence[int] = ()
    shortest_spur: float = 0.0


def graph_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    suffixes = (*formats.READERS, *rasters.SUFFIXES)
    files = [
        each for each in sorted(path.iterdir()) if rasters.suffix_of(each) in suffixes and not each.name.startswith(".")
    ]
    if not (files := [each for each in files if not formats.is_second_half(each)]):
        raise InputError(f"{path} holds no graph file or mask. Those end in {', '.join(suffixes)}.")
    return files


def graphs_in(path: Path, options: MaskOptions) -> tuple[list[Graph], Placement | None]:
    """A mask gives its centre lines in its own coordinates, and its placement too."""
    if rasters.suffix_of(path) not in rasters.SUFFIXES:
        return formats.read_graphs(path), None
    from ..graphs.skeleton import mask_to_graph

    raster = rasters.open_raster(path, palette=False)
    network, _ = read_mask(raster, options.classes, options.ignored, ("--mask-class", "--ignore-values"))
    rasters.close_files()
    if not options.classes and np.count_nonzero(network) > 0.6 * network.size:
        raise InputError(
            f"{path} marks most of its area. If the network is its black part, give --mask-class 0; "
            "if it is right, its other value."
        )
    graph = mask_to_graph(network, raster.placement.spacing, options.shortest_spur)
    return [raster.placement.placed(graph.described(source=str(path)))], raster.placement
