"""SWC: trees, as lines of `id type x y z radius parent`. The type is a node's label."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from unraster.graphs.formats import features
from unraster.graphs.formats.base import FORMATS, GraphFormat, GraphKind
from unraster.graphs.formats.common import FormatError, column, require_few_nodes, rows_of, short
from unraster.graphs.graph import Graph
from unraster.runtime.spreadsheets import is_missing, parse_number, words_of

_ATTRIBUTES = "# unraster "


def read(path: Path) -> list[Graph]:
    rows: list[list[float]] = []
    attributes = {}
    with path.open(encoding="utf-8-sig", errors="replace") as lines:  # only comments can be other than ASCII
        for place, line in enumerate(lines, 1):
            if line.startswith(_ATTRIBUTES):
                attributes = dict(word.split("=", 1) for word in line.split() if "=" in word)
            words = words_of(line.partition("#")[0])
            if not words or (not rows and not words[0][0].isdigit()):  # a title, or the names of columns
                continue
            try:
                values = [np.nan if is_missing(word) else parse_number(word) for word in words]
            except ValueError:
                values = []
            if len(values) < 7 or len(values) != len(rows[0] if rows else values) or values[0] % 1 or values[6] % 1:
                raise FormatError(f"line {place} is not `id type x y z radius parent`. Mend or remove it")
            rows.append(values)
            require_few_nodes(len(rows))
    if not rows and not attributes:
        raise FormatError("it has no line of `id type x y z radius parent`. Check that it is the right file")
    table = np.array(rows).reshape(-1, len(rows[0]) if rows else 7)
    ids, parents = table[:, 0], table[:, 6]
    children = ((parents >= 0) & (parents != ids) & ((parents > 0) | (ids == 0).any())).nonzero()[0]
    sources = rows_of(ids.astype(int).tolist(), parents[children].astype(int).tolist(), "a line's parent")
    flat = attributes.get("axes") == "2"
    graph = Graph.plain(
        table[:, 2 : 4 if flat else 5],
        np.stack([sources, children], 1),
        radii=np.where(np.isfinite(table[:, 5]), table[:, 5], np.nan),
    )
    labels = np.array([f"{kind:g}" if kind else "" for kind in np.nan_to_num(table[:, 1]).tolist()], np.str_)
    sizes = column([attributes], "pixel_size")
    return [
        replace(graph, labels=labels).described(
            unit=attributes.get("unit"), pixel_size=None if sizes is None else sizes.item()
        )
    ]


def text(graph: Graph) -> str:
    """Each bend of a path is a line too. A tree's root is a node that no edge leads to, and of those the thickest."""
    from scipy.sparse.csgraph import depth_first_order

    from unraster.graphs.topology import components, expanded, sparse

    if "crs" in graph.attributes:
        raise FormatError("SWC has no place for a CRS. Write .geojson or .json")
    flat = expanded(graph)
    count, part = len(flat.positions), components(flat.edges, len(flat.positions))
    if loops := len(flat.edges) - count + len(np.unique(part)):
        raise FormatError(f"SWC holds only trees, and this graph has {loops} loop(s). Write .vtp or .json")
    radii = np.zeros(count) if flat.radii is None else np.nan_to_num(flat.radii)
    if flat.radii is None and flat.edge_radii is not None:
        np.maximum.at(radii, flat.edges, np.nan_to_num(flat.edge_radii)[:, None])
    led_to = np.bincount(flat.edges[:, 1], minlength=count)
    oriented = np.bincount(part, led_to > 1)[part] == 0
    ranked = np.lexsort((-radii, np.where(oriented, led_to, flat.degrees != 1)))
    roots = ranked[np.unique(part[ranked], return_index=True)[1]]
    # One node above all roots makes it a single walk.
    edges = np.concatenate([flat.edges, np.stack([np.full(len(roots), count), roots], 1)])
    order, parents = depth_first_order(sparse(edges, np.ones(len(edges)), count + 1), count, directed=False)
    order = order[1:]
    ids = np.full(count + 1, -1)
    ids[order] = np.arange(1, count + 1)
    places = np.pad(flat.positions, ((0, 0), (0, 3 - flat.axes)))
    kinds = [label if label.isdecimal() else "0" for label in flat.labels[order].tolist()]
    columns = (
        ids[order].tolist(),
        kinds,
        *places[order].T.tolist(),
        short(radii[order]).tolist(),
        ids[parents[order]].tolist(),
    )
    unit = f" unit={json.dumps(str(graph.attributes['unit']))[1:-1]}" if "unit" in graph.attributes else ""
    size = f" pixel_size={each:g}" if isinstance(each := graph.attributes.get("pixel_size"), int | float) else ""
    lines = [f"{_ATTRIBUTES}axes={flat.axes}{unit}{size}", "# id type x y z radius parent"]
    return "\n".join([*lines, *(" ".join(map(str, row)) for row in zip(*columns, strict=True)), ""])


@FORMATS.register(".swc")
class Swc(GraphFormat):
    """The format of neuron and vessel trees."""

    cannot_hold = (
        *features.SCENE_DETAILS,
        *features.EDGE_MEASUREMENTS,
        features.NON_INTEGER_LABELS,
        features.NODE_SCORES,
        features.BENDS,
    )
    suits = (GraphKind.CURVES,)

    def read(self, path: Path) -> list[Graph]:
        return read(path)

    def encode(self, graph: Graph) -> str:
        return text(graph)
