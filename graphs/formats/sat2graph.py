"""Sat2Graph's pickle of {(row, column): [neighbours]}, in pixels."""

import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np

from ..graph import Graph
from ..placement import PIXEL
from .parts import FormatError, points_of


class _NumberType:
    """Stands in for a NumPy dtype, which could be one of objects."""

    def __init__(self, code: str, *_: object) -> None:
        if not re.fullmatch("[iuf][1248]", code):
            raise FormatError(f"it holds NumPy values of type {code!r}. Coordinates are plain numbers")
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.code = (">" if state[1] == ">" else "<") + self.code


def _number(kind: _NumberType, stored: bytes | str) -> float:
    return float(np.frombuffer(stored.encode("latin1") if isinstance(stored, str) else stored, kind.code)[0])


class _DataOnly(pickle.Unpickler):
    """Imports nothing. The few names that numbers need lead to stand-ins, and any other name is refused."""

    def find_class(self, module: str, name: str) -> Any:
        known = {
            "numpy.dtype": _NumberType,
            "numpy.core.multiarray.scalar": lambda kind, stored: _number(kind, stored),
            "numpy._core.multiarray.scalar": lambda kind, stored: _number(kind, stored),
            "_codecs.encode": lambda text, _: text,
            "collections.defaultdict": lambda *_: {},
            "builtins.list": list,
            "__builtin__.list": list,
        }
        if f"{module}.{name}" not in known:
            raise FormatError(
                f"reading it would run {module}.{name}, and no code in a data file is run. Sat2Graph's pickles hold "
                "only {(row, column): [neighbours]}. Save the graph as JSON with the program that made it"
            )
        return known[f"{module}.{name}"]


def read(path: Path) -> list[Graph]:
    try:
        with path.open("rb") as file:
            neighbours = _DataOnly(file, encoding="latin1").load()
        pairs = [(tuple(node), tuple(other)) for node, others in neighbours.items() for other in others]
        places = dict.fromkeys([*neighbours, *(other for _, other in pairs)])
    except FormatError:
        raise
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError, MemoryError):
        raise FormatError("it is not a pickle of {(row, column): [neighbours]}, as Sat2Graph's are") from None
    rows = {place: row for row, place in enumerate(places)}
    edges = np.sort(np.array([(rows[one], rows[other]) for one, other in pairs if one != other]).reshape(-1, 2), 1)
    return [Graph.plain(points_of(list(places), "its nodes")[:, ::-1], np.unique(edges, axis=0)).described(unit=PIXEL)]


def pickled(graph: Graph) -> bytes:
    from ..topology import expanded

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
