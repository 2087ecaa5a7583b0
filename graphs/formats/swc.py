"""SWC: trees, as lines of `id type x y z radius parent`. The type is a node's label."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from unraster.array_types import Floats, Ints
from unraster.graphs.formats import features
from unraster.graphs.formats.base import FORMATS, GraphFormat, GraphKind
from unraster.graphs.formats.common import (
    check_node_count,
    node_indices,
    parse_column,
    positions_in_3d,
    require_no_crs,
    round_measurements,
)
from unraster.graphs.graph import Graph
from unraster.graphs.read_errors import FormatError
from unraster.runtime.spreadsheets import is_missing, parse_number, split_values

_COLUMNS = "id type x y z radius parent"
_NUM_COLUMNS = 7
_ID, _TYPE, _X, _RADIUS, _PARENT = 0, 1, 2, 5, 6
_ATTRIBUTES_PREFIX = "# unraster "  # of the comment in which our files keep the graph's attributes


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
        table, attributes = _read_table(path)
        ids = table[:, _ID]
        parents = table[:, _PARENT]
        # A root's parent is negative, or the root itself, or 0 in a file whose ids begin at 1.
        has_parent = (parents >= 0) & (parents != ids) & ((parents > 0) | (ids == 0).any())
        children = has_parent.nonzero()[0]
        sources = node_indices(ids.astype(int).tolist(), parents[children].astype(int).tolist(), "a line's parent")
        axes = 2 if attributes.get("axes") == "2" else 3
        radii = np.where(np.isfinite(table[:, _RADIUS]), table[:, _RADIUS], np.nan)
        graph = Graph.from_edges(table[:, _X : _X + axes], np.stack([sources, children], 1), radii=radii)

        types = np.nan_to_num(table[:, _TYPE]).tolist()
        graph = replace(graph, labels=np.array([f"{kind:g}" if kind else "" for kind in types], np.str_))
        pixel_sizes = parse_column([attributes], "pixel_size")
        pixel_size = None if pixel_sizes is None else pixel_sizes.item()
        return [graph.with_attributes(unit=attributes.get("unit"), pixel_size=pixel_size)]

    def encode(self, graph: Graph) -> str:
        return to_swc(graph)


def _read_table(path: Path) -> tuple[Floats, dict[str, str]]:
    """Return the file's numbers (N, 7 or more), and the attributes in our comment."""
    rows: list[list[float]] = []
    attributes = {}
    with path.open(encoding="utf-8-sig", errors="replace") as lines:  # only comments can be other than ASCII
        for line_number, line in enumerate(lines, 1):
            if line.startswith(_ATTRIBUTES_PREFIX):
                attributes = dict(word.split("=", 1) for word in line.split() if "=" in word)
            words = split_values(line.partition("#")[0])
            if not words or (not rows and not words[0][0].isdigit()):  # a title, or the names of columns
                continue
            try:
                row = [np.nan if is_missing(word) else parse_number(word) for word in words]
            except ValueError:
                row = []
            is_complete = len(row) == len(rows[0]) if rows else len(row) >= _NUM_COLUMNS
            if not is_complete or row[_ID] % 1 or row[_PARENT] % 1:
                raise FormatError(f"line {line_number} is not `{_COLUMNS}`. Mend or remove it")
            rows.append(row)
            check_node_count(len(rows))
    if not rows and not attributes:
        raise FormatError(f"it has no line of `{_COLUMNS}`. Check that it is the right file")
    return np.array(rows) if rows else np.zeros((0, _NUM_COLUMNS)), attributes


def to_swc(graph: Graph) -> str:
    """Return a graph without loops as the contents of an SWC file, with a line for each node and each bend."""
    from unraster.graphs.topology import expand_bends

    require_no_crs(graph, "SWC")
    tree = expand_bends(graph)
    num_nodes = len(tree.positions)
    radii = np.zeros(num_nodes) if tree.radii is None else np.nan_to_num(tree.radii)
    if tree.radii is None and tree.edge_radii is not None:
        np.maximum.at(radii, tree.edges, np.nan_to_num(tree.edge_radii)[:, None])
    order, parents = _walk_depth_first(tree, radii)
    ids = np.full(num_nodes + 1, -1)  # the last is that of the roots' parent
    ids[order] = np.arange(1, num_nodes + 1)
    rows = zip(
        ids[order].tolist(),
        [label if label.isdecimal() else "0" for label in tree.labels[order].tolist()],
        *positions_in_3d(tree)[order].T.tolist(),
        round_measurements(radii[order]).tolist(),
        ids[parents[order]].tolist(),
        strict=True,
    )
    comment = f"{_ATTRIBUTES_PREFIX}axes={tree.axes}"
    if "unit" in graph.attributes:
        comment += f" unit={json.dumps(str(graph.attributes['unit']))[1:-1]}"  # escaped, to stay on its line
    if isinstance(pixel_size := graph.attributes.get("pixel_size"), int | float):
        comment += f" pixel_size={pixel_size:g}"
    return "\n".join([comment, f"# {_COLUMNS}", *(" ".join(map(str, row)) for row in rows), ""])


def _walk_depth_first(tree: Graph, radii: Floats) -> tuple[Ints, Ints]:
    """Return the nodes with each after its parent, and each node's parent, which is N for a root.

    If a tree's edges all point away from one node, that node is its root. Otherwise its thickest tip is.
    """
    from scipy.sparse.csgraph import depth_first_order

    from unraster.graphs.topology import adjacency_matrix, label_components

    num_nodes = len(tree.positions)
    component = label_components(tree.edges, num_nodes)
    if num_loops := len(tree.edges) - num_nodes + len(np.unique(component)):
        raise FormatError(f"SWC holds only trees, and this graph has {num_loops} loop(s). Write .vtp or .json")
    in_degrees = np.bincount(tree.edges[:, 1], minlength=num_nodes)
    is_oriented = np.bincount(component, in_degrees > 1)[component] == 0
    best_first = np.lexsort((-radii, np.where(is_oriented, in_degrees, tree.degrees != 1)))
    roots = best_first[np.unique(component[best_first], return_index=True)[1]]
    # One more node above all roots makes it a single walk.
    edges = np.concatenate([tree.edges, np.stack([np.full(len(roots), num_nodes), roots], 1)])
    order, parents = depth_first_order(
        adjacency_matrix(edges, np.ones(len(edges)), num_nodes + 1), num_nodes, directed=False
    )
    return order[1:], parents
