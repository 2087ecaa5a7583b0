"""The inputs of `convert` and `score` as graphs: graph files, masks, or folders of either."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unraster.array_types import Mask
from unraster.dataloading.io import rasters
from unraster.dataloading.io.masks import (
    MAX_FOREGROUND_SHARE,
    MaskValues,
    open_mask,
    pool_ignored_pixels,
    read_mask,
    remove_ignored_parts,
    require_same_size,
)
from unraster.dataloading.io.pairing import image_name_of, match_labels_by_name
from unraster.dataloading.io.rasters import Raster
from unraster.errors import InputError, format_list
from unraster.graphs import formats
from unraster.graphs.coordinates import transforms
from unraster.graphs.graph import Graph


class MaskOptions(NamedTuple):
    """How masks are turned into graphs."""

    classes: MaskValues = ()  # the foreground; a binary mask needs none
    ignored: MaskValues = ()  # the values that mean "not labelled"
    shortest_spur: float = 0.0  # shorter dead ends are pruned; in the unit of the mask's spacing
    predicted: bool = False  # whether the masks are predictions, as for `read_mask`


class GraphSource(NamedTuple):
    """One graph of an input, or one mask, which can be skeletonised only once its image's spacing is known."""

    file: Path
    name: str  # its file's stem, or in a file of several graphs that of its source image; empty if it has none
    graph: Graph | None  # None for a mask, which the remaining fields describe
    mask: Raster | None = None
    ignored_blocks: Mask | None = None  # as `pool_ignored_pixels` gives them
    packed_foreground: NDArray[np.uint8] | None = None  # eight pixels to a byte
    shortest_spur: float = 0.0

    def to_graph(self, image: Raster | None, *, pixels: bool = False) -> Graph:
        """Return the graph in the world coordinates, or the `pixels`, of `image` or else of its own mask.

        With neither an image nor a mask, the graph stays as its file has it.
        """
        graph = self._skeletonise(image) if self.graph is None else self.graph
        grid = image or self.mask
        if grid is None:
            return graph
        with transforms.report_geography_errors(f"{self.file} and {grid.path}"):
            return transforms.place_on_image(graph, grid.affine, grid.size, pixels=pixels)

    def remove_ignored_parts(self, graph: Graph, image: Raster | None) -> Graph:
        """Cut away what lies on this mask's ignored pixels from `graph`, which is in the coordinates of `image`."""
        grid = image or self.mask
        return remove_ignored_parts(graph, self.ignored_blocks, grid.affine) if grid else graph

    def _skeletonise(self, image: Raster | None) -> Graph:
        from unraster.graphs.vectorize.skeleton import mask_to_graph

        assert self.mask is not None
        assert self.packed_foreground is not None
        affine, size = self.mask.affine, self.mask.size
        if image:
            require_same_size(self.mask, image)
            if affine.is_unset:
                affine = image.affine
        foreground = np.unpackbits(self.packed_foreground, count=size.prod()).view(bool).reshape(size[::-1])
        graph = mask_to_graph(foreground, affine.spacing, self.shortest_spur)
        return affine.map_from_image_frame(graph.with_attributes(source=str(self.file)))


def read_graph_sources(path: Path, options: MaskOptions) -> list[GraphSource]:
    """Read every graph and mask in a file, or in the files of a folder."""
    files = [path]
    if path.is_dir():
        suffixes = (*formats.readable_suffixes(), *rasters.SUFFIXES)
        files = [file for file in rasters.files_in(path, suffixes) if not formats.is_secondary_file(file)]
        if not files:
            raise InputError(f"{path} holds no graph file or mask. Those end in {', '.join(suffixes)}.")
    sources = []
    for file in files:
        if rasters.suffix_of(file) in rasters.SUFFIXES:
            sources.append(_read_mask_file(file, options))
        else:
            sources += _read_graph_file(file)
    foregrounds = [source.packed_foreground for source in sources if source.packed_foreground is not None]
    if options.classes and foregrounds and not any(foreground.any() for foreground in foregrounds):
        raise InputError(f"{path} has no curve of the values that --mask-class names. Leave it out to see its values.")
    return sources


def require_mask_for_options(sources: Iterable[GraphSource], options: MaskOptions) -> None:
    """Raise an InputError if options for masks were given, and none of the `sources` is a mask."""
    if (options.classes or options.ignored or options.shortest_spur) and not any(source.mask for source in sources):
        raise InputError(
            "--mask-class, --ignore-values and --shortest-spur are for masks, and there is none. Leave them out."
        )


def pair_graph_sources(
    predicted_path: Path, true_path: Path, predicted: list[GraphSource], truth: list[GraphSource], *, subset: bool
) -> list[tuple[GraphSource, GraphSource]]:
    """Pair each predicted graph with its true one by name, or by order in two files whose graphs have no names.

    The paths are those that the two lists were read from. With `subset`, true graphs may be left without a prediction.
    """
    predicted_names = [source.name for source in predicted]
    true_names = [source.name for source in truth]
    if predicted_path.is_file() and true_path.is_file() and len(predicted) == len(truth) > 0:
        names_say_nothing = len(set(predicted_names)) == 1 or len(set(true_names)) == 1
        if names_say_nothing or predicted_names == true_names:
            return list(zip(predicted, truth, strict=True))
    if not (_are_distinct(predicted_names) and _are_distinct(true_names)):
        raise InputError(
            f"{predicted_path} holds {len(predicted)} graph(s) and {true_path} {len(truth)}, and their names do not "
            "tell them apart. Give each graph a name of its own, or give two files with the same images in one order."
        )
    matches = match_labels_by_name(predicted_names, true_names)
    unpaired = [name for name, partners in matches.items() if len(partners) != 1]
    if not subset:
        unpaired += sorted(set(true_names).difference(*matches.values()))
    if unpaired:
        raise InputError(
            f"{predicted_path} and {true_path} do not pair up: {format_list(unpaired)} has no single partner. Name "
            "each graph as its image. Where nothing was found, give an empty graph; to score only some, --subset."
        )
    truth_by_name = dict(zip(true_names, truth, strict=True))
    return [(source, truth_by_name[matches[source.name][0]]) for source in predicted]


def _are_distinct(names: list[str]) -> bool:
    """Whether there are names, of which none is empty or repeated."""
    return 0 < len(names) == len(set(names) - {""})


def _read_graph_file(path: Path) -> list[GraphSource]:
    graphs = formats.read_graphs(path)
    names = [image_name_of(graph) for graph in graphs]
    if len(graphs) == 1 and not (names[0] and formats.graph_format(path).holds_several):
        names = [path.stem]
    return [GraphSource(path, name, graph) for name, graph in zip(names, graphs, strict=True)]


def _read_mask_file(path: Path, options: MaskOptions) -> GraphSource:
    mask = open_mask(path, (*options.classes, *options.ignored))
    flags = ("--mask-class", "--ignore-values")
    foreground, ignored = read_mask(mask, options.classes, options.ignored, flags, predicted=options.predicted)
    rasters.close_files()
    if not options.classes and np.count_nonzero(foreground) > MAX_FOREGROUND_SHARE * foreground.size:
        raise InputError(
            f"{path} marks most of its area. If the network is its black part, give --mask-class 0; "
            "if it is right, its other value."
        )
    name = rasters.stem_of(path)
    return GraphSource(
        path, name, None, mask, pool_ignored_pixels(ignored), np.packbits(foreground), options.shortest_spur
    )
