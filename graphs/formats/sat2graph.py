"""Sat2Graph's pickle of {(row, column): [neighbours]}, in pixels."""

import pickle
from pathlib import Path

import numpy as np

from unraster.graphs.coordinates.affine import PIXEL
from unraster.graphs.formats import features
from unraster.graphs.formats.base import FORMATS, GraphFormat, GraphKind
from unraster.graphs.formats.common import FormatError, points_of
from unraster.graphs.formats.plain_pickle import load_plain_pickle
from unraster.graphs.graph import Graph

_CURE = "Sat2Graph's pickles hold only {(row, column): [neighbours]}. Have the program that made it write JSON"


def read(path: Path) -> list[Graph]:
    try:
        with path.open("rb") as file:
            neighbours = load_plain_pickle(file, _CURE)
        pairs = [(tuple(node), tuple(other)) for node, others in neighbours.items() for other in others]
        places = dict.fromkeys([*neighbours, *(other for _, other in pairs)])
    except FormatError:
        raise
    except AttributeError, LookupError, TypeError, ValueError, OverflowError, MemoryError, RecursionError:
        raise FormatError("it is not a pickle of {(row, column): [neighbours]}, as Sat2Graph's are") from None
    rows = {place: row for row, place in enumerate(places)}
    edges = np.sort(np.array([(rows[one], rows[other]) for one, other in pairs if one != other]).reshape(-1, 2), 1)
    return [Graph.plain(points_of(list(places), "its nodes")[:, ::-1], np.unique(edges, axis=0)).described(unit=PIXEL)]


def pickled(graph: Graph) -> bytes:
    from unraster.graphs.topology import expanded

    if graph.attributes.get("unit", PIXEL) != PIXEL or graph.axes != 2:
        raise FormatError("Sat2Graph's pickle holds the pixels of a flat image. Name this graph's image with --image")
    flat = expanded(graph)
    places = [
        tuple(int(value) if value.is_integer() else value for value in place)
        for place in flat.positions[:, ::-1].tolist()
    ]
    neighbours: dict[tuple[float, ...], list[tuple[float, ...]]] = {place: [] for place in places}
    for one, other in flat.edges.tolist():
        if places[other] not in (places[one], *neighbours[places[one]]):
            neighbours[places[one]].append(places[other])
            neighbours[places[other]].append(places[one])
    return pickle.dumps(neighbours, protocol=2)  # Sat2Graph's tools are in Python 2


@FORMATS.register(".pkl")
@FORMATS.register(".pickle")
class Sat2GraphReader(GraphFormat):
    """The pickle under the suffixes that are only read."""

    def read(self, path: Path) -> list[Graph]:
        return read(path)


@FORMATS.register(".p")
class Sat2Graph(Sat2GraphReader):
    """The pickle under Sat2Graph's own suffix."""

    pixels_only = True
    cannot_hold = (*features.ALL_BUT_LINES, features.BENDS, features.PARALLEL_EDGES)
    suits = (GraphKind.CURVES,)

    def encode(self, graph: Graph) -> bytes:
        return pickled(graph)
