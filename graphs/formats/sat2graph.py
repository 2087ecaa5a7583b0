"""Sat2Graph's pickle of {(row, column): [neighbours]}, in pixels."""

import pickle
from pathlib import Path

import numpy as np

from unraster.graphs.coordinates.affine import PIXEL
from unraster.graphs.formats import features
from unraster.graphs.formats.base import FORMATS, GraphFormat, GraphKind
from unraster.graphs.formats.common import parse_points
from unraster.graphs.formats.plain_pickle import load_plain_pickle
from unraster.graphs.graph import Graph
from unraster.graphs.read_errors import FormatError

_CURE = "Sat2Graph's pickles hold only {(row, column): [neighbours]}. Have the program that made it write JSON"


@FORMATS.register(".pkl")
@FORMATS.register(".pickle")
class Sat2GraphReader(GraphFormat):
    """The pickle under the suffixes that are only read."""

    def read(self, path: Path) -> list[Graph]:
        try:
            with path.open("rb") as file:
                adjacency = load_plain_pickle(file, _CURE)
            pairs = [(tuple(node), tuple(other)) for node, neighbours in adjacency.items() for other in neighbours]
            nodes = list(dict.fromkeys([*adjacency, *(other for _, other in pairs)]))
        except FormatError:
            raise
        except AttributeError, LookupError, TypeError, ValueError, OverflowError, MemoryError, RecursionError:
            raise FormatError("it is not a pickle of {(row, column): [neighbours]}, as Sat2Graph's are") from None
        indices = {node: index for index, node in enumerate(nodes)}
        edges = np.array([(indices[node], indices[other]) for node, other in pairs if node != other]).reshape(-1, 2)
        positions_xy = parse_points(nodes, "its nodes")[:, ::-1]
        return [Graph.from_edges(positions_xy, np.unique(np.sort(edges, 1), axis=0)).with_attributes(unit=PIXEL)]


@FORMATS.register(".p")
class Sat2Graph(Sat2GraphReader):
    """The pickle under Sat2Graph's own suffix."""

    pixels_only = True
    cannot_hold = (*features.ALL_BUT_LINES, features.BENDS, features.PARALLEL_EDGES)
    suits = (GraphKind.CURVES,)

    def encode(self, graph: Graph) -> bytes:
        if graph.attributes.get("unit", PIXEL) != PIXEL or graph.axes != 2:
            raise FormatError(
                "Sat2Graph's pickle holds the pixels of a flat image. Name this graph's image with --image"
            )
        nodes = [
            tuple(int(value) if value.is_integer() else value for value in position)
            for position in graph.positions[:, ::-1].tolist()
        ]
        adjacency: dict[tuple[float, ...], list[tuple[float, ...]]] = {node: [] for node in nodes}
        for source, target in graph.edges.tolist():
            node, other = nodes[source], nodes[target]
            if other != node and other not in adjacency[node]:
                adjacency[node].append(other)
                adjacency[other].append(node)
        return pickle.dumps(adjacency, protocol=2)  # Sat2Graph's tools are in Python 2
