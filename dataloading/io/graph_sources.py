"""Graphs from whatever a command is given: graph files, masks, or folders of either."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unraster.array_types import Mask
from unraster.dataloading.io import rasters
from unraster.dataloading.io.masks import (
    MOSTLY,
    Values,
    in_blocks,
    labelled_part,
    open_mask,
    read_mask,
    require_same_size,
)
from unraster.dataloading.io.pairing import partners_by_name
from unraster.dataloading.io.rasters import Raster
from unraster.errors import InputError, format_list
from unraster.graphs import formats
from unraster.graphs.coordinates import transforms
from unraster.graphs.graph import Graph


class MaskOptions(NamedTuple):
    classes: Values = ()
    ignored: Values = ()
    shortest_spur: float = 0.0
    predicted: bool = False


class Found(NamedTuple):
    file: Path
    name: str  # its file's, or among several in one file that of its source; empty if it has none
    graph: Graph | None  # None for a mask, which is traced only once its spacing is known
    mask: Raster | None = None
    ignored: Mask | None = None  # by block of the mask's pixels
    network: NDArray[np.uint8] | None = None  # the mask's marked pixels, eight to a byte
    shortest_spur: float = 0.0

    def on(self, image: Raster | None, *, pixels: bool = False) -> Graph:
        """In the coordinates of `image`, or else of its own mask; or in their pixels."""
        graph = self._traced(image) if self.graph is None else self.graph
        if (image := image or self.mask) is None:
            return graph
        with transforms.blamed_on(f"{self.file} and {image.path}"):
            return transforms.on_image(graph, image.affine, image.size, pixels=pixels)

    def _traced(self, image: Raster | None) -> Graph:
        from unraster.graphs.vectorize.skeleton import mask_to_graph

        assert self.mask is not None
        assert self.network is not None
        affine, size = self.mask.affine, self.mask.size
        if image:
            require_same_size(self.mask, image)
            affine = image.affine if affine.is_unset else affine
        network = np.unpackbits(self.network, count=size.prod()).view(bool).reshape(size[::-1])
        graph = mask_to_graph(network, affine.spacing, self.shortest_spur)
        return affine.placed(graph.described(source=str(self.file)))

    def labelled_part(self, graph: Graph, image: Raster | None) -> Graph:
        """What of `graph`, which `on` has placed, does not lie on ignored pixels."""
        grid = image or self.mask
        return labelled_part(graph, self.ignored, grid.affine) if grid else graph


def graphs_at(path: Path, options: MaskOptions) -> list[Found]:
    files = [path]
    if path.is_dir():
        suffixes = (*formats.readable_suffixes(), *rasters.SUFFIXES)
        files = [each for each in rasters.files_in(path, suffixes) if not formats.is_second_half(each)]
        if not files:
            raise InputError(f"{path} holds no graph file or mask. Those end in {', '.join(suffixes)}.")
    found = [each for file in files for each in _graphs_in(file, options)]
    masks = [each.network for each in found if each.network is not None]
    if options.classes and masks and not any(each.any() for each in masks):
        raise InputError(f"{path} has no curve of the values that --mask-class names. Leave it out to see its values.")
    return found


def require_mask(found: Iterable[Found], options: MaskOptions) -> None:
    if (options.classes or options.ignored or options.shortest_spur) and not any(each.mask for each in found):
        raise InputError(
            "--mask-class, --ignore-values and --shortest-spur are for masks, and there is none. Leave them out."
        )


def _graphs_in(path: Path, options: MaskOptions) -> list[Found]:
    if rasters.suffix_of(path) not in rasters.SUFFIXES:
        graphs = formats.read_graphs(path)
        own = len(graphs) == 1 and not formats.graph_format(path).holds_several
        names = [formats.source_name(graph) for graph in graphs]
        if own or (len(graphs) == 1 and not names[0]):
            names = [path.stem]
        return [Found(path, name, graph) for name, graph in zip(names, graphs, strict=True)]
    raster = open_mask(path, (*options.classes, *options.ignored))
    network, ignored = read_mask(
        raster, options.classes, options.ignored, ("--mask-class", "--ignore-values"), predicted=options.predicted
    )
    rasters.close_files()
    if not options.classes and np.count_nonzero(network) > MOSTLY * network.size:
        raise InputError(
            f"{path} marks most of its area. If the network is its black part, give --mask-class 0; "
            "if it is right, its other value."
        )
    return [
        Found(
            path, rasters.stem_of(path), None, raster, in_blocks(ignored), np.packbits(network), options.shortest_spur
        )
    ]


def paired(
    one: Path, other: Path, predicted: list[Found], truth: list[Found], *, subset: bool
) -> list[tuple[Found, Found]]:
    """`one` and `other` are where they are from. Two files whose graphs have no names of their own go by order."""
    names, true_names = ([each.name for each in side] for side in (predicted, truth))
    named = all(len(set(each)) == len(each) and "" not in each for each in (names, true_names))
    in_order = one.is_file() and other.is_file() and len(names) == len(true_names) > 0
    if in_order and (
        len(names) == 1 or names == true_names or any(len(set(each)) == 1 for each in (names, true_names))
    ):
        pairs = list(zip(predicted, truth, strict=True))
    elif not named or not truth or not predicted:
        raise InputError(
            f"{one} holds {len(predicted)} graph(s) and {other} {len(truth)}, and their names do not tell them apart. "
            "Give each graph a name of its own, or give two files with the same images in one order."
        )
    else:
        partners, true = partners_by_name(names, true_names), dict(zip(true_names, truth, strict=True))
        unpaired = [name for name, found in partners.items() if len(found) != 1]
        if not subset:
            unpaired += sorted(true.keys() - {name for found in partners.values() for name in found})
        if unpaired:
            raise InputError(
                f"{one} and {other} do not pair up: {format_list(unpaired)} has no single partner. Name each graph as its "
                "image. Where nothing was found, give an empty graph; to score only some, --subset."
            )
        pairs = [(each, true[partners[each.name][0]]) for each in predicted]
    return pairs
