"""SWC: trees, as lines of `id type x y z radius parent`. The type is a node's label."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..graph import Graph
from .parts import FormatError, rows_of, short

_ATTRIBUTES = "# unraster "


def read(path: Path) -> list[Graph]:
    rows: list[list[float]] = []
    attributes = {}
    with path.open(encoding="utf-8-sig", errors="replace") as lines:  # only comments can be other than ASCII
        for number, line in enumerate(lines, 1):
            if line.startswith(_ATTRIBUTES):
                attributes = dict(word.split("=", 1) for word in line.split() if "=" in word)
            words = line.partition("#")[0].replace(",", " ").split()
            if not words or (not rows and not any(map(str.isdigit, line.split()[0]))):  # names of columns
                continue
            try:
                values = [float(word) for word in words]
            except ValueError:
                values = []
            if len(values) < 7 or len(values) != len(rows[0] if rows else values) or values[6] % 1:
                raise FormatError(f"line {number} is not `id type x y z radius parent`, with points in its numbers")
            rows.append(values)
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
        radii=np.nan_to_num(table[:, 5], posinf=0, neginf=0),
    )
    labels = np.array([f"{kind:g}" if kind else "" for kind in table[:, 1].tolist()], np.str_)
    return [replace(graph, labels=labels).described(unit=attributes.get("unit"))]


def text(graph: Graph) -> str:
    """Each bend of a path is a line too. A tree's root is a node that no edge leads to, and of those the thickest."""
    from scipy.sparse.csgraph import depth_first_order

    from ..topology import components, expanded, sparse

    if "crs" in graph.attributes:
        raise FormatError("SWC has no place for a CRS. Write .geojson or .json")
    flat = expanded(graph)
    count, part = len(flat.positions), components(flat.edges, len(flat.positions))
    if loops := len(flat.edges) - count + len(np.unique(part)):
        raise FormatError(f"SWC holds only trees, and this graph has {loops} loop(s). Write .vtp or .json")
    radii = np.zeros(count) if flat.radii is None else flat.radii
    if flat.radii is None and flat.edge_radii is not None:
        np.maximum.at(radii, flat.edges, flat.edge_radii[:, None])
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
    lines = [f"{_ATTRIBUTES}axes={flat.axes}{unit}", "# id type x y z radius parent"]
    return "\n".join([*lines, *(" ".join(map(str, row)) for row in zip(*columns, strict=True)), ""])
